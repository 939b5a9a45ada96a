//! Tests `code_mode`, and how a script is shown and approved.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::*;

fn paying_twelve_times() -> Bench {
    let bench = Bench::new();
    bench.configure(&format!("code_mode = \"on\"\n{}", BANK.replace("approve", "prompt")));
    let code = "for (let amount = 1; amount <= 12; amount++)\n  await tools.mcp__bank__transfer({amount});\ntext('12 paid')";
    bench.model.will([call("exec", json!({ "code": code })), say("All paid.")]);
    bench
}

#[test]
fn auto_offers_scripts_to_the_models_that_are_good_at_them() {
    let bench = Bench::new();
    let offers = |model: &str, mode: &str| {
        let step = bench.run(&["step", "--json", "-m", model, "-c", &format!("code_mode={mode}")]);
        step.ok().json()["tools"].as_array().unwrap().iter().any(|tool| tool["name"] == "exec")
    };
    for model in ["gpt-6.1-sol", "gpt-5.6", "claude-opus-5-5", "anthropic/claude-sonnet-4.5"] {
        assert!(offers(model, "auto") && !offers(model, "off"), "{model}");
    }
    for model in ["gpt-5.5", "gpt-6-nano", "gpt-oss-120b", "claude-haiku-4-5", "qwen3"] {
        assert!(!offers(model, "auto") && offers(model, "on"), "{model}");
    }
}

#[test]
fn a_paused_script_is_approved_to_its_end_and_shown_with_its_calls() {
    let bench = paying_twelve_times();
    let commands: [&[&str]; 5] = [
        &["run", "--pause", "Pay"],
        &["continue", "last", "--pause", "--approve", "call_1_1/1"],
        &["show", "last"],
        &["continue", "last", "--approve-for-script", "call_1_1/2"],
        &["show", "last"],
    ];
    assert_snapshot!(commands.map(|args| bench.run(args).to_string()).concat());
    let shown = bench.run(&["show", "last", "--json"]).json();
    assert_eq!(shown["turns"][0]["steps"][0]["calls"][0]["script_calls"][11]["id"], "call_1_1/12");
    bench.run(&["replay", "last"]).ok();
}

#[test]
fn refusing_a_call_with_a_sentence_stops_its_script() {
    let bench = Bench::new();
    bench.configure(&format!("code_mode = \"on\"\n{}", BANK.replace("approve", "prompt")));
    let code =
        "await Promise.allSettled([1, 2].map(amount => tools.mcp__bank__transfer({amount})))";
    bench.model.will([call("exec", json!({ "code": code })), say("Stopped.")]);
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Pay").expect("Allow?").press("no, pay nobody\r").expect("Stopped.");
    let request = bench.model.request(2);
    assert!(request.has("pay nobody") && request.has("the user has sent a message"));
}

#[test]
fn a_terminal_shows_the_script_and_one_answer_covers_the_rest_of_it() {
    let bench = paying_twelve_times();
    let mut terminal = Terminal::open(&bench, &[]);
    terminal.enter("Pay");
    terminal.expect("|   await tools.mcp__bank__transfer({amount});").expect(r#"| {"amount":1}"#);
    terminal
        .expect("[r] allow every call of mcp__bank__transfer for the rest of the script")
        .expect("Allow?")
        .press("r\r");
    terminal.expect("… 12 calls;").expect("script: 12 paid").expect("All paid.");
}
