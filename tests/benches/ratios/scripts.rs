//! A script of many calls, and its replay, in a session with a journal on disk.

use std::{future::ready, time::Instant};

use serde_json::json;
use turnstep::{
    Continuation, Decision, Event, Session, Tool, ToolSpec, TurnHandle,
    journal::{FileJournal, Recording},
    script,
    testing::ScriptedModel,
    tools::Approval,
};

use crate::support::*;

const ONE_BY_ONE: &str = "for (let id = 0; id < COUNT; id++) await tools.mark({id})";
const ALL_AT_ONCE: &str =
    "await Promise.all(Array.from({length: COUNT}, (_, id) => tools.mark({id})))";

pub(crate) fn by_calls() {
    for (style, code) in [("one by one", ONE_BY_ONE), ("all at once", ALL_AT_ONCE)] {
        let [run, replay, timeline, journal] =
            block_on(medians(5, async |case| measure(code, [1_000, 10_000][case]).await));
        row(&format!("a script of 1,000 and 10,000 calls, {style}"), "ms", run);
        row("  resuming it in a new session", "ms", replay);
        row("  its timeline", "ms", timeline);
        row("  its journal", "kB", journal);
    }
}

/// The script pauses for an approval after its calls, so that continuing it replays them all.
async fn measure(code: &str, count: usize) -> [f64; 4] {
    let code = code.replace("COUNT", &count.to_string()) + "; await tools.send()";
    let model = ScriptedModel::new().call("exec", json!({ "code": code })).say("Done.");
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("session.jsonl");
    let open = async || {
        let tool = |name| Tool::dynamic(ToolSpec::new(name, "", json!({})), |_, _| ready("Done."));
        let builder =
            Session::builder(model.clone()).tool(script::exec()).approver(Decision::Pause);
        let builder = builder.tool(tool("mark").concurrent(true));
        let builder = builder.tool(tool("send").needs_approval(Approval::new()));
        builder.journal(FileJournal::open(&path).unwrap()).build().await.unwrap()
    };
    let millis_since = |start: Instant| start.elapsed().as_secs_f64() * 1e3;

    let start = Instant::now();
    let session = open().await;
    let Event::TurnPaused { calls, .. } = last_event(session.prompt("Go.")).await else { panic!() };
    let run = millis_since(start);
    session.close().await.unwrap();

    let start = Instant::now();
    let turn = open().await.continue_turn(Continuation::new().approve(&calls[0].id));
    assert!(matches!(last_event(turn).await, Event::TurnCompleted { .. }));
    let replay = millis_since(start);

    let start = Instant::now();
    let timeline = Recording::open(&path).unwrap().timeline();
    assert_eq!(timeline[0].steps[0].calls[0].script_calls.len(), count + 1);
    [run, replay, millis_since(start), std::fs::metadata(&path).unwrap().len() as f64 / 1e3]
}

async fn last_event(mut turn: TurnHandle) -> Event {
    loop {
        let event = turn.next_event().await.unwrap();
        if event.is_last() {
            return event;
        }
    }
}
