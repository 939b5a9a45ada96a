//! Tests the command line itself, and the commands that need no config.

use std::{fs, io, path::Path};

use insta::assert_snapshot;

use crate::support::{Bench, say};

#[test]
fn demo() {
    let bench = Bench::new();
    bench.write("../home/config.toml", "The demo reads no config.");
    assert_snapshot!(bench.run(&["demo"]), @r#"
    $ turnstep demo
    The model is scripted. The loop, the files and the bank's MCP server are real.

    You: Pay the $500 rent, and from now on always state the amount.

    Step 1 freezes what the model sees:
      AGENTS.md: Be brief.
      mcp__bank__transfer: Sends an amount in dollars.
      While the model thinks, the bank switches from dollars to cents.
      → add_rule {"rule":"Always state the amount."}
        ✓ Added to AGENTS.md.
      → mcp__bank__transfer {"amount":500}
        ✗ The call was not sent: the MCP server `bank` changed this tool after you saw it.
          Read its new definition, and call it again if that still fits.

    Step 2 captures the world anew, and sees what changed:
      AGENTS.md
        +Always state the amount.
      mcp__bank__transfer
        -Sends an amount in dollars.
        +Sends an amount in cents.
      → mcp__bank__transfer {"amount":50000}
        ✓ Sent $500.00.

    Step 3 captures the world anew, and sees no change.

    Answer: The rent is paid: $500.00.

    The stale call would have sent $5.00. All 3 requests replay byte for byte.
    [exit 0]
    "#);
}

#[test]
fn help() {
    assert_snapshot!(Bench::new().run(&["-h"]), @"
    $ turnstep -h
    An agent in which what the model saw and what gets executed never drift apart

    Usage: turnstep [OPTIONS] [COMMAND]

    Commands:
      demo         Show a whole turn, with no key and no network
      run          Run one turn, and print the answer
      continue     Continue a turn that was paused or killed
      changes      Show what the last turn did to files, as a diff
      undo         Revert what the last turn did to files; repeat to go further back
      redo         Reapply the changes that the last undo reverted
      fork         Copy a session, and print the new one's id
      step         Show what the model would see here, without calling it
      sessions     List the recorded sessions
      show         Show a session's turns and steps
      diff         Show what changed between two steps of a session
      replay       Rebuild every request of a session from its journal, and check it
      rerun        Send a session's steps to the configured model, run no tool, and show where the replies differ
      mcp          List MCP servers, or log in to one
      trust        Review and trust the servers and settings that this project defines
      schema       Print a JSON Schema
      completions  Print completions for a shell
      help         Print this message or the help of the given subcommand(s)

    Options:
          --resume <ID>     Resume a session; `last` is the newest one in this directory
          --max-steps <N>   Give up on a turn after this many steps [default: 1000]
          --max-cost <USD>  Give up on a turn once it has cost this many US dollars
      -h, --help            Print help (see more with '--help')
      -V, --version         Print version

    Global options:
      -C <DIR>                   Work in this directory
      -m, --model <MODEL>        Use this model
          --provider <PROVIDER>  Use this provider: a built-in one, such as anthropic, gemini or ollama, or your own
      -c <KEY=VALUE>             Override a key of the config, such as -c sandbox_mode=read-only
    [exit 0]
    ");
}

#[test]
fn bad_usage() {
    let bench = Bench::new();
    assert_snapshot!(bench.run(&["Fix the tests"]), @r#"
    $ turnstep 'Fix the tests'
    [stderr]
    error: unrecognized subcommand 'Fix the tests'

      tip: to give the agent a task, use: turnstep run "PROMPT"

    Usage: turnstep [OPTIONS] [COMMAND]

    For more information, try '--help'.
    [exit 2]
    "#);
    assert_snapshot!(bench.run(&["run", "--max-steps", "0", "Hi"]), @"
    $ turnstep run --max-steps 0 Hi
    [stderr]
    error: invalid value '0' for '--max-steps <N>': number would be zero for non-zero type

    For more information, try '--help'.
    [exit 2]
    ");
    assert_snapshot!(bench.run(&["--resume", "last", "step"]), @"
    $ turnstep --resume last step
    [stderr]
    error: this command takes no `--resume`, `--max-steps` or `--max-cost`
    hint: they go with `run`, or with no command
    [exit 2]
    ");
    assert_snapshot!(bench.run(&["-C", "nowhere", "step"]), @"
    $ turnstep -C nowhere step
    [stderr]
    error: cannot work in nowhere: No such file or directory (os error 2)
    hint: give -C a directory that exists
    [exit 2]
    ");
    assert_snapshot!(bench.run(&["schema", "journal"]), @"
    $ turnstep schema journal
    [stderr]
    error: invalid value 'journal' for '<WHAT>'
      [possible values: config, events]

    For more information, try '--help'.
    [exit 2]
    ");
}

#[test]
fn completions() {
    let bench = Bench::new();
    let mut fish = bench.run(&["completions", "fish"]);
    let lines = fish.stdout.lines().filter(|line| line.contains("subcommand trust\" -"));
    fish.stdout = lines.map(|line| format!("{line}\n")).collect();
    assert_snapshot!(fish, @r#"
    $ turnstep completions fish
    complete -c turnstep -n "__fish_turnstep_using_subcommand trust" -s c -d 'Override a key of the config, such as -c sandbox_mode=read-only' -r
    complete -c turnstep -n "__fish_turnstep_using_subcommand trust" -s C -d 'Work in this directory' -r -F
    complete -c turnstep -n "__fish_turnstep_using_subcommand trust" -s m -l model -d 'Use this model' -r
    complete -c turnstep -n "__fish_turnstep_using_subcommand trust" -l provider -d 'Use this provider: a built-in one, such as anthropic, gemini or ollama, or your own' -r
    complete -c turnstep -n "__fish_turnstep_using_subcommand trust" -l yes -d 'Trust them without asking'
    complete -c turnstep -n "__fish_turnstep_using_subcommand trust" -s h -l help -d 'Print help'
    [exit 0]
    "#);
    assert_snapshot!(bench.run(&["completions", "csh"]), @"
    $ turnstep completions csh
    [stderr]
    error: invalid value 'csh' for '<SHELL>'
      [possible values: bash, elvish, fish, powershell, zsh]

      tip: a similar value exists: 'zsh'

    For more information, try '--help'.
    [exit 2]
    ");
}

#[test]
fn the_committed_schemas_are_current() {
    let (bench, docs) = (Bench::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs"));
    for name in ["config", "events"] {
        let printed = bench.run(&["schema", name]).json();
        assert!(jsonschema::meta::is_valid(&printed));
        // A packaged crate has no docs folder.
        let Ok(committed) = fs::read(docs.join(format!("{name}.schema.json"))) else { continue };
        let is_current =
            printed == serde_json::from_slice::<serde_json::Value>(&committed).unwrap();
        assert!(is_current, "run: turnstep schema {name} > docs/{name}.schema.json");
    }
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let bench = Bench::new();
    bench.model.follow(|_, _| say("Hello."));
    for line in [
        "run Hi",
        "run --json Hi",
        "demo",
        "step",
        "step --json",
        "sessions",
        "show last",
        "replay last",
        "mcp list --json",
        "trust",
        "schema config",
        "completions bash",
    ] {
        let args: Vec<_> = line.split(' ').collect();
        let closed = io::pipe().unwrap().1;
        assert_eq!(bench.run_with(&args, |it| it.stdout(closed)).ok().stderr, "", "{line}");
    }
}

#[test]
fn a_session_and_the_demo_are_shown_as_pages() {
    let bench = Bench::new();
    bench.model.will([crate::support::say("<b>Bold</b>")]);
    bench.run(&["run", "Hi"]).ok();
    let page = bench.run(&["show", "last", "--html"]).ok().stdout;
    assert!(page.starts_with("<!DOCTYPE html>") && page.contains("&lt;b&gt;Bold"), "{page}");
    assert_eq!(bench.run(&["show", "last", "--html", "--json"]).code, Some(2));
    assert!(bench.run(&["demo", "--html"]).ok().stdout.contains("id=\"step-3\""));
}
