//! Tests the input history, which is kept between conversations.

use std::{fs, os::unix::fs::PermissionsExt};

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{BANK, Bench, KEY, Terminal, call, say};

const FILE: &str = "../home/history.jsonl";
const UP: &str = "\x1b[A";

#[test]
fn a_later_run_recalls_the_lines_of_two_runs_that_were_open_at_once() {
    let bench = Bench::new();
    bench.model.follow(|_, _| say("Noted."));
    let mut first = Terminal::open(&bench, &[]);
    let mut second = Terminal::open(&bench, &[]);
    first.expect("> ").paste("Two\nlines").press("\r").expect("Noted.");
    second.enter("From the second").expect("Noted.");
    first.enter("From the first").expect("Noted.");

    let mut later = Terminal::open(&bench, &[]);
    later.expect("> ").press(UP).expect("From the first").press(UP).expect("From the second");
    later.press(UP).press("\r").expect("Noted.");
    assert!(bench.model.request(4).has(r"Two\nlines"));
    assert_eq!(fs::metadata(bench.path(FILE)).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn secrets_answers_and_piped_input_are_not_saved() {
    let mut bench = Bench::new();
    bench.configure(&BANK.replace("approve", "prompt"));
    bench.variables.push(("DEPLOY_TOKEN", "from-a-variable-0123456789"));
    bench.write(".env", "API_KEY=from-a-file-0123456789\n");
    bench.model.follow(|_, number| match number {
        1 => call("mcp__bank__transfer", json!({ "amount": 1 })),
        _ => say("Noted."),
    });
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Pay").expect("Allow?").press("yes\r").expect("tokens in");
    for line in [KEY, "Use from-a-variable-0123456789", "from-a-file-0123456789", " Private"] {
        terminal.enter(line).expect("tokens in");
    }
    bench.pipe("Piped\n", &[]).ok();
    assert_snapshot!(bench.read(FILE), @r#""Pay""#);
}

#[test]
fn a_history_that_cannot_be_used_causes_one_warning() {
    let bench = Bench::new();
    fs::create_dir(bench.path(FILE)).unwrap();
    bench.model.follow(|_, _| say("Noted."));
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("One").expect("Noted.").enter("Two").expect("Noted.");
    assert_eq!(terminal.transcript().matches("will not be saved").count(), 1);
}
