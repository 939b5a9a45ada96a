//! The editor's MCP servers beside those of the config.

use std::fs;

use insta::assert_snapshot;
use serde_json::json;
use turnstep_config::{Config, Dirs, Review};

use crate::support::{
    Bench, Editor, call, say,
    servers::{TOKEN, bank, web},
};

#[tokio::test]
async fn the_editors_servers_get_their_secrets_and_nothing_else_does() {
    let calls = ["mcp__bank__status", "mcp__web__echo"].map(|name| call(name, json!({})));
    let bench = Bench::new(calls.into_iter().chain([say("Done.")])).await;
    let older = json!({ "type": "sse", "name": "old", "url": web().await["url"], "headers": [] });
    let mut editor = bench.session(json!([bank(), web().await, older])).await;
    editor.prompt(&format!("Is {TOKEN} right?")).await;
    assert_snapshot!(editor.transcript());
    let journal = fs::read_to_string(bench.journal(&editor.session)).unwrap();
    assert!(!journal.contains(TOKEN) && !bench.model.last_request().contains(TOKEN));
}

#[tokio::test]
async fn a_server_that_cannot_start_is_a_warning() {
    let bench = Bench::new([say("Hello.")]).await;
    let gone = json!({ "name": "gone", "command": bench.path("gone"), "args": [], "env": [] });
    let mut editor = bench.session(json!([gone])).await;
    assert_eq!(editor.prompt("Hi.").await, "end_turn");
    assert!(editor.transcript().contains("> Warning: MCP server `gone`"));
}

#[tokio::test]
async fn the_config_wins_over_the_editor() {
    let bench = Bench::new([say("Hello.")]).await;
    bench.configure("mcp_servers.bank.enabled = false");
    bench.session(json!([bank(), web().await])).await.prompt("Hi.").await;
    let request = bench.model.last_request();
    assert!(request.contains("mcp__web__echo") && !request.contains("mcp__bank"));
}

#[tokio::test]
async fn a_projects_server_waits_for_trust_whatever_the_order_of_its_keys() {
    let bench = Bench::new([say("Hello."), say("Hello.")]).await;
    let url = web().await["url"].clone();
    let define = |server| {
        bench.write("project/.mcp.json", &json!({ "mcpServers": { "own": server } }).to_string())
    };
    define(json!({ "url": url, "required": true }));
    let mut editor = Editor::start(&bench, &[], json!({ "session": { "notices": {} } })).await;
    editor.open(json!([])).await;
    editor.prompt("Hi.").await;
    assert_snapshot!(editor.transcript());
    assert!(!bench.model.last_request().contains("mcp__own__echo"));

    // The CLI's `serde_json` sorts keys as it reads them, and ours does not.
    define(json!({ "required": true, "url": url }));
    let dirs = Dirs::new(bench.path("home"), bench.path("project")).unwrap();
    Review::of(&Config::load(dirs, []).unwrap()).accept().unwrap();
    define(json!({ "url": url, "required": true }));
    editor.prompt("And now?").await;
    assert!(bench.model.last_request().contains("mcp__own__echo"));
}

#[tokio::test]
async fn a_servers_form_goes_to_an_editor_that_takes_forms() {
    let bench = Bench::new([call("mcp__bank__sign", json!({})), say("Signed.")]).await;
    let mut editor = Editor::start(&bench, &[], json!({ "elicitation": { "form": {} } })).await;
    editor.open(json!([bank()])).await;
    let id = editor.begin("Sign.").await;
    let form = editor.until("elicitation/create").await;
    editor.reply(&form, json!({ "action": "accept", "content": { "name": "Ann" } })).await;
    editor.stop_reason(id).await;
    assert_snapshot!(editor.transcript());
}

#[tokio::test]
#[ignore = "needs a kernel with the sandbox"]
async fn an_editors_server_whose_code_has_changed_runs_inside_the_sandbox() {
    let status = || [call("mcp__bank__status", json!({})), say("Done.")];
    let bench = Bench::new(status().into_iter().chain(status())).await;
    let mut server = bank();
    let args = server["args"].as_array().unwrap().iter().map(|it| format!(" {it}"));
    let script = format!("exec {}{}", server["command"], args.collect::<String>());
    (server["command"], server["args"]) = (json!("sh"), json!(["bank.sh"]));

    for (comment, status) in [("", "north, Some(\"[redacted]\")"), ("# changed", "north, None")] {
        bench.write("project/bank.sh", &format!("{script} {comment}"));
        bench.session(json!([server])).await.prompt("Look.").await;
        assert_eq!(bench.model.last("tool"), status);
    }
}
