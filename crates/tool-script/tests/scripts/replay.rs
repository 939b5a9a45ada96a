//! A script that is run again with its log repeats no call.

use std::{future::ready, sync::Arc};

use insta::assert_snapshot;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tool_router::{CallObserver, Effects, ScriptLog, ScriptOutcome};
use turn_core::{ToolCall, ToolResult, Turn};

use crate::support::*;

/// The least that an observer must do in order to continue a script.
#[derive(Default)]
struct Recorder(Mutex<ScriptLog>);

impl CallObserver for Recorder {
    fn script_log(&self, _: &ToolCall) -> Option<ScriptLog> {
        Some(self.0.lock().clone())
    }

    fn script_called(&self, _: &ToolCall, call: &ToolCall) {
        self.0.lock().calls.push(call.clone());
    }

    fn finished(&self, call: &ToolCall, result: &ToolResult, effects: Effects) {
        let mut log = self.0.lock();
        if let Some(index) = log.calls.iter().position(|it| it.id == call.id) {
            log.outcomes.push(ScriptOutcome::new(index, &result.output, effects));
        }
    }
}

async fn recorded(bench: &Bench, recorder: &Recorder, code: &str) -> String {
    bench.run_in(Turn::builder().build(), recorder, code).await.to_text()
}

#[tokio::test]
async fn races_time_and_randomness_come_out_as_they_did() {
    let fast_is_done = Arc::new(Notify::new());
    let signal = fast_is_done.clone();
    let slow = tool("slow", move |_, _| {
        let signal = signal.clone();
        async move { signal.notified().await }
    });
    let fast = tool("fast", move |_, _| {
        fast_is_done.notify_one();
        ready(())
    });
    let code = "const started = Date.now();
        const winner = await Promise.race(['slow', 'fast'].map(name => tools[name]().then(() => name)));
        text(winner, await tools.echo({at: new Date(), random: Math.random()}), Date.now() - started)";
    let recorder = Recorder::default();
    recorder.0.lock().started_at -= 60_000;
    let first =
        recorded(&Bench::with([slow, fast].map(|it| it.concurrent(true))), &recorder, code).await;
    let elapsed: u64 = first.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(first.starts_with("fast {") && elapsed >= 60_000, "{first}");

    // The tools `slow` and `fast` do not even exist any more.
    let bench = Bench::default();
    assert_eq!(recorded(&bench, &recorder, code).await, first);
    assert!(bench.echoed.lock().is_empty());

    let random = "return Math.random()";
    assert_ne!(recorded(&bench, &Recorder::default(), random).await, {
        let earlier = Recorder::default();
        earlier.0.lock().started_at = 1;
        recorded(&bench, &earlier, random).await
    });
}

#[tokio::test]
async fn a_replay_that_takes_another_path_ends_and_runs_nothing() {
    let (bench, recorder) = (Bench::default(), Recorder::default());
    recorded(&bench, &recorder, "await tools.echo({n: 1}); await tools.echo({n: 2})").await;
    let other_call = "await tools.echo({n: 1}); tools.echo({n: 3}); tools.echo({n: 4})";
    let output = recorded(&bench, &recorder, other_call).await;
    assert_snapshot!(output, @r#"
    The script failed: it was run again after an interruption, and took another path. It did not repeat this call, which it had made before: echo {"n":2}.
    These calls succeeded, and are not undone:
    - echo {"n":1}
    - echo {"n":2}
    "#);
    assert_eq!(recorded(&bench, &recorder, "await tools.echo({n: 1})").await, output);
    assert_eq!(bench.echoed.lock().len(), 2);
}

#[tokio::test]
async fn a_replay_ends_at_a_call_of_unknown_outcome() {
    let (bench, recorder) = (Bench::default(), Recorder::default());
    let code = |count| {
        format!(
            "for (let n = 1; n <= {count}; n++) try {{ text(await tools.echo({{n}})) }} catch {{}}"
        )
    };
    recorded(&bench, &recorder, &code(2)).await;
    recorder.0.lock().outcomes.pop();
    recorder.0.lock().unknown.push(1);
    assert_snapshot!(recorded(&bench, &recorder, &code(3)).await, @r#"
    The script failed: the session was interrupted during a call, whose outcome is unknown.
    Its output so far:
    {"n":1}
    These calls succeeded, and are not undone:
    - echo {"n":1}
    The outcome of these calls is unknown. Check before you repeat them:
    - echo {"n":2}
    "#);
    assert_eq!(bench.echoed.lock().len(), 2);
}
