//! Tests `sessions`, `show`, `diff`, `replay` and `--resume`.

use std::{fs, os::unix::fs::PermissionsExt};

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{BANK, Bench, Terminal, WIRES, call, say};

/// Records one turn of two Steps, between which a tool and AGENTS.md change. Then it breaks the config.
fn recorded() -> Bench {
    let bench = Bench::new();
    let tools = r#"enabled_tools = ["reprice", "transfer"]"#;
    bench.configure(&format!("builtin_tools = []\n{BANK}{tools}"));
    bench.write("../home/AGENTS.md", "Be brief.\n");
    let run = bench.start(&["run", "Switch to cents"]);
    bench.model.request(1);
    bench.write("../home/AGENTS.md", "Be exact.\n");
    bench.model.will([call("mcp__bank__reprice", json!({})), say("Hm").cut(), say("Switched.")]);
    run.finish().ok();
    bench.write("../home/config.toml", "These commands need no config.");
    bench
}

#[test]
fn sessions() {
    assert_snapshot!(Bench::new().run(&["sessions"]), @"
    $ turnstep sessions
    [stderr]
    there are no sessions yet
    [exit 0]
    ");
    let bench = recorded();
    assert_snapshot!(bench.run(&["sessions"]), @"
    $ turnstep sessions
    [ID]  [TIME]  [ROOT]/project  Switch to cents
    [exit 0]
    ");
    assert_snapshot!(bench.run(&["sessions", "--json"]), @r#"
    $ turnstep sessions --json
    [{"id":"[ID]","updated":N,"cwd":"[ROOT]/project","input":"Switch to cents","paused":false}]
    [exit 0]
    "#);
    assert_eq!(bench.journals()[0].metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn show() {
    let bench = recorded();
    assert_snapshot!(bench.run(&["show", "last"]), @"
    $ turnstep show last
    session [ID]: about N tokens in (0% cached), 11 out

    turn 1: scripted, [TIME], about N tokens in (0% cached), 11 out, N ms
      step 1: 10 tokens in (0% cached), 5 out, N ms
        world  added environment local, added permissions, added note date, added server bank, added instructions [ROOT]/home/AGENTS.md
        user   Switch to cents
        call   mcp__bank__reprice {}
        result Done. (N ms)
      step 2: about N tokens in (0% cached), 6 out, N ms
        cache  rewritten, as the tools changed and that was not appended
        world  changed instructions [ROOT]/home/AGENTS.md, changed tool mcp__bank__transfer
        retry  127.0.0.1:PORT ended its stream before the reply was finished
        model  Switched.
    [exit 0]
    ");
    assert_snapshot!(bench.run(&["show", "last", "--json"]), @r#"
    $ turnstep show last --json
    {"id":"[ID]","usage":{"input_tokens":N,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":11,"is_estimate":true},"turns":[{"model":"scripted","at":N,"duration_ms":N,"error":null,"usage":{"input_tokens":N,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":11,"is_estimate":true},"steps":[{"number":1,"is_summary":false,"input":["Switch to cents"],"changes":[{"kind":"environment","name":"local","change":"added"},{"kind":"permissions","name":"","change":"added"},{"kind":"note","name":"date","change":"added"},{"kind":"server","name":"bank","change":"added"},{"kind":"instructions","name":"[ROOT]/home/AGENTS.md","change":"added"}],"sha256":"[DIGEST]","retries":[],"at":N,"duration_ms":N,"usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5},"text":"","calls":[{"id":"call_1_1","name":"mcp__bank__reprice","arguments":"{}","at":N,"duration_ms":N,"output":"Done.","is_error":false}]},{"number":2,"is_summary":false,"input":[],"changes":[{"kind":"instructions","name":"[ROOT]/home/AGENTS.md","change":"changed"},{"kind":"tool","name":"mcp__bank__transfer","change":"changed"}],"sha256":"[DIGEST]","retries":["127.0.0.1:PORT ended its stream before the reply was finished"],"at":N,"duration_ms":N,"usage":{"input_tokens":N,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":6,"is_estimate":true},"cache_miss":"tools","text":"Switched.","calls":[]}]}]}
    [exit 0]
    "#);
    assert_snapshot!(bench.run(&["show", "last", "--request", "3"]), @"
    $ turnstep show last --request 3
    [stderr]
    error: there is no step 3: the session has 2
    hint: `turnstep show ID` lists the steps
    [exit 2]
    ");
    assert_snapshot!(bench.run(&["show", "nothing"]), @"
    $ turnstep show nothing
    [stderr]
    error: there is no session `nothing`
    hint: `turnstep sessions` lists them
    [exit 2]
    ");
}

#[test]
fn diff() {
    let bench = recorded();
    assert_snapshot!(bench.run(&["diff", "last", "1", "2"]), @r#"
    $ turnstep diff last 1 2
    changed instructions [ROOT]/home/AGENTS.md
    @@ -1 +1 @@
    -Be brief.
    +Be exact.
    changed tool mcp__bank__transfer
    @@ -1,3 +1,3 @@
    -Sends dollars.
    +Sends cents.
     {
       "type": "object",
    [exit 0]
    "#);
    assert_snapshot!(bench.run(&["diff", "last", "1", "2", "--json"]), @r#"
    $ turnstep diff last 1 2 --json
    [{"kind":"instructions","name":"[ROOT]/home/AGENTS.md","change":"changed","before":"Be brief.","after":"Be exact.","diff":"@@ -1 +1 @@\n-Be brief.\n+Be exact.\n"},{"kind":"tool","name":"mcp__bank__transfer","change":"changed","before":"Sends dollars.\n{\n  \"type\": \"object\",\n  \"properties\": {\n    \"amount\": {\n      \"type\": \"integer\"\n    }\n  },\n  \"required\": [\n    \"amount\"\n  ]\n}","after":"Sends cents.\n{\n  \"type\": \"object\",\n  \"properties\": {\n    \"amount\": {\n      \"type\": \"integer\"\n    }\n  },\n  \"required\": [\n    \"amount\"\n  ]\n}","diff":"@@ -1,3 +1,3 @@\n-Sends dollars.\n+Sends cents.\n {\n   \"type\": \"object\",\n"}]
    [exit 0]
    "#);
    assert_snapshot!(bench.run(&["diff", "last", "2", "2"]), @"
    $ turnstep diff last 2 2
    steps 2 and 2 have the same world and tools
    [exit 0]
    ");
    assert_snapshot!(bench.run(&["diff", "last", "0", "1"]), @"
    $ turnstep diff last 0 1
    [stderr]
    error: there is no step 0: the session has 2
    hint: `turnstep show ID` lists the steps
    [exit 2]
    ");
}

#[test]
fn replay_needs_only_the_file() {
    let (first, second) = (recorded(), Bench::new());
    assert_snapshot!(first.run(&["replay", "last"]), @"
    $ turnstep replay last
    requests rebuilt: 2; each matches the digest taken when it was sent
    [exit 0]
    ");
    fs::copy(&first.journals()[0], second.path("copy.jsonl")).unwrap();
    assert_snapshot!(second.run(&["replay", "copy.jsonl", "--json"]), @r#"
    $ turnstep replay copy.jsonl --json
    {"id":"[ID]","requests":2}
    [exit 0]
    "#);
}

#[test]
fn damage_is_reported_with_its_position_and_left_alone() {
    let bench = recorded();
    bench.configure("");
    let path = &bench.journals()[0];
    let damaged = fs::read_to_string(path).unwrap().replace("Switched.", "Swatched.");
    fs::write(path, &damaged).unwrap();
    assert_snapshot!(bench.run(&["replay", "last"]), @"
    $ turnstep replay last
    [stderr]
    error: the journal [ROOT]/home/sessions/[ID].jsonl is damaged at line 13 (byte N): its checksum is wrong, so it was changed or a line before it is missing
    hint: the file was left as it is; copy the lines before that one to a new .jsonl file, and give its path as the id
    [exit 1]
    ");
    assert_snapshot!(bench.run(&["run", "--resume", "last", "Go on"]), @"
    $ turnstep run --resume last 'Go on'
    [stderr]
    error: the journal [ROOT]/home/sessions/[ID].jsonl is damaged at line 13 (byte N): its checksum is wrong, so it was changed or a line before it is missing
    hint: the file was left as it is; copy the lines before that one to a new .jsonl file, and give its path as the id
    [exit 1]
    ");
    assert_eq!(fs::read_to_string(path).unwrap(), damaged);

    // The recovery that the hint suggests works.
    bench.write(
        "../saved.jsonl",
        &damaged[..=damaged[..damaged.find("Swa").unwrap()].rfind('\n').unwrap()],
    );
    bench.model.will([say("Going on.")]);
    bench.run(&["run", "--resume", "../saved.jsonl", "Go on"]).ok();
    assert!(bench.model.request(4).has("Switch to cents"));
}

#[test]
fn a_second_writer_is_refused_but_a_reader_is_not() {
    let bench = Bench::new();
    let first = bench.start(&["run", "One"]);
    let request = bench.model.request(1);
    assert_snapshot!(bench.run(&["run", "--resume", "last", "Two"]), @"
    $ turnstep run --resume last Two
    [stderr]
    error: the journal [ROOT]/home/sessions/[ID].jsonl is in use by another session
    hint: wait for the other turnstep to end, or start a new session
    [exit 1]
    ");
    assert_eq!(bench.run(&["show", "last", "--request", "1"]).ok().stdout, request.body);
    bench.model.will([say("Done.")]);
    first.finish().ok();
}

#[test]
fn last_is_this_directorys_newest_conversation() {
    let bench = Bench::new();
    bench.model.follow(|_, _| say("Noted."));
    assert_snapshot!(bench.run(&["run", "--resume", "last", "Hi"]), @"
    $ turnstep run --resume last Hi
    [stderr]
    error: no session was recorded in [ROOT]/project
    hint: `turnstep sessions` lists them
    [exit 2]
    ");
    bench.run(&["run", "The task here"]).ok();
    bench.write("other/file", "");
    bench.run(&["run", "-C", "other", "The task there"]).ok();
    // A conversation that ends without a turn does not count.
    bench.run(&[]).ok();
    bench.run(&["run", "--resume", "last", "Go on"]).ok();
    assert!(bench.model.request(3).has("task here") && !bench.model.request(3).has("task there"));

    assert_snapshot!(bench.run(&["show", "2"]), @"
    $ turnstep show 2
    [stderr]
    error: 2 sessions have `2` in their id
    hint: `turnstep sessions` lists them
    [exit 2]
    ");
    let id = bench.run(&["show", "last", "--json"]).json()["id"].clone();
    assert_eq!(bench.run(&["show", &id.as_str().unwrap()[..24], "--json"]).json()["id"], id);
}

#[test]
fn promise_9_every_step_can_be_replayed() {
    for wire in WIRES {
        let bench = Bench::on(wire);
        bench.configure(BANK);
        let mut terminal = Terminal::open(&bench, &[]);
        terminal.enter("Switch to cents");
        bench.model.request(1);
        terminal.press("And say so\r").expect("joins the next step");
        bench.model.will([
            call("mcp__bank__reprice", json!({})),
            say("Hm").cut(),
            say("Switched."),
        ]);
        bench.model.will([say("The bank counts cents."), say("Yes."), say("Still yes.")]);
        terminal.expect("Switched.").enter("/compact").enter("Sure?").enter("/quit");
        assert_eq!(terminal.exit_code(), Some(0));
        bench.run(&["run", "--resume", "last", "Still?"]).ok();

        let mut sent = bench.model.requests();
        assert_eq!(sent.remove(1).body, sent[1].body, "a retry is the same request");
        assert!(sent[0].has("Sends dollars") && sent[1].has("Sends cents"));
        assert!(sent[1].has("And say so") && sent[4].has("The bank counts cents."));
        fs::remove_file(bench.path("../home/config.toml")).unwrap();
        for (number, request) in (1..).zip(&sent) {
            let shown = bench.run(&["show", "last", "--request", &format!("{number}")]).ok();
            assert_eq!(shown.stdout, request.body, "request {number} on {wire}");
        }
        assert_eq!(bench.run(&["replay", "last", "--json"]).json()["requests"], 5);
    }
}

#[test]
fn a_power_cut_spares_the_finished_turns() {
    let bench = Bench::new();
    bench.model.follow(|_, _| say("Noted."));
    bench.run(&["run", "Pay invoice 77"]).ok();
    let path = bench.journals().remove(0);
    let synced = fs::read(&path).unwrap();
    fs::write(&path, [&synced[..], &[0; 4096], b"rest of a line\n"].concat()).unwrap();
    let (_, tail) = path.file_name().unwrap().to_str().unwrap().split_at(15);
    let first_line = synced.split_inclusive(|byte| *byte == b'\n').next().unwrap();
    for (second, left) in [&[][..], &[0; 512], first_line].into_iter().enumerate() {
        fs::write(path.with_file_name(format!("29991231-23595{second}{tail}")), left).unwrap();
    }

    let run = bench.run(&["run", "--resume", "last", "Go on"]).ok();
    assert!(run.stderr.contains("never reached the disk"), "{run}");
    assert!(bench.model.request(2).has("invoice 77"));
    assert_eq!(bench.run(&["replay", "last", "--json"]).json()["requests"], 2);
}
