//! A recording's Steps can be sent to another model or prompt, and no tool runs.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use turnstep::{
    Budget, Capabilities, Delta, Model, ModelError, ModelErrorKind, Piece, Price, Prompt, Reply,
    Request, Session, TurnError, Typed, async_trait,
    journal::{MemoryJournal, Recording, ReplyDifference::*, Rerun, RerunStep},
    testing::ScriptedModel,
};

use crate::{provider::*, support::*};

async fn all(rerun: &mut Rerun) -> Vec<RerunStep> {
    let mut steps = Vec::new();
    while let Some(step) = rerun.next_step().await.unwrap() {
        steps.push(step);
    }
    steps
}

/// Five Steps with replies, and between them a broken stream and a summary.
async fn recorded(effects: &Effects) -> (Recording, ScriptedModel) {
    let paying = || counting(100, calling(["pay"]));
    let model = ScriptedModel::new().reply(paying()).cut("Oops").reply(paying()).say("A.");
    let (model, journal) =
        (model.say("A summary.").reply(paying()).say("B."), MemoryJournal::default());
    let session =
        started(agent(&model).system("Old.").tool(effects.tool("pay")).journal(journal.clone()))
            .await;
    session.prompt("a").await.unwrap();
    session.compact().await.unwrap();
    session.prompt("b").await.unwrap();
    (journal.recording(), model)
}

#[tokio::test(start_paused = true)]
async fn each_step_gets_its_recorded_history_and_each_kind_of_difference_is_reported() {
    let effects = Effects::default();
    let (recording, original) = recorded(&effects).await;
    let model = ScriptedModel::new()
        .call("pay", amount())
        .fail(outage())
        .call("pay", json!({ "amount": 1 }));
    let model =
        model.say("Other.").say("No call.").fail(ModelError::new(ModelErrorKind::Filtered, "no"));
    let mut rerun = recording.rerun(model.clone()).system("New.");
    assert_eq!(rerun.step_count(), 5);

    let steps = all(&mut rerun).await;
    let differences: Vec<_> = steps.iter().map(|step| (step.number, step.difference)).collect();
    assert_eq!(differences, [(1, Same), (2, Arguments), (3, Text), (5, Tools), (6, Failed)]);
    assert_eq!((effects.all().len(), &steps[3].input), (3, &vec!["b".to_owned()]));
    let (mut old, new) = (original.requests(), model.requests());
    old.remove(4);
    for (old, new) in old.iter().zip(&new) {
        assert_eq!((&*new.system, &new.items, &new.tools), ("New.", &old.items, &old.tools));
    }
}

