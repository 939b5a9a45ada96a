//! Tests `changes`, `undo` and `redo`, as commands and in a conversation.

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{BANK, Bench, Reply, Terminal, call, say};

/// Returns a bench with full access, so that commands need no approval on a kernel with no sandbox.
fn bench() -> Bench {
    let bench = Bench::new();
    bench.configure("sandbox_mode = \"danger-full-access\"");
    bench.write("a", "one\n");
    bench.write("b", "one\n");
    bench
}

fn shell(command: &str) -> Reply {
    call("shell", json!({ "command": command }))
}

#[test]
fn a_turn_is_shown_undone_and_redone() {
    let bench = bench();
    bench.model.will([shell("echo two | tee a b"), say("Done."), say("I see.")]);
    bench.run(&["run", "Go"]).ok();
    bench.write("b", "the user's\n");
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"checkpoints/\w+/copies/\w+-turn-1/\w+", "checkpoints/[COPIES]");
    let _filters = settings.bind_to_scope();

    let commands =
        ["changes", "undo", "undo", "changes"].map(|it| bench.run(&[it, "last"]).to_string());
    assert_snapshot!(commands.join("\n"));
    assert_eq!([bench.read("a"), bench.read("b")], ["one\n", "the user's\n"]);
    bench.run(&["run", "--resume", "last", "Look"]).ok();
    assert!(bench.model.request(3).news().contains("The user undid the changes"));

    // The session's id is enough in any directory.
    let id = bench.journals()[0].display().to_string();
    bench.run(&["-C", "../home", "redo", &id]).ok();
    assert_eq!(bench.read("a"), "two\n");
}

#[test]
fn a_conversation_shows_a_commands_diff_and_can_undo_it() {
    let bench = bench();
    bench.model.will([shell("sed -i s/one/two/ a; echo edited"), say("Done.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal
        .expect("/help")
        .enter("Go")
        .expect("Exit status: 0 · edited")
        .expect("+two")
        .expect(" out");
    terminal.enter("/diff").expect("+++ b/a").enter("/undo").expect("restored a");
    assert_eq!(bench.read("a"), "one\n");
    terminal.enter("/redo").expect("redid turn 1").enter("/redo").expect("nothing to redo");
    assert_eq!(bench.read("a"), "two\n");
}

#[test]
fn a_servers_writes_can_be_undone_and_are_in_the_events() {
    let bench = bench();
    bench.configure(BANK);
    bench.model.will([call("mcp__bank__transfer", json!({ "amount": 5 })), say("Paid.")]);
    // The server keeps its ledger beside the project, so a link leads it inside.
    std::os::unix::fs::symlink("project/ledger", bench.path("../ledger")).unwrap();
    let events = bench.run(&["run", "--json", "Pay"]).ok().stdout;
    assert!(events.contains(r#""edits":[{"path":"ledger","change":"created""#), "{events}");
    bench.run(&["undo", "last"]).ok();
    assert!(!bench.path("ledger").exists());
}

#[test]
fn after_a_kill_undo_restores_the_files_and_redo_brings_back_a_later_save() {
    let bench = bench();
    bench.model.will([shell("rm a; echo written-$((1+1)); sleep 100")]);
    let run = bench.start(&["run", "--json", "Go"]);
    run.expect("written-2");
    assert_snapshot!(bench.run(&["undo", "last"]), @r"
    $ turnstep undo last
    [stderr]
    error: the session is still running a call
    hint: wait for its turn to end, or cancel it
    [exit 1]
    ");
    run.signal(Signal::KILL);
    run.finish();
    bench.write("b", "the user's\n");

    bench.run(&["undo", "last"]).ok();
    assert_eq!([bench.read("a"), bench.read("b")], ["one\n", "one\n"]);
    bench.run(&["redo", "last"]).ok();
    assert_eq!([bench.read("a"), bench.read("b")], ["", "the user's\n"]);
}

#[test]
fn only_a_failed_undo_suggests_another_undo() {
    let bench = bench();
    bench.model.will([shell("echo two >a"), say("Done.")]);
    bench.run(&["run", "Go"]).ok();
    bench.run(&["undo", "last"]).ok();
    for store in std::fs::read_dir(bench.path("../home/checkpoints")).unwrap() {
        std::fs::remove_dir_all(store.unwrap().path().join("objects")).unwrap();
    }

    let redo = bench.run(&["redo", "last"]).to_string();
    assert!(redo.contains("could not be restored") && !redo.contains("hint"), "{redo}");
    bench.write("a", "two\n");
    let undo = bench.run(&["undo", "last"]).to_string();
    assert!(undo.contains("the next undo tries those files"), "{undo}");
}

#[test]
fn a_store_that_cannot_be_written_is_announced_before_the_call_starts() {
    let bench = bench();
    bench.write("../home/checkpoints", "");
    bench.model.will([shell("rm a"), say("Done.")]);
    let events = bench.run(&["run", "--json", "Go"]).ok().stdout;
    let warning = events.find("Changes cannot be undone").unwrap();
    assert!(warning < events.find("call_started").unwrap(), "{events}");
}
