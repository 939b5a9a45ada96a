//! Tests what a terminal shows during a conversation.

use std::{thread, time::Duration};

use serde_json::json;
use vt100::Color;

use crate::support::{BANK, Bench, Reply, Terminal, call, say};

fn shell(command: &str) -> Reply {
    call("shell", json!({ "command": command }))
}

/// Returns the transcript up to the prompt that follows `text`.
fn after(terminal: &mut Terminal, text: &str) -> String {
    terminal.expect(text).expect("> ").transcript()
}

#[test]
fn a_turn_shows_each_call_briefly_and_each_edit_as_a_diff() {
    let mut bench = Bench::new();
    bench.configure("sandbox_mode = \"danger-full-access\"\nmodel_prices.scripted = { input = 100, output = 500 }");
    bench.write("notes.txt", "one\ntwo\nthree\n");
    let long: String = (1..=70).map(|line| format!("+{line}\n")).collect();
    let patch = format!(
        "*** Begin Patch\n*** Update File: notes.txt\n@@\n-two\n+2\n*** Add File: long.txt\n{long}*** End Patch"
    );
    bench.model.will([
        say("I will look first.").and_call("read_file", json!({ "path": "notes.txt" })),
        call("apply_patch", json!({ "input": patch })),
        shell("seq 500\necho 'test result: ok'"),
        shell("echo 'no such test'; exit 3"),
        shell("echo building; echo 'Error: no module'; echo 'Node.js v22'; false"),
        say("Done."),
    ]);
    let mut terminal = Terminal::open(&bench, &[]);
    let transcript = after(terminal.enter("Change the notes"), "tokens in");
    let is_filler = |row: &&str| {
        row.trim()
            .strip_prefix('+')
            .is_some_and(|it| it.parse().is_ok_and(|it: u8| (3..59).contains(&it)))
    };
    insta::assert_snapshot!(
        transcript.lines().filter(|it| !is_filler(it)).collect::<Vec<_>>().join("\n")
    );
    assert_eq!(
        [terminal.colour_of("-two"), terminal.colour_of("+2")],
        [Color::Idx(1), Color::Idx(2)]
    );

    bench.variables.push(("NO_COLOR", "1"));
    let full = bench.run(&["show", "last", "--full"]).ok().stdout;
    assert!(
        ["           499\n", "           -two\n", "           +70\n"]
            .iter()
            .all(|it| full.contains(it)),
        "{full}"
    );
    assert!(!bench.run(&["show", "last"]).ok().stdout.contains("499"));
}

#[test]
fn a_line_is_edited_and_pasted_while_output_continues_above_it() {
    let bench = Bench::new();
    let mut terminal = Terminal::open(&bench, &[]);
    terminal
        .expect("> ")
        .paste("Two\nlines")
        .press("\r")
        .expect("\x1b[?2004l")
        .expect("\x1b[?2004h");
    bench.model.request(1);
    terminal.paste("A pasted\nsteer").press("\r").expect("joins the next step");
    terminal.press("n Frenc\x01I\x05").expect("In Frenc");
    bench.model.will([say("Roses\nare red.")]);
    terminal.expect("are red.").press("h\r").expect("joins the next step");

    // The line that is open when the turn ends is the next prompt.
    bench.model.request(2);
    bench.model.will([say("Violets.")]);
    bench.model.request(3);
    terminal.press("Ag").expect("> ");
    bench.model.will([say("Des roses."), say("Encore.")]);
    terminal.expect("tokens in").press("ain\r");
    insta::assert_snapshot!(after(&mut terminal, "tokens in"));
    let request = bench.model.request(4);
    assert!(
        [r"Two\nlines", r"A pasted\nsteer", "In French", "Again"].iter().all(|it| request.has(it))
    );
}

#[test]
fn what_is_being_typed_is_no_answer_to_a_question() {
    let bench = Bench::new();
    bench.configure(&BANK.replace("approve", "prompt"));
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Pay");
    bench.model.request(1);
    terminal.press("y").expect("> ");
    bench.model.will([call("mcp__bank__transfer", json!({ "amount": 1 })), say("Not paid.")]);
    terminal
        .expect("a question waits")
        .press("\r")
        .expect("Allow?")
        .press("n\r")
        .expect("Not paid.");
    assert_eq!(bench.read("../ledger"), "");
}

#[test]
fn in_run_what_was_typed_before_a_question_is_no_answer() {
    let bench = Bench::new();
    bench.configure(&BANK.replace("approve", "prompt"));
    let mut terminal = Terminal::open(&bench, &["run", "Pay"]);
    bench.model.request(1);
    terminal.expect("bank: ready").press("yes\r").expect("yes\r\n");
    bench.model.will([call("mcp__bank__transfer", json!({ "amount": 1 })), say("Not paid.")]);
    terminal.expect("Allow?").press("n\r").expect("Not paid.");
    assert_eq!(bench.read("../ledger"), "");
}

