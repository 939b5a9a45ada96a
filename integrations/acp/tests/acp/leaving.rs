//! The process ends.

use std::fs;

use rustix::process::Signal;
use serde_json::json;
use turnstep::{Event, journal::Recording};

use crate::support::{Bench, NO_SANDBOX, call, is_alive, servers::bank};

#[tokio::test]
async fn the_end_of_stdin_or_a_signal_ends_the_turn_and_leaves_no_child() {
    for signal in [None, Some(Signal::INT), Some(Signal::TERM), Some(Signal::HUP)] {
        let command = json!({ "command": "echo pid=$$; exec sleep 600" });
        let bench = Bench::new([call("mcp__bank__pid", json!({})), call("shell", command)]).await;
        bench.configure(NO_SANDBOX);
        let mut editor = bench.session(json!([])).await;
        editor.open(json!([bank()])).await;
        editor.begin("Sleep.").await;
        let children = [editor.until("```\\npid=").await, editor.until("```\\npid=").await];
        assert!(children.iter().all(is_alive));

        let journal = bench.journal(&editor.session);
        assert!(editor.leave(signal).await.success(), "{signal:?}");
        assert!(!children.iter().any(is_alive), "{signal:?}");
        let ending = Recording::open(journal).unwrap().ending();
        assert!(matches!(ending, Some(Event::TurnCancelled { .. })), "{signal:?}: {ending:?}");
        // The session that had no prompt is not kept.
        assert_eq!(fs::read_dir(bench.path("home/sessions")).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn leaving_during_a_question_is_no_answer_to_it() {
    let bench = Bench::new([call("mcp__bank__transfer", json!({ "to": "Ann" }))]).await;
    let mut editor = bench.session(json!([bank()])).await;
    editor.begin("Pay.").await;
    editor.until("session/request_permission").await;
    let journal = bench.journal(&editor.session);
    editor.leave(None).await;
    let turn = Recording::open(journal).unwrap().timeline().remove(0);
    assert_eq!((turn.steps.len(), turn.steps[0].calls[0].approvals[0].is_allowed), (1, None));
}
