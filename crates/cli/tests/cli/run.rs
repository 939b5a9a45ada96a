//! Tests `turnstep run`: its input, its output, its signals and its errors.

use std::io::Read;

use insta::{allow_duplicates, assert_snapshot};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{BANK, Bench, KEY, Process, Transcript, WIRES, call, say};

#[test]
fn a_pipe_gets_the_answer_alone() {
    for wire in WIRES {
        let bench = Bench::on(wire);
        bench.configure(BANK);
        let paying = say("On it.").and_call("mcp__bank__transfer", json!({ "amount": 5 }));
        bench.model.will([paying, say("Paid.")]);
        allow_duplicates! { assert_snapshot!(bench.run(&["run", "Pay the rent"]), @"
        $ turnstep run 'Pay the rent'
        Paid.
        [exit 0]
        "); }
        assert_eq!(bench.model.request(2).results(), ["Sent."]);
        assert!(!bench.bank_is_running());
    }
}

#[test]
fn json_is_one_event_a_line_and_fits_its_schema() {
    let bench = Bench::new();
    bench.configure("builtin_tools = [\"read_file\"]\ntheme = \"dark\"");
    bench.write("a.txt", "One line.\n");
    let reading = call("read_file", json!({ "path": "a.txt" }));
    bench.model.will([say("Hm").cut(), reading, say("It has one line.")]);
    let run = bench.run(&["run", "--json", "Read a.txt"]);
    assert_snapshot!(run, @r#"
    $ turnstep run --json 'Read a.txt'
    {"type":"session","id":"[ID]"}
    {"type":"warning","message":"[ROOT]/home/config.toml:5: unknown key `theme` is ignored"}
    {"type":"turn_started","turn":1}
    {"type":"step_started","step":1,"input":["Read a.txt"],"changes":[{"kind":"environment","name":"local","change":"added"},{"kind":"permissions","name":"","change":"added"},{"kind":"note","name":"date","change":"added"}]}
    {"type":"text","text":"Hm"}
    {"type":"withdrawn"}
    {"type":"retrying","reason":"127.0.0.1:PORT ended its stream before the reply was finished","pause_ms":N}
    {"type":"call_arguments","id":"call_2_1","name":"read_file","text":"{\"path\":\"a.txt\"}"}
    {"type":"replied","usage":{"input_tokens":N,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":6,"is_estimate":true}}
    {"type":"call_started","id":"call_2_1","name":"read_file","arguments":"{\"path\":\"a.txt\"}"}
    {"type":"call_finished","id":"call_2_1","name":"read_file","output":"One line.\n","is_error":false}
    {"type":"step_started","step":2,"input":[],"changes":[]}
    {"type":"text","text":"It has one line."}
    {"type":"replied","usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5}}
    {"type":"turn_completed","answer":"It has one line.","usage":{"input_tokens":N,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":11,"is_estimate":true}}
    [stderr]
    warning: [ROOT]/home/config.toml:5: unknown key `theme` is ignored
    [exit 0]
    "#);

    let schema = jsonschema::validator_for(&bench.run(&["schema", "events"]).json()).unwrap();
    for line in run.stdout.lines() {
        assert!(schema.is_valid(&serde_json::from_str(line).unwrap()), "{line}");
    }
    assert!(!schema.is_valid(&json!({ "type": "text" })));
}

#[test]
fn piped_text_holds_no_mentions() {
    let bench = Bench::new();
    bench.write(".agents/skills/ship/SKILL.md", "---\ndescription: Ships.\n---\nShip it now.\n");
    bench.model.follow(|_, _| say("Done."));
    for prompt in ["Review this.", "-", "Use $ship."] {
        bench.pipe("+echo $ship\n", &["run", prompt]).ok();
    }
    let is_loaded = [1, 2, 3].map(|number| bench.model.request(number).has("Ship it now."));
    assert_eq!(is_loaded, [false, false, true]);
}

#[test]
fn a_dash_reads_the_prompt_from_stdin() {
    let bench = Bench::new();
    bench.model.will([say("Hello.")]);
    assert_snapshot!(bench.pipe("\u{feff}Grüße\r\nfrom a file", &["run", "-"]), @"
    $ turnstep run -
    Hello.
    [exit 0]
    ");
    assert!(bench.model.request(1).has(r#""Grüße\nfrom a file""#));
    assert_snapshot!(bench.pipe(" \n", &["run", "-"]), @r#"
    $ turnstep run -
    [stderr]
    error: the prompt is empty
    hint: say what to do: turnstep run "Fix the tests"
    [exit 2]
    "#);
    assert_snapshot!(bench.pipe(vec![b'a'; (16 << 20) + 1], &["run", "-"]), @"
    $ turnstep run -
    [stderr]
    error: the prompt is larger than 16 MiB
    hint: save it to a file, and name that
    [exit 2]
    ");
}

#[test]
fn the_step_limit_ends_the_turn() {
    let bench = Bench::new();
    bench.model.follow(|_, _| call("read_file", json!({ "path": "a.txt" })));
    assert_snapshot!(bench.run(&["run", "--max-steps", "2", "Loop"]), @"
    $ turnstep run --max-steps 2 Loop
    [stderr]
    error: the turn reached its limit of 2 steps without an answer
    hint: continue with `--resume last`, or raise `--max-steps`
    [exit 1]
    ");
    assert_eq!(bench.model.count(), 2);
}

#[test]
fn withdrawn_text_does_not_reach_a_pipe() {
    for wire in WIRES {
        let bench = Bench::on(wire);
        bench.model.will([say("The answer").cut(), say("The answer is 42.")]);
        allow_duplicates! { assert_snapshot!(bench.run(&["run", "Think"]), @"
        $ turnstep run Think
        The answer is 42.
        [stderr]
        warning: 127.0.0.1:PORT ended its stream before the reply was finished; trying again in N s
        [exit 0]
        "); }
    }
}

#[test]
fn a_bad_key_is_not_retried_and_never_shown() {
    for wire in WIRES {
        let bench = Bench::on(wire);
        bench.model.follow(|_, _| say(&format!("Incorrect key: {KEY}")).with_status(401));
        allow_duplicates! { assert_snapshot!(bench.run(&["run", "Hi"]), @"
        $ turnstep run Hi
        [stderr]
        warning: “Hi” got no reply and is dropped; send it again if you still want it
        error: the model gave no answer: 127.0.0.1:PORT answered 401 Unauthorized: Incorrect key: [redacted]
        hint: check the key in the provider's usual variable, or in what its `env_key` or `auth` names
        [exit 1]
        "); }
        assert_eq!(bench.model.count(), 1);
        assert!(bench.model.request(1).headers.values().any(|value| value.ends_with(KEY)));
        let journal = std::fs::read_to_string(&bench.journals()[0]).unwrap();
        assert!(journal.contains("Incorrect key") && !journal.contains(KEY));
    }
}

#[test]
fn retries_end_at_the_configured_number() {
    let bench = Bench::new();
    bench.model.follow(|_, _| say("Overloaded").with_status(503));
    let limit = "model_providers.test.request_max_retries=1";
    assert_snapshot!(bench.run(&["run", "-c", limit, "Hi"]), @"
    $ turnstep run -c model_providers.test.request_max_retries=1 Hi
    [stderr]
    warning: 127.0.0.1:PORT answered 503 Service Unavailable: Overloaded; trying again in N s
    warning: “Hi” got no reply and is dropped; send it again if you still want it
    error: the model gave no answer in 2 attempts: 127.0.0.1:PORT answered 503 Service Unavailable: Overloaded
    hint: ask again later; `--resume last` keeps the history
    [exit 1]
    ");
}

#[test]
fn with_nobody_to_ask_the_refusal_says_how_to_allow_the_call() {
    let bench = Bench::new();
    bench.configure(&BANK.replace("approve", "prompt"));
    bench.model.will([call("mcp__bank__transfer", json!({ "amount": 5 })), say("I may not.")]);
    assert_snapshot!(bench.run(&["run", "Pay"]), @"
    $ turnstep run Pay
    I may not.
    [stderr]
    warning: mcp__bank__transfer: The call was not run: it needs the user's approval, and nobody can be asked. To allow it in later turns, the user can set the approval mode of the MCP server `bank` to `approve` (default_tools_approval_mode).
    [exit 0]
    ");
    assert!(bench.model.request(2).results()[0].contains("default_tools_approval_mode"));
    assert_eq!(bench.read("../ledger"), "");
}

#[test]
fn a_required_server_that_fails_ends_the_turn() {
    let bench = Bench::new();
    bench.write("../bank.sh", "echo 'no database' >&2; exit 7");
    bench.configure(&format!("{BANK}startup_timeout_sec = 2"));
    assert_snapshot!(bench.run(&["run", "Pay"]), @"
    $ turnstep run Pay
    [stderr]
    warning: “Pay” got no reply and is dropped; send it again if you still want it
    error: the required MCP server `bank` is not available: it closed the connection; its process ended (exit status: 7), and its stderr ends with:
    no database
    hint: check it with `turnstep mcp list`; to go on without it, set `required = false` and do not mention it
    [exit 1]
    ");
    assert_eq!(bench.model.count(), 0);
}

/// Sends `signal` while a call hangs, and returns what the run prints from then on.
fn signalled_during_a_call(bench: &Bench, signal: Signal) -> Transcript {
    bench.configure(BANK);
    bench.model.will([call("mcp__bank__hang", json!({})), say("It hung.")]);
    // The test itself may run under `nohup`.
    let args = ["--default-signal=HUP", env!("CARGO_BIN_EXE_turnstep"), "run", "--json", "Wait"];
    let run = Process::start(bench.program("env").args(args));
    run.expect("hanging");
    assert!(bench.bank_is_running());
    run.signal(signal);
    let mut run = run.finish();
    assert!(!bench.bank_is_running());
    run.stdout = run.stdout.split_inclusive('\n').skip(7).collect();
    run
}

#[test]
fn ctrl_c_cancels_the_turn_and_leaves_no_child() {
    let run = signalled_during_a_call(&Bench::new(), Signal::INT);
    assert_eq!((run.code, &*run.stderr), (Some(130), "interrupted\n"));
    assert_snapshot!(run.stdout, @r#"
    {"type":"call_finished","id":"call_1_1","name":"mcp__bank__hang","output":"The turn was cancelled while the call ran, so its outcome is unknown. Check what it did before you repeat it.","is_error":true}
    {"type":"turn_cancelled","usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5}}
    "#);
}

#[test]
fn a_request_to_exit_leaves_the_turn_open_and_no_child() {
    for signal in [Signal::TERM, Signal::HUP] {
        let bench = Bench::new();
        let run = signalled_during_a_call(&bench, signal);
        assert_eq!(run.code, Some(130));
        allow_duplicates! { assert_snapshot!(run.stdout + &run.stderr, @r#"
        {"type":"turn_paused","calls":[],"usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5}}
        the turn was suspended, and can be continued
        hint: `turnstep continue [ID]` finishes it
        "#); }
        assert_eq!(bench.run(&["continue", "last"]).ok().stdout, "It hung.\n");
        assert!(bench.model.request(2).results()[0].contains("Its outcome is unknown"));
    }
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let bench = Bench::new();
    // The server's process is a child of turnstep's.
    bench.write("../bank.sh", &format!("kill -HUP $PPID\n{}", bench.read("../bank.sh")));
    bench.configure(BANK);
    bench.model.will([call("mcp__bank__transfer", json!({ "amount": 5 })), say("Paid.")]);
    assert_eq!(bench.shell(r#"nohup "$0" run Pay"#).ok().stdout, "Paid.\n");
}

#[test]
fn a_safety_stop_ends_the_run_and_says_what_to_do() {
    let bench = Bench::new();
    bench.model.will([say("Stopped for review.").with_code(403, "misalignment_policy_violation")]);
    assert_snapshot!(bench.run(&["run", "Go"]), @"
    $ turnstep run Go
    [stderr]
    warning: “Go” got no reply and is dropped; send it again if you still want it
    error: the provider made a safety stop: 127.0.0.1:PORT answered 403 Forbidden: Stopped for review.
    hint: review what the agent has done with `turnstep show [ID]`; if the next prompt is stopped too, start a new session
    [exit 1]
    ");
    assert_eq!(bench.model.count(), 1);
}

#[test]
fn an_answer_that_the_output_limit_cuts_is_continued_on_every_wire() {
    for wire in WIRES {
        let bench = Bench::on(wire);
        bench.model.will([say("Chapter 1. Chap").truncated(), say("ter 2.")]);
        assert_eq!(bench.run(&["run", "Write"]).ok().stdout, "Chapter 1. Chapter 2.\n", "{wire}");
        assert!(bench.model.request(2).has("Chapter 1. Chap"), "{wire}");
    }
}

#[test]
fn a_conversation_takes_its_lines_from_a_pipe_too() {
    let bench = Bench::new();
    bench.model.will([say("First."), say("Second.")]);
    assert_snapshot!(bench.pipe("One\n\n/help\n/tmp is full\n/nonsense\nNever", &[]), @"
    $ turnstep
    First.
    Second.
    [stderr]
    session [ID]; /help lists the commands
    /step [INPUT]        show what the model would see now
    /diff                show what the last turn did to files
    /undo                revert those changes; repeat to go further back
    /redo                reapply the changes that the last undo reverted
    /fork [N]            go back one turn, or N, in a copy of the session
    /jobs [stop ID]      list the commands that are still running, or stop one
    /mcp [restart NAME]  list the MCP servers, or restart one
    /compact             replace the history with a summary
    /model NAME          use another model from the next turn on
    /quit                exit, as Ctrl-D does
    A line typed during a turn steers it. Ctrl-C cancels the turn and keeps the session.
    error: there is no command /nonsense
    hint: /help lists them
    [exit 2]
    ");
    assert!(bench.model.request(2).has("First."));
}

#[test]
fn the_text_of_a_pipe_or_a_file_joins_the_prompt() {
    let bench = Bench::new();
    bench.model.follow(|_, _| say("Fine."));
    bench.shell("printf '+a line\\r\\n' | \"$0\" run Review.").ok();
    bench.pipe("\u{feff}+a line\n", &["run", "Review."]).ok();
    bench.pipe("\n", &["run", "Review."]).ok();
    let joined = r#""Review.\n\n<stdin>\n+a line\n</stdin>""#;
    assert!(bench.model.request(1).has(joined) && bench.model.request(2).has(joined));
    assert!(bench.model.request(3).has(r#""Review.""#));
    assert_snapshot!(bench.pipe(b"\x89PNG\0", &["run", "Review."]), @r"
    $ turnstep run Review.
    [stderr]
    error: stdin holds binary data, not text
    hint: save it to a file, and name that
    [exit 2]
    ");
}

#[test]
fn waiting_for_a_pipe_is_announced() {
    let bench = Bench::new();
    bench.model.will([say("Fine.")]);
    // The pipe gets its text only after turnstep has said something.
    let script = "mkfifo said; { read -r line <said; echo \"$line\"; } | \"$0\" run Go. 2>said";
    bench.shell(script).ok();
    assert!(bench.model.request(1).has("waiting for stdin to end; to send none, add"));
}

#[test]
fn a_reader_that_has_stopped_does_not_hold_up_ctrl_c() {
    for args in [&["run", "Go"][..], &["run", "--json", "Go"]] {
        let (bench, (mut pager, output)) = (Bench::new(), std::io::pipe().unwrap());
        bench.model.will([say(&"word ".repeat(200_000))]);
        let running =
            Process::start(bench.command(args).stderr(output.try_clone().unwrap()).stdout(output));
        // This text is written at once, and is far larger than the pipe's buffer.
        pager.read_exact(&mut [0; 8_000]).unwrap();
        running.signal(Signal::INT);
        assert_eq!(running.finish().code, Some(130));
    }
}

#[test]
fn a_repair_and_an_unusable_reply_are_reported() {
    for wire in WIRES {
        let bench = Bench::on(wire);
        bench.write("page.txt", "FLAGGED");
        let refusal = say("It breaks the content policy.").with_status(400);
        bench.model.will([
            say(""),
            call("read_file", json!({ "path": "page.txt" })),
            refusal,
            say("Done."),
        ]);
        let (run, show) = (bench.run(&["run", "Read"]), bench.run(&["show", "last"]));
        allow_duplicates! { assert_snapshot!(format!("{run}{show}"), @r#"
        $ turnstep run Read
        Done.
        [stderr]
        warning: the reply has no words and no call; the model is told, and asked again
        warning: set aside the result of `read_file {"path":"page.txt"}`, and told the model so: 127.0.0.1:PORT answered 400 Bad Request: It breaks the content policy.
        [exit 0]
        $ turnstep show last
        session [ID]: 30 tokens in (0% cached), 15 out

        turn 1: scripted, [TIME], 30 tokens in (0% cached), 15 out, N ms
          step 1: 10 tokens in (0% cached), 5 out, unfinished
            world  added environment local, added permissions, added note date
            user   Read
            failed the reply has no words and no call
          step 2: 10 tokens in (0% cached), 5 out, N ms
            call   read_file {"path":"page.txt"}
            result FLAGGED (N ms)
          step 3: 0 tokens in (0% cached), 0 out, unfinished
            failed 127.0.0.1:PORT answered 400 Bad Request: It breaks the content policy.
          step 4: 10 tokens in (0% cached), 5 out, N ms
            repair without the result of `read_file {"path":"page.txt"}`
            model  Done.
        [exit 0]
        "#); }
        bench.model.request(4).assert_well_formed();
        assert!(!bench.model.request(4).has("FLAGGED"));
    }
}
