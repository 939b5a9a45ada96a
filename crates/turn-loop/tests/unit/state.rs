//! What single records do to the state.

mod fold;

use serde_json::{Value, json};
use tool_router::FileView;

pub(crate) use self::fold::Observed;
use super::State;
use crate::journal::Record;

fn after(records: impl IntoIterator<Item = Value>) -> State {
    records.into_iter().map(|record| serde_json::from_value::<Record>(record).unwrap().0).collect()
}

fn reply(parts: Value) -> Value {
    json!({ "reply": { "reply": { "parts": parts }, "at": 0 } })
}

fn calling(ids: &[&str]) -> Value {
    let call =
        |id| json!({ "type": "call", "id": id, "name": "12345678", "arguments": "{\"a\":123456}" });
    reply(ids.iter().map(call).collect())
}

fn result(text: &str) -> Value {
    let content = json!([{ "type": "text", "text": text }]);
    json!({ "result": { "result": { "call_id": "a", "content": content, "is_error": false }, "at": 0 } })
}

fn compacted() -> Value {
    json!({ "compacted": { "items": [], "at": 0 } })
}

#[test]
fn until_the_provider_counts_four_bytes_are_a_token() {
    let head = |bytes: usize| json!({ "step": { "head_bytes": bytes } });
    let said = reply(json!([{ "type": "text", "text": "x".repeat(28) }]));
    for (records, tokens) in [
        (vec![head(402)], 100),
        (vec![head(400), head(440), head(40)], 110),
        (vec![head(400), compacted(), head(400)], 100),
        (vec![said], 7),
        (vec![calling(&["a"]), result(&"x".repeat(80))], 2 + 3 + 20),
    ] {
        assert_eq!(after(records.clone()).history.tokens(), tokens, "{records:?}");
    }
}

#[test]
fn a_mask_counts_if_a_step_has_said_so_or_no_step_has_followed_it() {
    let step =
        |shows: bool| json!({ "step": { "shows_a_mask": shows, "items": [{ "user": "" }] } });
    let shows = |text, steps: &[Value]| {
        after([calling(&["a"]), result(text)].iter().chain(steps).cloned()).may_show_a_mask()
    };
    assert_eq!([shows("[redacted]", &[]), shows("plain", &[])], [true, false]);
    assert!(!shows("[redacted]", &[step(false)]));
    assert!(shows("[redacted]", &[step(true), step(false)]));
}

#[test]
fn reasoning_stays_until_a_step_forgets_it() {
    let thought = reply(json!([{ "type": "reasoning", "text": "Hm." }]));
    assert!(after([thought.clone(), json!({ "step": {} })]).history.has_reasoning());
    assert!(
        !after([thought, json!({ "step": { "forgot_reasoning": true } })]).history.has_reasoning()
    );
}

#[test]
fn a_repeated_or_empty_id_gets_the_number_of_its_call() {
    let mut ids = ["b", "", "a", "b"].map(str::to_owned);
    let state = after([calling(&["a", "call00004"])]);
    let mut new_ids = Default::default();
    for id in &mut ids {
        *id = state.history.unique_id(id, &mut new_ids);
    }
    assert_eq!(ids, ["b", "call00003", "call00005", "call00006"]);
}

#[test]
fn a_compaction_forgets_the_world_and_the_text_of_files_but_not_their_version() {
    let file = json!({ "environment": "local", "path": "/a", "sha256": "1", "is_whole": true });
    let step = json!({ "step": { "files_seen": [file] } });
    let known = |state: State| {
        let view = state.files_seen().get("local", "/a".as_ref()).cloned();
        (state.last_step.world.is_in_history, view.unwrap())
    };
    let version = FileView::of_version("1");
    assert_eq!(known(after([step.clone()])), (true, version.clone().with_whole_text()));
    assert_eq!(known(after([step, compacted()])), (false, version));
}

/// Returns the numbers of the Steps after which the model is warned and the turn is stuck, if the model
/// repeats one call that takes `millis` and gives `output(step)`.
fn repeating(is_error: bool, millis: u64, output: fn(usize) -> String) -> [Option<usize>; 2] {
    let (mut state, mut warned_at) = (State::default(), None);
    for step in 1..=200 {
        let mut finished = result(&output(step));
        finished["result"]["result"]["is_error"] = is_error.into();
        finished["result"]["at"] = millis.into();
        let started = json!({ "call": { "id": "a", "at": 0 } });
        for record in [json!({ "step": {} }), calling(&["a"]), started, finished] {
            state.apply(&serde_json::from_value::<Record>(record).unwrap().0);
        }
        warned_at = warned_at.or(state.turn.notice.is_some().then_some(step));
        if state.stuck().is_some() {
            return [warned_at, Some(step)];
        }
    }
    [warned_at, None]
}

#[test]
fn a_repeated_success_is_stopped_unless_it_waits_or_changes() {
    assert_eq!(repeating(false, 0, |_| "same".into()), [Some(10), Some(50)]);
    assert_eq!(repeating(false, 1_000, |_| "same".into()), [None, None]);
    assert_eq!(repeating(false, 0, |step| format!("{step}% done")), [None, None]);
}

#[test]
fn a_repeated_failure_is_stopped_sooner_unless_it_waits() {
    assert_eq!(repeating(true, 999, |_| "no".into()), [Some(3), Some(11)]);
    assert_eq!(repeating(true, 1_000, |_| "no".into()), [Some(10), Some(50)]);
}

#[test]
fn failures_that_differ_only_in_a_timing_are_repeats() {
    let timings: [fn(usize) -> String; 7] = [
        |n| format!("test result: FAILED. 1 failed; finished in 0.{n:02}s"),
        |n| format!("1 failed in {n}.5 seconds"),
        |n| format!("--- FAIL: TestSum (0.0{n}s)"),
        |n| format!("Time: {n} ms"),
        |n| format!("# duration_ms {n}.25"),
        |n| format!("12:30:{:02} connection refused", n % 60),
        |n| format!("real 0m{n}.003s"),
    ];
    for output in timings {
        assert_eq!(repeating(true, 0, output), [Some(3), Some(11)], "{}", output(1));
    }
    let progress: [fn(usize) -> String; 2] =
        [|n| format!("{} failed in 0.1s", 200 - n), |n| format!("error at main.rs:{n}:5")];
    for output in progress {
        assert_eq!(repeating(true, 0, output), [None, None], "{}", output(1));
    }
}
