//! Answers of the embedder's own type.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use turnstep::{
    ModelError, ModelErrorKind, Prompt, Ruling, Session, TurnError, Typed, journal::MemoryJournal,
    testing::ScriptedModel,
};

use crate::{provider::*, support::*};

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Verdict {
    dollars: u8,
    note: Option<String>,
}

fn asking() -> Prompt<Verdict> {
    let even =
        |it: &Verdict| if it.dollars.is_multiple_of(2) { Ok(()) } else { Err("It must be even.") };
    Prompt::new("Judge.").answer(Typed::new().check(even))
}

#[tokio::test(start_paused = true)]
async fn an_answer_goes_back_until_it_passes_the_schema_and_the_check() {
    let answers = [json!({ "dollars": 300 }), json!({ "dollars": 3 }), json!({ "dollars": 4 })];
    let native =
        answers.iter().fold(ScriptedModel::new().with_structured_output(), |it, answer| {
            it.say(answer.to_string())
        });
    let by_tool = answers
        .iter()
        .fold(ScriptedModel::new(), |it, answer| it.call("final_answer", answer.clone()));
    for (model, is_native) in [(native, true), (by_tool, false)] {
        let (model, journal) = (model.say("Words."), MemoryJournal::default());
        let session = pausing(agent(&model), &journal).await;
        let answer = session.prompt(asking()).await.unwrap();
        assert_eq!(
            (&answer.value, &*answer.text),
            (&Verdict { dollars: 4, note: None }, r#"{"dollars":4}"#)
        );
        session.prompt("Thanks.").await.unwrap();

        let requests = model.requests();
        let how = |at: usize| {
            (requests[at].answer_schema.is_some(), requests[at].tool("final_answer").is_some())
        };
        assert_eq!([how(0), how(3)], [(is_native, !is_native), (false, false)]);
        let told = requests[2].world().concat();
        assert!(
            told.contains("/dollars: 300 is greater than the maximum of 255")
                && told.contains("It must be even."),
            "{told}"
        );

        let replay = async || started(agent(&model).replay(journal.recording())).await;
        assert_eq!(replay().await.prompt(asking()).await.unwrap().value, answer.value);
        let other = replay().await.prompt(Prompt::new("Judge.").answer(Typed::<bool>::new())).await;
        assert!(matches!(other, Err(TurnError::Diverged { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn the_third_bad_answer_fails_the_turn_and_the_session_goes_on() {
    let model = ScriptedModel::new().say("Four.").say("4").say("Four, I said.").say("Hello.");
    let session = started(agent(&model)).await;
    let error = session.prompt(asking()).await.unwrap_err().to_string();
    assert_eq!(
        error,
        "the model gave no answer that could be used: it must be a call of `final_answer`"
    );
    assert_eq!(session.prompt("Hi.").await.unwrap().text, "Hello.");
}

#[tokio::test(start_paused = true)]
async fn an_answer_beside_other_calls_does_not_count() {
    let early = calls([("a", "pay", json!({})), ("b", "final_answer", json!({ "dollars": 2 }))]);
    let model = ScriptedModel::new().reply(early);
    let model = model.call("final_answer", json!({ "dollars": "0" }));
    let refusing = Rules { call: |_| Ruling::Refuse("no".into()), ..ALLOW };
    let session = started(agent(&model).tool(saying("pay", "Paid.")).hook(refusing)).await;
    assert_eq!(session.prompt(asking()).await.unwrap().value.dollars, 0);
    assert!(last_results(&model)[1].contains("give your answer alone"));
}

#[tokio::test(start_paused = true)]
async fn any_type_can_be_asked_for() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    enum Tree {
        Leaf,
        Fork(Vec<Tree>),
    }
    let tree = json!({ "Fork": ["Leaf", { "Fork": [] }] });
    let model = ScriptedModel::new().call("final_answer", json!({ "value": tree }));
    let session = started(agent(&model.say("```json\n[1, 2]\n```"))).await;
    let answer = session.prompt(Prompt::new("Draw.").answer(Typed::<Tree>::new())).await.unwrap();
    assert_eq!(answer.value, Tree::Fork(vec![Tree::Leaf, Tree::Fork(vec![])]));
    let list = Typed::from_schema(json!({ "type": "array", "maxItems": 2 })).unwrap();
    assert_eq!(
        session.prompt(Prompt::new("Count.").answer(list)).await.unwrap().value,
        json!([1, 2])
    );
    assert!(Typed::from_schema(json!({ "$ref": "https://example.com/a.json" })).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_hook_cannot_put_another_type_in_its_place() {
    let model = (0..3).fold(ScriptedModel::new(), |it, _| it.say(r#"{"dollars":2}"#));
    let hook = Rules { answer: |_| Ruling::Replace(r#"{"dollars":3}"#.into()), ..ALLOW };
    let error = started(agent(&model).hook(hook)).await.prompt(asking()).await.unwrap_err();
    assert!(error.to_string().ends_with("a hook changed it, and now It must be even."), "{error}");
}

#[tokio::test(start_paused = true)]
async fn each_wire_has_its_own_form_and_a_summary_is_not_held_to_it() {
    let mut forms = Vec::new();
    for hosted in [APPENDING[0], APPENDING[1], (turnstep::Wire::Chat, "gpt-5.4")] {
        let script = ScriptedModel::new().reply(counting(5_000_000, calling(["look"])));
        let model = Hosted::new(hosted, script.say("A summary.").say(r#"{"dollars":2}"#));
        let session =
            started(Session::builder(model.clone()).tool(saying("look", "A page."))).await;
        session.prompt(asking().effort("low")).await.unwrap();
        let bodies: Vec<Value> = model.bodies().iter().map(Body::json).collect();
        let keys = ["text", "reasoning", "output_config", "response_format", "reasoning_effort"];
        let form = |body: &Value| {
            Value::from_iter(keys.into_iter().filter_map(|key| Some((key, body.get(key)?.clone()))))
        };
        assert!(!bodies[1].to_string().contains("json_schema"), "{}", bodies[1]);
        assert_eq!(form(&bodies[2]), form(&bodies[0]));
        forms.push(form(&bodies[0]));
    }
    let mut forms = json!(forms);
    forms.sort_all_objects();
    insta::assert_snapshot!(format!("{forms:#}"));
}

#[tokio::test(start_paused = true)]
async fn a_check_outlasts_a_pause_and_its_own_panic() {
    let model = ScriptedModel::new().with_structured_output().call("final_answer", amount());
    let model = model.say("[]").say("[2]");
    let typed =
        || Typed::<Vec<u8>>::new().check(|it| if it[0] > 1 { Ok(()) } else { Err("More.") });
    // With structured output, a tool of that name is the embedder's own.
    let hook = Rules { call: |_| Ruling::Ask("Sure?".into()), ..ALLOW };
    let desk = agent(&model).tool(saying("final_answer", "Mine.")).hook(hook);
    let session = pausing(desk, &MemoryJournal::default()).await;
    paused(session.prompt(Prompt::new("Count.").answer(typed()))).await;

    assert!(matches!(
        session.continue_turn(approving("call_1")).await,
        Err(TurnError::CannotContinue(_))
    ));
    assert_eq!(
        session.continue_turn(approving("call_1").answer(typed())).await.unwrap().value,
        [2]
    );
    assert!(model.requests()[2].world().concat().contains("its check panicked"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_schema_falls_back_to_the_tool_for_the_rest_of_the_turn() {
    fn refuse(body: &Body, kind: ModelErrorKind) -> Option<ModelError> {
        body.0.contains("json_schema").then(|| ModelError::new(kind, "no"))
    }
    // A vague error is repeated before the repair, and once more to confirm it.
    let objections: [(fn(&Body) -> _, _); 2] = [
        (|body| refuse(body, ModelErrorKind::SchemaRejected), 1),
        (|body| refuse(body, ModelErrorKind::Rejected), 3),
    ];
    for (objection, refusals) in objections {
        let script = ScriptedModel::new().reply(calling(["look"]));
        let script = script.call("final_answer", json!({ "dollars": 2 }));
        let model = Hosted::new((turnstep::Wire::Chat, "gpt-5.2"), script).refusing(objection);
        let session =
            started(Session::builder(model.clone()).tool(saying("look", "A page."))).await;
        assert_eq!(session.prompt(asking()).await.unwrap().value.dollars, 2);

        let bodies = model.bodies();
        assert_eq!(bodies.iter().filter(|body| body.0.contains("json_schema")).count(), refusals);
        assert!(bodies.last().unwrap().json()["tools"].to_string().contains("final_answer"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_gateway_may_refuse_system_messages_and_the_schema_at_once() {
    fn objection(body: &Body) -> Option<ModelError> {
        if body.items().iter().any(|message| message["role"] == "system") {
            Some(ModelError::new(ModelErrorKind::Rejected, "unexpected role"))
        } else {
            body.0
                .contains("json_schema")
                .then(|| ModelError::new(ModelErrorKind::SchemaRejected, "no"))
        }
    }
    let script = ScriptedModel::new().call("final_answer", json!({ "dollars": 2 }));
    let model = Hosted::new(APPENDING[1], script).refusing(objection);
    let session = started(Session::builder(model.clone())).await;
    let answer = session.prompt(asking().instructions("Be fair.")).await.unwrap();
    assert_eq!(answer.value.dollars, 2);
    assert!(model.bodies().last().unwrap().0.contains("Be fair."));
}
