//! Reaching providers from the config: profiles, families, clouds and keys from a command.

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
