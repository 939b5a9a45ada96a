//! Tests what the CLI reports about tokens, cost and the cache, and `--max-cost`.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::*;

const PRICE: &str = "model_prices.scripted = { input = 1_000, output = 2_000 }";

#[test]
fn a_turn_stops_at_its_cost_and_continues_when_resumed() {
    let bench = Bench::new();
    bench.configure(PRICE);
    bench.write("notes.txt", "Notes.");
    let read = || call("read_file", json!({ "path": "notes.txt" }));
    bench.model.will([read(), read(), say("Done.")]);
    let first = bench.run(&["--max-cost", "$0.03", "run", "Read"]);
    let second = bench.run(&["run", "--resume", "last", "--max-cost", "0.01", "Go on"]);
    assert_snapshot!(format!("{first}{second}{}", bench.run(&["show", "last"])), @r#"
    $ turnstep --max-cost $0.03 run Read
    [stderr]
    error: the turn reached its budget of $0.03 without an answer
    hint: continue with `--resume last`, or raise `--max-cost`
    [exit 1]
    $ turnstep run --resume last --max-cost 0.01 'Go on'
    Done.
    [exit 0]
    $ turnstep show last
    session [ID]: 30 tokens in (0% cached), 15 out, $0.06

    turn 1: scripted, [TIME], 20 tokens in (0% cached), 10 out, $0.04, N ms
      step 1: 10 tokens in (0% cached), 5 out, $0.02, N ms
        world  added environment local, added permissions, added note date
        user   Read
        call   read_file {"path":"notes.txt"}
        result Notes. (N ms)
      step 2: 10 tokens in (0% cached), 5 out, $0.02, N ms
        call   read_file {"path":"notes.txt"}
        result Notes. (N ms)
      ended: the turn reached its budget of $0.03 without an answer

    turn 2: scripted, [TIME], 10 tokens in (0% cached), 5 out, $0.02, N ms
      step 3: 10 tokens in (0% cached), 5 out, $0.02, N ms
        user   Go on
        model  Done.
    [exit 0]
    "#);
}

#[test]
fn a_limit_needs_a_price_that_the_user_has_given_or_that_is_listed() {
    let bench = Bench::new();
    bench.write(".turnstep/config.toml", "model_prices.scripted = { input = 0, output = 0 }");
    let runs = [
        bench.run(&["run", "--max-cost", "1", "Go"]),
        bench.run(&["run", "--max-cost", "-1", "Go"]),
        bench.run(&["run", "-c", "model_prices.m={input=-1,output=1}", "Go"]),
        bench.run(&["run", "-c", "model_prices.gpt-6.1={input=1,output=1}", "Go"]),
    ];
    assert_snapshot!(runs.map(|it| it.to_string()).concat(), @r#"
    $ turnstep run --max-cost 1 Go
    [stderr]
    error: the cost cannot be limited, since no price is known for the model `scripted`
    hint: it is not listed, runs locally, or `extra_body` changes its rates; leave out `--max-cost`, name a listed model in `model_family`, or add its dollars per million tokens to the config:
      model_prices."scripted" = { input = …, cached_input = …, output = … }
    [exit 2]
    $ turnstep run --max-cost -1 Go
    [stderr]
    error: invalid value '-1' for '--max-cost <USD>': expected an amount above 0, such as 0.50

    For more information, try '--help'.
    [exit 2]
    $ turnstep run -c model_prices.m={input=-1,output=1} Go
    [stderr]
    error: -c: `model_prices.m.input`: expected a number of dollars from 0 to 1,000,000
    hint: `turnstep schema config` describes every key
    [exit 2]
    $ turnstep run -c model_prices.gpt-6.1={input=1,output=1} Go
    [stderr]
    error: -c: `model_prices.gpt-6`: it needs an `input`; if the model's name has a dot, quote it
    hint: `turnstep schema config` describes every key
    [exit 2]
    "#);
    assert_eq!((bench.model.count(), bench.journals().len()), (0, 0));

    bench.model.will([say("Yes.")]);
    let listed = bench.run(&["run", "--json", "--max-cost", "1", "-m", "gpt-6.1-sol", "Go"]);
    assert!(listed.to_string().contains(r#""output_tokens":5,"cost_usd":0.00007}"#), "{listed}");
}

#[test]
fn the_config_says_how_a_change_to_the_tools_is_sent() {
    for (flags, appends) in [
        (["-m", "gpt-6.1-sol"], true),
        (["-m", "m"], false),
        (["-c", "model_tool_changes=append"], true),
        (["-mgpt-6.1-sol", "-cmodel_tool_changes=rewrite"], false),
    ] {
        let bench = Bench::new();
        bench.model.will([say("Yes.")]);
        bench.run(&["run", flags[0], flags[1], "Go"]);
        assert_eq!(bench.model.request(1).has("additional_tools"), appends, "{flags:?}");
    }
}
