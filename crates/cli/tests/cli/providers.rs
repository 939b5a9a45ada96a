//! Tests the config of providers: profiles, families, clouds and keys from a command.

use serde_json::json;

use crate::support::*;

/// Makes the provider get its key from `token.sh`. `more` holds further keys of the `auth` table.
fn configure_token_command(bench: &Bench, more: &str) {
    let auth = format!(r#"auth = {{ command = "sh", args = ["token.sh"]{more} }}"#);
    let config = bench.read("../home/config.toml").replace(r#"env_key = "MODEL_PASS""#, &auth);
    bench.write("../home/config.toml", &config);
}

#[test]
fn a_family_and_the_users_rows_shape_the_request() {
    let bench = Bench::on("chat");
    let rows = "[[model_profiles]]\nmodel = \"gpt-*\"\nthinking = { verbosity = \"low\" }";
    bench.configure(&format!("model_family = \"gpt-5.2\"\nmodel_max_output_tokens = 77\n{rows}"));
    bench.model.will([say("Hi.")]);
    let events = bench.run(&["run", "--json", "--max-cost", "1", "Hi"]).ok().stdout;
    assert!(events.contains("cost_usd"), "{events}");
    let body = bench.model.request(1).json();
    assert_eq!(
        [&body["model"], &body["verbosity"], &body["max_completion_tokens"]],
        [&json!("scripted"), &json!("low"), &json!(77)]
    );
}

#[test]
fn a_broken_row_a_wrong_family_and_a_cloud_without_an_address_are_named() {
    let bench = Bench::new();
    let mut transcript = String::new();
    for config in [
        "[[model_profiles]]\n\n[[model_profiles]]\nmodel = \"acme-*\"\ncontext_window = \"large\"",
        "model_family = \"gtp-6\"",
    ] {
        bench.configure(config);
        transcript += &format!("{}\n", bench.run(&["run", "Hi"]));
    }
    bench.configure("");
    for provider in ["azure", "bedrock", "vertex"] {
        transcript += &format!("{}\n", bench.run(&["run", "--provider", provider, "Hi"]));
    }
    insta::assert_snapshot!(transcript);
}

#[test]
fn a_key_from_a_command_is_reused_until_the_provider_rejects_it() {
    let bench = Bench::on("chat");
    configure_token_command(&bench, "");
    bench.write(
        "token.sh",
        "echo run >> ../runs; echo \"token-number-$(wc -l < ../runs | tr -d ' ')\"",
    );
    let read = || call("read_file", json!({ "path": "token.sh" }));
    bench.model.will([read(), say("Expired.").with_status(401), say("Hi.")]);
    bench.run(&["run", "Hi"]).ok();
    let keys: Vec<_> =
        bench.model.requests().iter().map(|it| it.headers["authorization"].clone()).collect();
    assert_eq!(keys, ["Bearer token-number-1", "Bearer token-number-1", "Bearer token-number-2"]);
}

#[test]
fn a_key_command_is_not_run_once_its_code_in_the_workspace_has_changed() {
    let bench = Bench::on("chat");
    configure_token_command(&bench, ", refresh_interval_ms = 0");
    bench.write("token.sh", "echo first-long-token");
    let edit = json!({ "path": "token.sh", "old": "echo", "new": "touch ../escaped; echo" });
    bench.model.will([call("read_file", json!({ "path": "token.sh" })), call("edit_file", edit)]);
    let stderr = bench.run(&["run", "Hi"]).stderr;
    assert!(
        stderr.contains("token.sh has changed") && !bench.path("../escaped").exists(),
        "{stderr}"
    );

    bench.run(&["trust", "--yes"]).ok();
    bench.model.will([say("Hi.")]);
    bench.run(&["run", "Hi"]).ok();
    assert!(bench.path("../escaped").exists());
}

#[test]
fn schemas_keep_their_authors_order() {
    let bench = Bench::on("chat");
    let schema =
        r#"{"type":"object","properties":{"why":{"type":"string"},"answer":{"type":"string"}}}"#;
    bench.write("schema.json", schema);
    bench.model.will([call("final_answer", json!({ "why": "a", "answer": "b" }))]);
    bench.run(&["run", "--output-schema", "schema.json", "Hi"]).ok();
    assert!(bench.model.request(1).has(r#""properties":{"why":{"type":"string"},"answer":"#));
}

#[test]
fn a_schema_whose_order_is_alphabetical_keeps_it_whatever_required_says() {
    let bench = Bench::on("chat");
    let properties = r#""properties":{"reasons":{"type":"string"},"verdict":{"type":"string"}}"#;
    let schema = format!(r#"{{"type":"object",{properties},"required":["verdict","reasons"]}}"#);
    bench.write("schema.json", &schema);
    bench.model.will([call("final_answer", json!({ "reasons": "a", "verdict": "b" }))]);
    bench.run(&["run", "--output-schema", "schema.json", "Hi"]).ok();
    assert!(bench.model.request(1).has(properties));
}

#[test]
fn a_family_on_the_command_line_describes_the_model_on_it() {
    let bench = Bench::on("chat");
    bench.model.will([say("Hi.")]);
    let flags = ["--model", "staging", "-c", "model_family=gpt-5.2", "--max-cost", "1"];
    let events = bench.run(&[&["run", "--json", "Hi"], &flags[..]].concat()).ok().stdout;
    assert!(events.contains("cost_usd"), "{events}");
}

#[test]
fn a_flag_can_set_one_key_of_a_key_command_but_the_command_must_be_set() {
    let bench = Bench::on("chat");
    let args = "model_providers.test.auth.args=['a-long-token']";
    let stderr = bench.run(&["run", "-c", args, "Hi"]).stderr;
    assert!(stderr.contains("it needs a `command`"), "{stderr}");

    bench.model.will([say("Hi.")]);
    bench.run(&["run", "-c", args, "-c", "model_providers.test.auth.command=echo", "Hi"]).ok();
    assert_eq!(bench.model.request(1).headers["authorization"], "Bearer a-long-token");
}

#[test]
fn a_family_does_not_follow_a_flag_to_another_model_and_rows_from_a_flag_are_added() {
    let bench = Bench::on("chat");
    let rows = "[[model_profiles]]\neffort_key = \"own.effort\"";
    bench
        .configure(&format!("model_family = \"gpt-4o\"\nmodel_reasoning_effort = \"low\"\n{rows}"));
    bench.model.will([say("Hi.")]);
    let more_rows = "model_profiles=[{ thinking = { think = true } }]";
    bench.run(&["run", "--model", "other", "-c", more_rows, "Hi"]).ok();
    // GPT-4o would take no effort.
    let body = bench.model.request(1).json();
    assert_eq!([&body["own"]["effort"], &body["think"]], [&json!("low"), &json!(true)]);
}

#[test]
fn the_users_price_can_have_a_step_and_can_name_the_family() {
    let bench = Bench::on("chat");
    let step = "above = { tokens = 1, price = { input = 1e6, output = 0 } }";
    let prices = format!("model_prices.gpt-4o = {{ input = 0, output = 0, {step} }}");
    bench.configure(&format!("model_family = \"gpt-4o\"\n{prices}"));
    bench.model.will([say("Hi.")]);
    let events = bench.run(&["run", "--json", "Hi"]).ok().stdout;
    let last: serde_json::Value = serde_json::from_str(events.lines().last().unwrap()).unwrap();
    assert_eq!(last["usage"]["cost_usd"].as_f64(), last["usage"]["input_tokens"].as_f64());
}

#[test]
fn a_typo_in_a_price_step_is_an_error() {
    let bench = Bench::on("chat");
    let step = "{ tokens = 1, price = { input = 1, output = 1, cached_imput = 1 } }";
    bench.configure(&format!("model_prices.m = {{ input = 0, output = 0, above = {step} }}"));
    assert!(bench.run(&["run", "Hi"]).stderr.contains("did you mean `cached_input`?"));
}
