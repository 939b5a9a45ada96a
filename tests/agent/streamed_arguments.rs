//! A call's arguments are events while they arrive, and a typed answer can be followed.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde_json::{Value, json};
use turnstep::{
    Delta, Event, Model, ModelError, ModelErrorKind, Piece, Prompt, Reply, Request, Secrets,
    Session, SessionBuilder, Typed, async_trait,
};

use crate::support::*;

const KEY: &str = "sk-0123456789";

type Attempt = (Vec<Delta>, Result<Reply, ModelError>);

/// Sends exactly these deltas before each outcome, and masks nothing itself.
struct Streaming(Mutex<VecDeque<Attempt>>);

#[async_trait]
impl Model for Streaming {
    fn name(&self) -> &str {
        "streaming"
    }

    fn secrets(&self) -> Secrets {
        Secrets::from_iter([KEY])
    }

    fn encode(&self, _: Piece<'_>, _: &mut Vec<u8>) {}

    async fn send(
        &self,
        _: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let (deltas, outcome) =
            self.0.lock().pop_front().unwrap_or((vec![], Ok(Reply::text("Done."))));
        deltas.into_iter().for_each(on_delta);
        outcome
    }
}

fn streaming<const N: usize>(attempts: [Attempt; N]) -> SessionBuilder {
    Session::builder(Streaming(Mutex::new(attempts.into()))).tool(saying("pay", "Paid."))
}

fn piece(index: usize, id: &str, name: &str, text: &str) -> Delta {
    Delta::CallArguments { index, id: id.into(), name: name.into(), text: text.into() }
}

fn call_events(events: &[Event]) -> Vec<String> {
    let lines = events.iter().filter_map(|event| match event {
        Event::CallArguments { id, text, .. } => Some(format!("{id} {text}")),
        Event::CallStarted { id, .. } => Some(format!("{id} started")),
        Event::Withdrawn => Some("withdrawn".into()),
        _ => None,
    });
    lines.collect()
}

#[tokio::test]
async fn pieces_have_the_id_that_their_call_runs_under_whatever_the_provider_sent() {
    let first = (vec![piece(0, "same", "pay", "{}")], Ok(calls([("same", "pay", json!({}))])));
    let deltas =
        vec![piece(0, "same", "pay", "{"), piece(1, "", "pay", "{}"), piece(0, "same", "pay", "}")];
    let second =
        calls(["same", "made_up_later", "never_streamed"].map(|id| (id, "pay", json!({}))));
    let (events, _) =
        follow(started(streaming([first, (deltas, Ok(second))])).await.prompt("Go.")).await;
    let expected = [
        "same {}",
        "same started",
        "call00001 {",
        "call00002 {}",
        "call00001 }",
        "never_streamed {}",
        "call00001 started",
        "call00002 started",
        "never_streamed started",
    ];
    assert_eq!(call_events(&events), expected);
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_masked_across_pieces_and_a_broken_stream_is_withdrawn() {
    let broken = (
        vec![piece(0, "a", "pay", "{\"k")],
        Err(ModelError::new(ModelErrorKind::BrokenStream, "cut")),
    );
    let pieces =
        [r#"{"k":"sk-01"#, r"23\u00", r#"3456789"}"#].map(|text| piece(0, "a", "pay", text));
    let whole = (pieces.into(), Ok(calls([("a", "pay", json!({ "k": KEY }))])));
    let (events, _) = follow(started(streaming([broken, whole])).await.prompt("Go.")).await;
    assert_eq!(
        call_events(&events),
        ["a {\"k", "withdrawn", r#"a {"k":""#, r#"a [redacted]"}"#, "a started"]
    );
}

#[tokio::test]
async fn a_typed_answer_grows_whether_it_is_text_or_a_call_and_starts_again_if_it_is_refused() {
    let pieces = [r#"{"value":["Osl"#, r#"o","Ber"#, r#"gen"]}"#];
    let as_text =
        (pieces.map(|text| Delta::Text(text.into())).into(), Ok(Reply::text(pieces.concat())));
    let call = calls([("a", "final_answer", json!({ "value": ["Oslo", "Bergen"] }))]);
    let as_call = (pieces.map(|text| piece(0, "a", "final_answer", text)).into(), Ok(call));
    let refused =
        (vec![Delta::Text(r#"{"value":[1]}"#.into())], Ok(Reply::text(r#"{"value":[1]}"#)));
    for attempt in [as_text, as_call] {
        let session = started(streaming([refused.clone(), attempt])).await;
        let mut turn = session.prompt(Prompt::new("Go.").answer(Typed::<Vec<String>>::new()));
        let mut values = Vec::new();
        while turn.next_event().await.is_some() {
            values.push(turn.partial_answer().unwrap_or_default());
        }
        values.dedup();
        let expected = json!([null, [1], null, ["Osl"], ["Oslo", "Ber"], ["Oslo", "Bergen"]]);
        assert_eq!(Value::from(values), expected);
        assert_eq!(turn.await.unwrap().value, ["Oslo", "Bergen"]);
    }
}

#[tokio::test]
async fn a_typed_answer_starts_again_after_a_steer() {
    let (release, released) = tokio::sync::oneshot::channel();
    let first = thinking(async { released.await.unwrap() }, Ok(Reply::text(r#"{"value":["A"]}"#)));
    let model = turnstep::testing::ScriptedModel::new().with_structured_output();
    let session = started(agent(&model.then(first).say(r#"{"value":["B"]}"#))).await;
    let mut turn = session.prompt(Prompt::new("Go.").answer(Typed::<Vec<String>>::new()));
    while !matches!(turn.next_event().await, Some(Event::StepStarted { .. })) {}
    turn.control().steer("B instead.").unwrap();
    release.send(()).unwrap();
    while turn.next_event().await.is_some() {}
    assert_eq!(turn.partial_answer(), Some(json!(["B"])));
}

#[tokio::test(start_paused = true)]
async fn a_typed_answer_keeps_growing_when_it_is_cut_and_continued() {
    let model = turnstep::testing::ScriptedModel::new().with_structured_output();
    let model = model.truncate(r#"{"value":["Os"#).cut("aka").say(r#"lo"]}"#);
    let session = started(agent(&model)).await;
    let mut turn = session.prompt(Prompt::new("Go.").answer(Typed::<Vec<String>>::new()));
    let mut values = Vec::new();
    while turn.next_event().await.is_some() {
        values.push(turn.partial_answer().unwrap_or_default());
    }
    values.dedup();
    assert_eq!(Value::from(values), json!([null, ["Os"], ["Osaka"], ["Os"], ["Oslo"]]));
}