#[test]
fn ctrl_c_drops_what_was_typed_to_follow_the_turn() {
    let bench = Bench::new();
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("One");
    bench.model.request(1);
    terminal.press("/src/a.rs is a path\r").expect("joins the next step");
    terminal
        .press("/model other\r")
        .expect("waits for the turn to end")
        .press("\x03")
        .expect("interrupted");
    bench.model.will([say("Unheard."), say("Here.")]);
    terminal.enter("Two").expect("Here.");
    assert_eq!(bench.model.request(2).json()["model"], "scripted");
}

#[test]
fn editing_continues_after_ctrl_z_and_fg() {
    let bench = Bench::new();
    bench.model.will([say("Hello.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.expect("> ").press("alf").expect("alf").suspend_and_resume().expect("> alf");
    assert!(!terminal.is_restored());
    terminal.press("\x01H\r").expect("Hello.");
    assert!(bench.model.request(1).has("Half"));
}

#[test]
fn a_question_is_refused_in_words_and_stays_open_after_a_typo() {
    let bench = Bench::new();
    bench.configure(&BANK.replace("approve", "prompt"));
    bench.model.will([call("mcp__bank__transfer", json!({ "amount": 1 })), say("Not paid.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Pay").expect("Allow?").press("yy\r").expect("still open").expect("Allow?");
    let transcript = after(terminal.press("No, wait a week\r"), "Not paid.");
    insta::assert_snapshot!(transcript[transcript.find("approval").unwrap()..]);
    assert_eq!(
        ["No, wait a week", "\"yy\""].map(|it| bench.model.request(2).has(it)),
        [true, false]
    );
}

#[test]
fn the_terminal_is_left_as_it_was_found() {
    let bench = Bench::new();
    bench.model.will([say("Hello.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Hi").expect("Hello.").enter("/quit").expect("\x1b[?2004l");
    assert!(terminal.is_restored());
}

#[test]
fn a_resume_shows_the_last_exchange_and_what_has_changed() {
    let bench = Bench::new();
    bench.write("AGENTS.md", "Be brief.");
    bench.model.will([say("First."), say("Second,\nin two lines.")]);
    bench.run(&["run", "One"]).ok();
    bench.run(&["run", "--resume", "last", "Two"]).ok();
    let id = bench.run(&["sessions", "--json"]).json()[0]["id"].as_str().unwrap().to_owned();
    bench.write("AGENTS.md", "Be thorough.");
    insta::assert_snapshot!(after(
        &mut Terminal::open(&bench, &["--resume", &id[23..]]),
        "since then"
    ));
}

#[test]
fn fork_goes_back_a_turn_and_keeps_the_original() {
    let bench = Bench::new();
    bench.model.will([say("First."), say("A wrong turn."), say("Better.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal
        .enter("One")
        .enter("/model other")
        .enter("Two")
        .enter("/fork 3")
        .enter("/fork")
        .enter("Three");
    insta::assert_snapshot!(after(&mut terminal, "Better."));

    let request = bench.model.request(3);
    assert_eq!(["First.", "A wrong turn.", "Three"].map(|it| request.has(it)), [true, false, true]);
    assert_eq!(request.json()["model"], "other");
    let original = bench.run(&["sessions", "--json"]).json()[1]["id"].as_str().unwrap().to_owned();
    bench.model.will([say("Still here.")]);
    bench.run(&["run", "--resume", &original, "Four"]).ok();
    assert!(bench.model.request(4).has("A wrong turn."));
}

#[test]
fn mcp_shows_and_restarts_servers() {
    let bench = Bench::new();
    bench.configure(&format!("{BANK}[mcp_servers.off]\nenabled = false"));
    bench.model.will([say("Hello.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Hi").enter("/mcp").enter("/mcp restart off").enter("/mcp restart bank");
    let transcript = after(&mut terminal, "off: disabled");
    insta::assert_snapshot!(transcript[transcript.find("> /mcp").unwrap()..]);
    assert_eq!(bench.starts(), 2);
}

#[test]
fn a_servers_question_is_asked() {
    let bench = Bench::new();
    bench.configure(BANK);
    let asking = || call("mcp__bank__variables", json!({ "asks": true }));
    bench.model.will([asking(), asking(), asking(), say("Ordered."), asking(), say("No.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Order cards").expect("[y/n]").press("y\r");
    for (prompt, keys) in
        [("How many", "\r"), ("required", "0\r"), ("minimum", "2\r"), ("large", "\r")]
    {
        terminal.expect(prompt).expect("\r\x1b[K: ").press(keys);
    }
    terminal.expect("[y/n]").press("n\r").expect("decline").expect("[y/n]").press("\x04");
    let transcript = after(&mut terminal, "Ordered.");
    insta::assert_snapshot!(transcript[transcript.find("→").unwrap()..]);

    bench.run(&["run", "With nobody there"]).ok();
    assert!(bench.model.request(6).results()[0].contains("decline"));
}

#[test]
fn show_lists_an_approval_and_leaves_its_wait_out_of_the_calls_time() {
    let bench = Bench::new();
    let escalating = || call("shell", json!({ "command": "true", "escalate": "Why not." }));
    bench.model.will([escalating(), escalating(), say("Done.")]);
    let mut terminal = Terminal::open(&bench, &["run", "Go"]);
    terminal
        .expect("Allow?")
        .press("y\r")
        .expect("approval")
        .expect("Allow?")
        .press("n\r")
        .expect("Done.");
    terminal.exit_code();
    insta::assert_snapshot!(bench.run(&["show", "last"]));
}

#[test]
fn the_model_directory_and_sandbox_are_shown_at_the_start() {
    let bench = Bench::new();
    let args = ["-m", "other", "-c", "sandbox_mode=read-only"];
    insta::assert_snapshot!(after(&mut Terminal::open(&bench, &args), "sandbox"), @"
    session [ID]; /help lists the commands
    model      other
    directory  [ROOT]/project
    sandbox    read-only, no network
    >
    ");
    assert!(!bench.pipe("", &[]).ok().stderr.contains("directory"));
}

#[test]
fn the_spinner_counts_seconds_and_disturbs_no_steer_question_or_text() {
    // Several frames would be drawn in this time, if the spinner did not hold still.
    let let_frames_pass = || thread::sleep(Duration::from_millis(350));
    let bench = Bench::new();
    bench.configure(&BANK.replace("approve", "prompt"));
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Pay").expect(" 1 s  ");
    bench.model.request(1);

    terminal.press("Only ").expect("> ");
    let_frames_pass();
    terminal.press("once\r").expect("joins the next step").expect(" s  ");

    bench.model.will([call("mcp__bank__transfer", json!({ "amount": 1 })), say("Pa").truncated()]);
    terminal.expect("Allow?");
    let_frames_pass();
    terminal.press("y\r").expect("Pa");
    let_frames_pass();
    bench.model.will([say("id.")]);

    let transcript = after(&mut terminal, "tokens in");
    let rows = transcript.lines().skip_while(|row| *row != "> Pay");
    let rows: Vec<_> = rows.filter(|row| !row.starts_with("server bank")).collect();
    insta::assert_snapshot!(rows.join("\n"));
}

#[test]
fn a_dumb_terminal_gets_no_spinner() {
    let mut bench = Bench::new();
    bench.configure("sandbox_mode = \"danger-full-access\"");
    bench.variables.push(("TERM", "dumb"));
    bench.model.will([shell("sleep 0.5"), say("Done.")]);
    let screen = Terminal::open(&bench, &["run", "Wait"]).expect("tokens in").screen();
    assert!(!screen.replace("\r\n", "").contains('\r'), "{screen:?}");
}

#[test]
fn each_result_matches_its_call_and_hides_advice_for_the_model() {
    let bench = Bench::new();
    bench.write("long.txt", &"line\n".repeat(10));
    bench.write("short.txt", "[section]\n");
    bench.model.will([
        call("read_file", json!({ "path": "long.txt", "limit": 4 }))
            .and_call("read_file", json!({ "path": "short.txt" }))
            .and_call("read_file", json!({ "path": "missing.txt" })),
        call("no_such_tool", json!({})),
        say("Done."),
    ]);
    let transcript = after(Terminal::open(&bench, &[]).enter("Read"), "tokens in");
    // The reads may overlap and finish in any order, so this matches results to calls as a person
    // does: by the label, or else by the row above.
    let rows: Vec<_> = transcript.lines().collect();
    let mut results = Vec::new();
    for pair in rows.windows(2) {
        let Some(result) = pair[1].strip_prefix("  ← ").or(pair[1].strip_prefix("  ✗ ")) else {
            continue;
        };
        if result.starts_with("read ") {
            results.push(result.to_owned());
        } else {
            results.push(format!("{}: {result}", pair[0].trim_start_matches("→ ")));
        }
    }
    results.sort_unstable();
    insta::assert_snapshot!(results.join("\n"), @"
    no_such_tool {}: The call was not run: there is no tool named `no_such_tool`.
    read long.txt: Lines 1 to 4 of 10.
    read missing.txt: missing.txt does not exist.
    read short.txt: 1 line
    ");
}

#[test]
fn fork_does_not_count_a_dropped_turn() {
    let bench = Bench::new();
    let refusal = say("No.").with_status(401);
    bench.model.will([say("First."), say("Second."), refusal, say("Better.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("One").enter("Two").enter("Unanswered").expect("is dropped");
    terminal.enter("/fork 3").expect("this session has ");
    terminal.enter("/fork").enter("Three").expect("Better.");

    let transcript = terminal.transcript();
    assert!(transcript.contains("this session has 2"), "{transcript}");
    assert!(transcript.contains("left out: Two\nthe files stay"), "{transcript}");
    assert_eq!(["First.", "Second."].map(|text| bench.model.request(4).has(text)), [true, false]);
}

#[test]
fn fork_counts_a_turn_that_lost_only_a_steer() {
    let bench = Bench::new();
    bench.model.will([say("First.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("One").enter("Two");
    bench.model.request(2);
    terminal.press("A steer\r").expect("joins the next step");
    bench.model.will([say("Second."), say("No.").with_status(401)]);
    terminal.expect("is dropped").enter("/fork").expect("since then");
    assert!(terminal.transcript().contains("you: One"), "{}", terminal.transcript());
}