#[tokio::test]
async fn the_same_model_gets_the_same_bytes_and_loses_bound_reasoning_under_another_prompt() {
    for wire in APPENDING {
        let script =
            || ScriptedModel::new().reply(after_thought(calling(["pay"]))).say("A.").say("B.");
        let (model, journal) = (Hosted::new(wire, script()), MemoryJournal::default());
        let desk = Session::builder(model.clone())
            .system("Old.")
            .tool(saying("pay", "Paid."))
            .tool(saying("x", ""));
        let session = started(desk.journal(journal.clone())).await;
        session.prompt(Prompt::new("a").effort("low")).await.unwrap();
        session.prompt(Prompt::new("b").effort("low").only_tools(["x"])).await.unwrap();

        let [same, reworded] = [(); 2].map(|()| Hosted::new(wire, script()));
        all(&mut journal.recording().rerun(same.clone())).await;
        assert_eq!(same.bodies(), model.bodies());
        all(&mut journal.recording().rerun(reworded.clone()).system("New.")).await;
        assert!(reworded.bodies().iter().all(|body| !body.0.contains("SEALED")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_or_a_refused_key_stops_it_and_the_same_step_can_be_sent_again() {
    let (recording, _) = recorded(&Effects::default()).await;
    let no_key = ModelError::new(ModelErrorKind::Unauthorized, "no key");
    let model = ScriptedModel::new()
        .fail(no_key)
        .reply(counting(60, Reply::text("A.")))
        .reply(counting(60, Reply::text("B.")));
    let mut rerun = recording.clone().rerun(model.clone()).budget(Budget::default().tokens(100));
    assert!(matches!(rerun.next_step().await, Err(TurnError::Model { .. })));
    for number in [1, 2] {
        assert_eq!(rerun.next_step().await.unwrap().unwrap().number, number);
    }
    assert!(matches!(rerun.next_step().await, Err(TurnError::OverBudget(_))));
    assert_eq!((rerun.usage().input_tokens, model.requests().len()), (120, 3));

    let mut unpriced = recording.rerun(model).budget(Budget::default().cost(1.0));
    assert!(matches!(unpriced.next_step().await, Err(TurnError::NoPrice(_))));
}

#[tokio::test]
async fn a_typed_answer_is_asked_for_in_the_way_that_the_new_model_takes() {
    let model = ScriptedModel::new().with_structured_output().say(r#"{"value":1}"#);
    let journal = MemoryJournal::default();
    let session = started(agent(&model).journal(journal.clone())).await;
    session.prompt(Prompt::new("a").answer(Typed::<u8>::new())).await.unwrap();

    let [with, without] = [ScriptedModel::new().with_structured_output(), ScriptedModel::new()];
    for model in [&with, &without] {
        all(&mut journal.recording().rerun(model.clone().say("1"))).await;
    }
    assert_eq!(with.requests(), model.requests());
    assert!(without.requests()[0].tool("final_answer").is_some());
}

#[tokio::test]
async fn an_empty_reply_or_one_to_a_cut_prompt_is_a_failure() {
    let (model, journal) = (ScriptedModel::new().say("A.").say("B."), MemoryJournal::default());
    let session = started(agent(&model).journal(journal.clone())).await;
    session.prompt("a").await.unwrap();
    session.prompt("word ".repeat(10_000)).await.unwrap();

    let mut window = Capabilities::default();
    window.context_window = 500;
    let small =
        ScriptedModel::new().reply(Reply::default()).reply(counting(500, Reply::text("B.")));
    let steps = all(&mut journal.recording().rerun(small.with_capabilities(window))).await;
    let kinds: Vec<_> = steps.into_iter().map(|step| step.reply.unwrap_err().kind).collect();
    assert_eq!(kinds, [ModelErrorKind::Unfinished, ModelErrorKind::ContextOverflow]);
}

#[tokio::test(start_paused = true)]
async fn a_broken_stream_is_charged_and_a_cut_reply_is_compared_as_in_a_turn() {
    let script = || ScriptedModel::new().cut("word ".repeat(4_000)).truncate("A cha").say("rt.");
    let journal = MemoryJournal::default();
    started(agent(&script()).journal(journal.clone())).await.prompt("a").await.unwrap();

    let steps = all(&mut journal.recording().rerun(script())).await;
    assert_eq!(Vec::from_iter(steps.iter().map(|step| step.difference)), [Same, Same]);
    assert!(steps[0].usage.is_estimate && steps[0].usage.output_tokens >= 5_000, "{steps:?}");
}

/// Notes how much input it is asked to make room for, as a model on Ollama is.
#[derive(Clone, Default)]
struct Probed {
    script: ScriptedModel,
    input_tokens: Arc<Mutex<Vec<usize>>>,
}

#[async_trait]
impl Model for Probed {
    fn name(&self) -> &str {
        "probed"
    }

    async fn for_turn(&self, input_tokens: usize) -> Result<Option<Arc<dyn Model>>, ModelError> {
        self.input_tokens.lock().push(input_tokens);
        Ok(Some(Arc::new(self.script.clone())))
    }

    fn encode(&self, _: Piece<'_>, _: &mut Vec<u8>) {}

    async fn send(
        &self,
        _: &Request,
        _: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        unreachable!("only the model from `for_turn` is asked")
    }
}

#[tokio::test]
async fn the_server_is_asked_to_make_room_for_each_turn() {
    let script = || ScriptedModel::new().call("pay", amount()).say("A.").say("B.");
    let journal = MemoryJournal::default();
    let desk = agent(&script()).tool(saying("pay", "Paid."));
    let session = started(desk.journal(journal.clone())).await;
    session.prompt("a").await.unwrap();
    session.prompt("word ".repeat(10_000)).await.unwrap();

    let model = Probed { script: script(), ..Probed::default() };
    all(&mut journal.recording().rerun(model.clone())).await;
    assert!(matches!(model.input_tokens.lock()[..], [0..100, (10_000..)]));
}

#[tokio::test]
async fn a_new_reply_has_its_cost() {
    let (model, journal) = (ScriptedModel::new().say("A."), MemoryJournal::default());
    started(agent(&model).journal(journal.clone())).await.prompt("a").await.unwrap();

    let mut capabilities = Capabilities::default();
    capabilities.price = Some(Price::per_million(10_000.0, 0.0));
    let priced = ScriptedModel::new().with_capabilities(capabilities);
    let mut rerun = journal.recording().rerun(priced.reply(counting(50, Reply::text("A."))));
    let reply = all(&mut rerun).await.remove(0).reply.unwrap();
    assert_eq!(reply.usage.cost_usd, Some(0.5.into()));
}
