//! Tests steering, questions and control characters in a real pseudo-terminal.

use serde_json::json;

use crate::support::{BANK, Bench, Reply, Terminal, call, say};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";

fn pay(amount: u32) -> Reply {
    call("mcp__bank__transfer", json!({ "amount": amount }))
}

#[test]
fn a_line_typed_during_a_turn_steers_it() {
    let bench = Bench::new();
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Write a poem");
    bench.model.request(1);
    terminal.press("/model other\r").expect("waits for the turn to end");
    terminal.press("In French\r").expect("joins the next step");
    terminal.press("And short\r").expect("joins the next step");
    bench.model.will([say("Roses."), say("Des roses."), say("Encore.")]);
    terminal.expect("Des roses.").expect("the next turn uses other");
    terminal.enter("Again").expect("Encore.").expect("> ").press(CTRL_D);
    assert_eq!(terminal.exit_code(), Some(0));

    let steered = bench.model.request(2);
    assert!(
        steered.has("In French") && steered.body.find("In French") < steered.body.find("And short")
    );
    let models = [2, 3].map(|number| bench.model.request(number).json()["model"].clone());
    assert_eq!(models, ["scripted", "other"]);
    assert_eq!(bench.run(&["show", "last", "--json"]).json()["turns"].as_array().unwrap().len(), 2);
}

