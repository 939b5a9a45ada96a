//! Tests how the CLI shows jobs and long results.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{Bench, Terminal, call, say};

fn unconfined() -> Bench {
    let bench = Bench::new();
    bench.configure("sandbox_mode = \"danger-full-access\"");
    bench
}

#[test]
fn jobs_are_listed_and_stopped_and_quitting_names_those_that_it_ends() {
    let bench = unconfined();
    bench.model.will([
        call("shell", json!({ "command": "read -rp 'Name? ' name", "tty": true })),
        call("job", json!({ "id": 1, "input": "Ada\n", "until_exit": true })),
        call("shell", json!({ "command": "sleep 600 &" })),
        call("shell", json!({ "command": "sleep 601 &" })),
        say("Started."),
        call("job", json!({ "id": 2, "wait_ms": 60_000 })),
        say("It is gone."),
    ]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("/jobs").expect("no jobs").enter("Start").expect("tokens in");
    terminal.enter("/jobs stop 9").expect("lists them").enter("Wait").expect("wait for job 2");
    terminal.press("/jobs stop 2\r").expect("tokens in");
    terminal.enter("/jobs").expect("job 3 (");
    let transcript = terminal.enter("/quit").expect("ending job 3: sleep 601 &").transcript();
    let rows = transcript.lines().filter(|row| row.contains("job") && !row.starts_with('~'));
    assert_snapshot!(rows.collect::<Vec<_>>().join("\n"), @"
    > /jobs
    there are no jobs
      ← Still running as job 1. · Name?
    → type into job 1: Ada⏎
    job 2: running in the background
    job 3: running in the background
    > /jobs stop 9
    error: there is no job 9
    hint: /jobs lists them
    → wait for job 2
    > /jobs stop 2
    stopping job 2
    > /jobs
    job 1 (ended with status 0): read -rp 'Name? ' name
    job 2 (stopped): sleep 600 &
    job 3 (running in the background): sleep 601 &
    ending job 3: sleep 601 &
    ");
}

#[test]
fn the_user_is_told_of_a_long_result_and_can_print_all_of_it() {
    let bench = unconfined();
    bench.model.will([call("shell", json!({ "command": "seq 20000" })), say("Counted.")]);
    let mut terminal = Terminal::open(&bench, &["-c", "tool_output_token_limit=1000"]);
    terminal.enter("Count").expect("the model sees 4 of 109 kB, and can read the rest");
    terminal.expect("tokens in");
    assert!(!bench.model.request(2).has(r"\n10000\n"));
    assert!(bench.run(&["show", "last", "--full"]).ok().stdout.contains(" 10000\n"));
}
