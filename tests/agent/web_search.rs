//! The provider's own tools in a session: events, fees, paused replies and repairs.

use serde_json::json;
use turnstep::{
    Budget, Citation, Continuation, Event, ModelError, ModelErrorKind, Native, Part, Reply,
    Session, SessionBuilder, ToolCall, TurnError, Usage,
    journal::{MemoryJournal, ReplyDifference},
    testing::{InMemory, ScriptedModel},
};

use crate::{provider::*, support::*};

fn native(data: serde_json::Value) -> Option<Native> {
    Some(Native::new("anthropic:messages/claude-opus-5-5", data))
}

/// The start of a reply, which the provider pauses while it searches.
fn paused_search() -> Reply {
    let call = ToolCall::new("s1", "web_search", json!({ "query": "oslo" }));
    let native = native(json!({ "type": "server_tool_use", "id": "s1" }));
    let mut reply =
        Reply::from_iter([Part::text("I will look. "), Part::ProviderCall { call, native }]);
    reply.is_paused = true;
    reply.with_usage(Usage { input_tokens: 1_000, ..Usage::default() })
}

fn rest_of_search() -> Reply {
    let result = native(json!({ "type": "web_search_tool_result", "content": "SEALED" }));
    let parts = [
        Part::ProviderResult { call_id: "s1".into(), native: result },
        Part::Text { text: "It snows.".into(), native: native(json!({ "citations": ["INDEX"] })) },
        Part::Citation(Citation::new("https://weather.example", "Weather")),
    ];
    Reply::from_iter(parts).with_usage(Usage {
        input_tokens: 1_000,
        web_searches: 3,
        ..Usage::default()
    })
}

fn claude(script: ScriptedModel) -> Hosted {
    Hosted::searching(APPENDING[1], script)
}

fn desk(model: &Hosted) -> SessionBuilder {
    Session::builder(model.clone()).tool(saying("pay", "Paid."))
}

fn ends_with_the_open_search(body: &Body) -> bool {
    let last = body.items().pop().unwrap();
    last["role"] == "assistant" && last["content"][1]["type"] == "server_tool_use"
}

#[tokio::test]
async fn a_paused_reply_is_continued_with_nothing_after_it_and_news_waits() {
    let (files, journal) = (InMemory::new(), MemoryJournal::default());
    let changing = files.clone();
    let change = async move { changing.set_file("AGENTS.md", "Be brief.") };
    let script = ScriptedModel::new().then(thinking(change, Ok(paused_search())));
    let model = claude(script.reply(rest_of_search()).say("Bye."));
    let session = started(desk(&model).environment(files).journal(journal.clone())).await;
    let (events, answer) = follow(session.prompt("Weather?")).await;
    session.prompt("Thanks.").await.unwrap();

    let (answer, bodies) = (answer.unwrap(), model.bodies());
    assert_eq!((&*answer.text, answer.usage.web_searches), ("I will look. It snows.", 3));
    let price = turnstep::Model::capabilities(&model).price.unwrap();
    let tokens_alone = price.of(&Usage { web_searches: 0, ..answer.usage });
    assert_eq!(answer.usage.cost_usd, Some(tokens_alone + 0.03.into()));
    assert!(ends_with_the_open_search(&bodies[1]) && !bodies[1].0.contains("Be brief."));
    assert!(["Be brief.", "SEALED", "INDEX"].iter().all(|text| bodies[2].0.contains(text)));
    assert!(bodies[1].extends(&bodies[0]) && bodies[2].extends(&bodies[1]));
    assert!(!bodies[2].0.contains("was paused"));
    assert_eq!(journal.recording().request(2).unwrap(), bodies[1].0.as_bytes());

    let searches = events
        .iter()
        .filter(|it| matches!(it, Event::ProviderCall { .. } | Event::Citation { .. }));
    insta::assert_snapshot!(lines(&Vec::from_iter(searches.cloned())), @r#"
    {"type":"provider_call","id":"s1","name":"web_search","arguments":"{\"query\":\"oslo\"}"}
    {"type":"citation","url":"https://weather.example","title":"Weather"}
    "#);
}

#[tokio::test]
async fn another_process_continues_a_paused_reply_with_the_same_bytes() {
    let model = claude(
        ScriptedModel::new().reply(paused_search()).reply(rest_of_search()).reply(rest_of_search()),
    );
    let journal = MemoryJournal::default();
    started(desk(&model).journal(journal.clone())).await.prompt("Weather?").await.unwrap();
    let killed = killed_after("reply", &journal).await;
    let answer =
        started(desk(&model).journal(killed)).await.continue_turn(Continuation::new()).await;
    assert_eq!(answer.unwrap().text, "I will look. It snows.");
    assert_eq!(model.bodies()[2], model.bodies()[1]);
}

#[tokio::test]
async fn the_rest_of_a_paused_reply_can_call_our_tools() {
    let model =
        claude(ScriptedModel::new().reply(paused_search()).reply(calling(["pay"])).say("Done."));
    started(desk(&model)).await.prompt("Go.").await.unwrap();
    assert!(model.bodies()[2].0.contains("Paid."));
}

#[tokio::test]
async fn endless_pauses_stop_at_the_limits_and_leave_a_history_that_can_go_on() {
    let limits: [fn(SessionBuilder) -> SessionBuilder; 2] =
        [|it| it.max_steps(1), |it| it.budget(Budget::default().tokens(500))];
    for limit in limits {
        let model = claude(ScriptedModel::new().reply(paused_search()).say("Hello."));
        let session = started(limit(desk(&model))).await;
        let stopped = session.prompt("Weather?").await;
        assert!(matches!(stopped, Err(TurnError::StepLimit(_) | TurnError::OverBudget(_))));
        session.prompt("Hello?").await.unwrap();
        assert!(!model.bodies()[1].0.contains("server_tool_use"));
    }
}

#[tokio::test(start_paused = true)]
async fn results_that_the_provider_no_longer_takes_are_set_aside() {
    let script = ScriptedModel::new().reply(paused_search()).reply(rest_of_search()).say("Hello.");
    let model = claude(script).refusing(|body| {
        let has_expired = body.0.contains("SEALED") || body.0.contains("INDEX");
        has_expired.then(|| ModelError::new(ModelErrorKind::Rejected, "invalid encrypted_content"))
    });
    let session = started(desk(&model)).await;
    session.prompt("Weather?").await.unwrap();
    let (events, answer) = follow(session.prompt("Hello?")).await;
    assert_eq!(answer.unwrap().text, "Hello.");
    assert!(warnings(&events)[0].contains("the results of a web search"));
    assert!(model.bodies().pop().unwrap().0.contains("It snows."));
}

#[tokio::test]
async fn a_rerun_compares_paused_replies_as_a_whole() {
    let searching = || claude(ScriptedModel::new().reply(paused_search()).reply(rest_of_search()));
    let journal = MemoryJournal::default();
    started(desk(&searching()).journal(journal.clone())).await.prompt("Go.").await.unwrap();

    let mut rerun = journal.recording().rerun(searching());
    let step = rerun.next_step().await.unwrap().unwrap();
    assert_eq!(step.reply.unwrap().to_text(), "I will look. It snows.");
    assert_eq!((step.difference, step.usage), (ReplyDifference::Same, step.recorded.usage));
    assert_eq!(rerun.next_step().await.unwrap(), None);
}
