//! Tests `turnstep rerun`.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::*;

const PRICES: &str = "model_prices.scripted = { input = 1_000, output = 2_000 }
model_prices.small = { input = 100, output = 200 }";

/// Records three Steps, of which the first writes a file.
fn recorded() -> Bench {
    let bench = Bench::new();
    bench.configure(PRICES);
    let add = json!({ "input": "*** Begin Patch\n*** Add File: a.txt\n+A\n*** End Patch" });
    let read = call("read_file", json!({ "path": "a.txt" }));
    bench.model.will([call("apply_patch", add), read, say("Written.")]);
    bench.run(&["run", "Write a.txt"]).ok();
    bench
}

#[test]
fn it_shows_where_the_replies_differ_and_what_they_cost_and_runs_nothing() {
    let bench = recorded();
    let journal = std::fs::read(&bench.journals()[0]).unwrap();
    let read = call("read_file", json!({ "path": "a.txt" }));
    bench.model.will([call("shell", json!({ "command": "rm a.txt" })), read, say("Done.")]);
    bench.write("prompt.txt", "\u{feff}Be brief.\r\nBe kind.\r\n");
    let run = bench.run(&["rerun", "last", "--model", "small", "--system-prompt", "prompt.txt"]);
    assert_snapshot!(run, @r#"
    $ turnstep rerun last --model small --system-prompt prompt.txt
    [1/3] step 1: other tools
      > Write a.txt
      - apply_patch {"input":"*** Begin Patch\n*** Add File: a.txt\n+A\n*** End Patch"}
      + shell {"command":"rm a.txt"}
    [2/3] step 2: same
    [3/3] step 3: other text
      - Written.
      + Done.
    2 of 3 replies differ
    recorded: 30 tokens in (0% cached), 15 out, $0.06
    rerun:    30 tokens in (0% cached), 15 out, $0.006
    [stderr]
    sending 3 steps to small
    [exit 0]
    "#);

    let request = bench.model.request(6).json();
    assert_eq!(
        (&request["model"], &request["instructions"]),
        (&json!("small"), &json!("Be brief.\nBe kind."))
    );
    assert_eq!(request["input"], bench.model.request(3).json()["input"]);
    assert_eq!(
        (bench.read("a.txt"), std::fs::read(&bench.journals()[0]).unwrap()),
        ("A\n".into(), journal)
    );
}

#[test]
fn it_stops_at_its_cost_and_reports_what_it_has() {
    let bench = recorded();
    bench.model.will([say("No.")]);
    assert_snapshot!(bench.run(&["rerun", "last", "--json", "--max-cost", "0.01"]), @r#"
    $ turnstep rerun last --json --max-cost 0.01
    {"type":"step","step":1,"difference":"tools","input":["Write a.txt"],"recorded":{"text":"","calls":[{"id":"call_1_1","name":"apply_patch","arguments":"{\"input\":\"*** Begin Patch\\n*** Add File: a.txt\\n+A\\n*** End Patch\"}"}],"usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5,"cost_usd":0.02}},"rerun":{"text":"No.","calls":[],"usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5,"cost_usd":0.02}}}
    {"type":"totals","steps":1,"unsent":2,"differing":1,"recorded_usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5,"cost_usd":0.02},"usage":{"input_tokens":10,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5,"cost_usd":0.02}}
    [stderr]
    sending 3 steps to scripted
    error: the rerun reached its budget of $0.01
    hint: raise `--max-cost` to send every step
    [exit 1]
    "#);
    assert_eq!(bench.model.request(4).body, bench.model.request(1).body);

    let unpriced = bench.run(&["--max-cost", "1", "rerun", "last", "--model", "unknown"]);
    assert!(unpriced.stderr.contains("no price is known"), "{unpriced}");
    assert_eq!(bench.model.count(), 4);
}
