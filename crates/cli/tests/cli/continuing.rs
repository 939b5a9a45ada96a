//! Tests `--pause`, `continue` and `fork`.

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn escalating(command: &str) -> Value {
    json!({ "command": command, "escalate": "It needs the network." })
}

fn last_event(stdout: &str) -> Value {
    serde_json::from_str(stdout.lines().last().unwrap()).unwrap()
}

#[test]
fn a_paused_call_runs_once_when_another_process_approves_it() {
    let bench = Bench::new();
    let [first, second] = ["echo paid >> ../ledger", "echo tipped >> ../ledger"].map(escalating);
    bench.model.will([call("shell", first), call("shell", second), say("Paid.")]);
    let commands: [&[&str]; 8] = [
        &["run", "--pause", "Pay"],
        &["continue", "last"],
        &["show", "last"],
        &["continue", "last", "--approve", "call_9"],
        &["-C", "..", "continue", "20", "--approve", "call_1_1"],
        &["continue", "last", "--pause", "--approve", "call_1_1"],
        &["continue", "last", "--deny", "call_2_1", "--reason", "No tips."],
        &["continue", "last", "--approve", "call_2_1"],
    ];
    assert_snapshot!(commands.map(|args| bench.run(args).to_string()).concat());
    assert_eq!(bench.read("../ledger"), "paid\n");
    assert!(bench.model.request(3).results()[1].ends_with("Their reason: No tips."));
    bench.run(&["replay", "last"]).ok();
}

#[test]
fn a_continued_turn_keeps_its_model_and_settings_and_uses_the_current_base_url() {
    let (bench, moved) = (Bench::new(), Bench::new());
    bench.configure("model_reasoning_effort = \"high\"");
    bench.model.will([call("shell", escalating("true"))]);
    let paused = bench.run(&["run", "--json", "--pause", "-m", "first", "Go"]);
    let event = last_event(&paused.stdout);
    assert_eq!((paused.code, &event["type"]), (Some(3), &json!("turn_paused")));
    let arguments = escalating("true").to_string();
    let call = ["id", "name", "arguments"].map(|key| event["calls"][0][key].as_str().unwrap());
    assert_eq!(call, ["call_1_1", "shell", &arguments]);

    let config =
        moved.read("../home/config.toml").replace(" }\n", ", extra_body = { top_p = 0 } }\n");
    bench.write(
        "../home/config.toml",
        &config.replace("model_provider = \"test\"", "model_provider = \"ollama\""),
    );
    moved.model.will([say("Done.")]);
    let done = bench.run(&["continue", "last", "--json", "--approve", "call_1_1"]).ok();
    assert_eq!(last_event(&done.stdout)["answer"], "Done.");
    let body = moved.model.request(1).json();
    assert_eq!(
        [&body["model"], &body["reasoning"]["effort"], &body["top_p"]],
        [&json!("first"), &json!("high"), &json!(null)]
    );
}

#[test]
fn a_turn_goes_to_no_other_provider_than_its_own() {
    let (bench, private) = (Bench::new(), Bench::new());
    let provider = format!(r#"model_providers.own={{ base_url = "{}" }}"#, private.model.url);
    private.model.will([call("shell", escalating("true")), say("Done.")]);
    bench.run(&["-c", &provider, "run", "--pause", "--provider", "own", "-m", "one", "Go"]);
    assert_snapshot!(bench.run(&["continue", "last", "--approve", "call_1_1"]), @"
    $ turnstep continue last --approve call_1_1
    [stderr]
    error: the turn runs on the provider `own`, and the config has none
    hint: add [model_providers.own], or give the `-c` that defined it
    [exit 2]
    ");
    bench.run(&["-c", &provider, "continue", "last", "--approve", "call_1_1"]).ok();
    assert_eq!((bench.model.count(), private.model.count()), (0, 2));
}

#[test]
fn a_killed_turn_continues_from_its_last_record() {
    for wire in WIRES {
        let bench = Bench::on(wire);
        bench.configure("sandbox_mode = \"danger-full-access\"");
        let slow = call("shell", json!({ "command": "echo once >> ledger; echo begun; sleep 60" }));
        let calls = slow.and_call("shell", json!({ "command": "echo later >> ledger" }));
        bench.model.will([say("Lo").stalled(), calls, say("Done.")]);
        for (args, sign) in [
            (&["run", "--json", "Go"], r#""text":"Lo""#),
            (&["continue", "--json", "last"], r#""message":"begun"#),
        ] {
            let process = bench.start(args);
            process.expect(sign);
            process.signal(Signal::KILL);
            process.finish();
        }
        assert_eq!(bench.run(&["continue", "last"]).ok().stdout, "Done.\n");
        assert_eq!(bench.model.request(1).body, bench.model.request(2).body);
        assert_eq!(bench.read("ledger"), "once\nlater\n");
        assert!(bench.model.request(3).results()[0].contains("unknown"));
    }
}

#[test]
fn a_fork_is_a_session_of_its_own() {
    let bench = Bench::new();
    bench.model.will([say("One."), say("Two."), say("Other.")]);
    bench.run(&["run", "First"]).ok();
    bench.run(&["run", "--resume", "last", "Second"]).ok();
    let (original, before) = (bench.journals().remove(0), bench.run(&["show", "last"]).stdout);
    assert_snapshot!(bench.run(&["fork", "last", "--turns", "3"]), @"
    $ turnstep fork last --turns 3
    [stderr]
    error: there is no turn 3: the session has 2
    [exit 2]
    ");
    assert_eq!(bench.journals().len(), 1);

    let fork = bench.run(&["fork", "last", "--turns", "1"]).ok().stdout;
    bench.run(&["run", "--resume", fork.trim(), "Third"]).ok();
    assert!(bench.model.request(3).has("First") && !bench.model.request(3).has("Second"));
    assert_eq!(
        bench.run(&["replay", "--json", fork.trim()]).json(),
        json!({ "id": fork.trim(), "requests": 2 })
    );
    assert_eq!(bench.run(&["show", original.to_str().unwrap()]).stdout, before);
}

#[test]
fn sessions_marks_only_a_turn_that_is_paused_and_can_be_continued() {
    let bench = Bench::new();
    // The journal is longer than the part at its end that `sessions` reads.
    let long_reply = say(&"long ".repeat(30_000)).and_call("shell", escalating("true"));
    bench.model.will([long_reply, say("Done.")]);
    assert_eq!(bench.run(&["run", "--pause", "Go"]).code, Some(3));
    assert_snapshot!(bench.run(&["sessions"]), @"
    $ turnstep sessions
    [ID]  [TIME]  [ROOT]/project  [paused] Go
    [exit 0]
    ");

    let is_paused = |id: &str| {
        let sessions = bench.run(&["sessions", "--json"]).json();
        let session = sessions.as_array().unwrap().iter().find(|session| session["id"] == id);
        session.unwrap()["paused"].as_bool().unwrap()
    };
    let original = bench.journals()[0].file_stem().unwrap().to_str().unwrap().to_owned();
    let fork = bench.run(&["fork", &original]).ok().stdout.trim().to_owned();
    assert_eq!([is_paused(&original), is_paused(&fork)], [true, false]);

    bench.run(&["continue", &original, "--deny", "call_1_1"]).ok();
    bench.model.will([call("shell", escalating("true"))]);
    assert_eq!(bench.run(&["run", "--pause", "--resume", &fork, "Again"]).code, Some(3));
    assert_eq!([is_paused(&original), is_paused(&fork)], [false, true]);
}