#[test]
fn a_call_is_allowed_once_or_for_the_turn_or_refused() {
    let bench = Bench::new();
    bench.configure(&BANK.replace("approve", "prompt"));
    bench.model.will([pay(1), pay(2), pay(3), pay(4), say("Paid."), pay(5), say("Not paid.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Pay");
    terminal.expect(r#"| {"amount":1}"#).expect("Allow?").press("\r").expect("Allow?").press("y\r");
    terminal.expect(r#"| {"amount":2}"#).expect("Allow?").press("n\r");
    terminal.expect(r#"| {"amount":3}"#).expect("Allow?").press("a\r").expect("Paid.");
    terminal.enter("More").expect(r#"| {"amount":5}"#).expect("Allow?").press(CTRL_D);
    terminal.expect("Not paid.");
    assert_eq!(bench.read("../ledger"), "1\n3\n4\n");
    assert!(bench.model.request(3).results()[1].contains("the user refused it"));
    assert!(bench.model.request(4).news().contains("mcp__bank__transfer"));
}

#[test]
fn run_asks_with_the_exact_command() {
    let bench = Bench::new();
    let arguments =
        json!({ "command": "echo one > ../outside\necho two", "escalate": "To write." });
    bench.model.will([call("shell", arguments), say("Written.")]);
    let mut terminal = Terminal::open(&bench, &["run", "Write"]);
    terminal
        .expect("| echo one > ../outside")
        .expect("| echo two")
        .expect("outside the sandbox")
        .expect("Allow?");
    assert_eq!(bench.read("../outside"), "");
    terminal.press("y\r").expect("Written.");
    assert_eq!((terminal.exit_code(), bench.read("../outside").as_str()), (Some(0), "one\n"));
}

#[test]
fn ctrl_c_cancels_the_turn_and_keeps_the_session() {
    let bench = Bench::new();
    bench.configure(&BANK.replace("approve", "prompt"));
    let hang = call("mcp__bank__hang", json!({}));
    bench.model.will([say("Half a rep").stalled(), hang, pay(1), say("Here.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("In a reply").expect("Half a rep").press(CTRL_C);
    terminal.expect("interrupted");
    terminal.enter("In a call").expect("Allow?").press("y\r").expect("hanging").press(CTRL_C);
    terminal.enter("In a question").expect("Allow?").press(CTRL_C).expect("interrupted");
    terminal.expect("> ").press("At the prompt").press(CTRL_C).expect("\n");
    terminal.enter("Still there?").expect("Here.").enter("/quit");
    assert_eq!(terminal.exit_code(), Some(0));

    let request = bench.model.request(4);
    request.assert_well_formed();
    let inputs = ["In a reply", "Half a rep", "In a call", "At the prompt"];
    assert_eq!(inputs.map(|it| request.has(it)), [true, true, true, false]);
    assert_eq!((bench.starts(), bench.read("../ledger").as_str()), (1, ""));
}

#[test]
fn step_and_compact() {
    let bench = Bench::new();
    bench.model.will([
        say("A long story."),
        say(" "),
        say(" "),
        say(" "),
        say(" "),
        say("A summary."),
        say("Yes."),
    ]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("The task").expect("A long story.");
    bench.write("AGENTS.md", "Indent with dots.");
    terminal.enter("/step").expect("Indent with dots.").expect("Tools, about");
    terminal.enter("/model").expect("no model is named");
    terminal.enter("/compact").expect("could not be compacted").expect("keeps the history");
    terminal.enter("/compact").expect("the history is now a summary");
    terminal.enter("Sure?").expect("Yes.");
    let request = bench.model.request(7);
    assert!(["The task", "A summary.", "with dots"].iter().all(|text| request.has(text)));
    assert!(!request.has("A long story."));
    let diff = bench.run(&["diff", "last", "1", "2"]).to_string();
    assert!(diff.contains("step 2 asked for a summary"), "{diff}");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    const HOSTILE: &str = "a\x1b]0;title\x07 b\u{9b}2J c\u{202e} d\x08";
    let bench = Bench::new();
    bench.write("notes.txt", HOSTILE);
    bench.write("AGENTS.md", HOSTILE);
    let escalating =
        json!({ "command": format!("cat notes.txt # {HOSTILE}"), "escalate": HOSTILE });
    let calls = say(HOSTILE).and_call("shell", escalating).and_call(HOSTILE, json!({}));
    bench.model.will([calls, say(HOSTILE).with_status(401), say(HOSTILE)]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Go").expect("Allow?").press("y\r").expect("hint");
    terminal.enter("/step").expect("Tools, about");
    let mut screens = vec![terminal.screen()];
    terminal.enter("/quit");
    terminal.exit_code();

    for (args, last_words) in [
        (&["show", "last"][..], "ended"),
        (&["show", "last", "--request", "2"], "notes.txt"),
        (&["run", "--json", "Go"], "turn_completed"),
    ] {
        screens.push(Terminal::open(&bench, args).expect(last_words).expect("\n").screen());
    }
    for screen in screens {
        assert!(screen.contains("0;title"), "{screen:?}");
        assert!(
            !screen.contains("\x1b]") && !screen.contains(['\x07', '\u{9b}', '\x08', '\u{202e}']),
            "{screen:?}"
        );
    }
}

#[test]
fn progress_has_colour_unless_no_color_is_set() {
    let mut bench = Bench::new();
    bench.configure(BANK);
    let screen = |bench: &Bench| {
        bench.model.will([call("mcp__bank__reprice", json!({})), say("Switched.")]);
        let mut terminal = Terminal::open(bench, &["run", "Switch"]);
        terminal.expect("server bank: ready").expect("→ mcp__bank__reprice {}").expect("← Done.");
        terminal.expect("step 2: changed tool mcp__bank__transfer").expect("Switched.");
        let screen = terminal.expect("20 tokens in").screen();
        // The text before this was printed by the test harness.
        screen[screen.find("server bank").unwrap()..].to_owned()
    };
    assert!(screen(&bench).contains('\x1b'));
    bench.variables.push(("NO_COLOR", "1"));
    assert!(!screen(&bench).contains('\x1b'));
}

#[test]
fn trust_asks_and_stores_what_it_showed() {
    let bench = Bench::new();
    bench.write(".turnstep/config.toml", "sandbox_mode = \"danger-full-access\"");
    let is_trusted = || bench.run(&["step"]).ok().stderr.is_empty();
    let answer = |keys, meanwhile: &dyn Fn()| {
        let mut terminal = Terminal::open(&bench, &["trust"]);
        terminal.expect("[y/N]");
        meanwhile();
        terminal.press(keys);
        terminal.exit_code()
    };
    assert_eq!((answer("\r", &|| ()), is_trusted()), (Some(1), false));
    let swap = || bench.write(".turnstep/config.toml", "sandbox_mode = \"workspace-write\"");
    assert_eq!((answer("y\r", &swap), is_trusted()), (Some(0), false));
    assert_eq!((answer("y\r", &|| ()), is_trusted()), (Some(0), true));
}

#[test]
fn a_continued_turn_shows_the_start_of_its_answer_too() {
    let bench = Bench::new();
    bench.model.will([
        say("First ha").truncated(),
        say("lf, sec").stalled(),
        say("lf, second half."),
    ]);
    let run = bench.start(&["run", "--json", "Write"]);
    run.expect("lf, sec");
    drop(run);
    let mut terminal = Terminal::open(&bench, &["continue", "last"]);
    terminal.expect("First half, second half.");
    assert_eq!(terminal.exit_code(), Some(0));
}
