//! Programs other than these tests: the client `acpx`, and the CLI on the same home.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{
    Bench, PROGRAM, call, in_time, say,
    servers::{bank, web},
};

/// Runs a program in the project, and gives its stdout if it succeeds.
async fn run(bench: &Bench, program: &str, args: &[&str]) -> String {
    let mut command = bench.command(program);
    let output =
        in_time(command.current_dir(bench.path("project")).args(args).output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().replace(bench.path("").to_str().unwrap(), "[ROOT]/")
}

async fn acpx(bench: &Bench, args: &[&str]) -> String {
    run(bench, "acpx", &[&["--agent", PROGRAM, "--ttl=1"], args].concat()).await
}

#[tokio::test]
#[ignore = "needs acpx"]
async fn acpx_follows_a_turn_with_a_diff_and_an_approval_for_its_own_server() {
    let bench = Bench::new([
        call("edit_file", json!({ "path": "a.txt", "old_string": "one", "new_string": "1" })),
        call("mcp__bank__transfer", json!({ "to": "Ann" })),
        say("Done."),
    ])
    .await;
    bench.write("project/a.txt", "one\n");
    bench.write("servers.json", &json!({ "mcpServers": [bank()] }).to_string());
    let args = ["--mcp-config=../servers.json", "--approve-all", "exec", "Go."];
    assert_snapshot!(acpx(&bench, &args).await);
}

#[tokio::test]
#[ignore = "needs acpx"]
async fn acpx_keeps_a_session_and_the_cli_takes_it_up() {
    let bench = Bench::new(["Noted.", "Blue.", "Still blue."].map(say)).await;
    acpx(&bench, &["sessions", "new"]).await;
    assert_eq!(acpx(&bench, &["--format=quiet", "I like blue."]).await, "Noted.\n");
    assert_eq!(acpx(&bench, &["--format=quiet", "What do I like?"]).await, "Blue.\n");
    assert!(acpx(&bench, &["sessions", "list"]).await.contains("I like blue."));
    acpx(&bench, &["sessions", "close"]).await;

    assert_eq!(
        run(&bench, "turnstep", &["run", "--resume=last", "And now?"]).await,
        "Still blue.\n"
    );
    assert!(bench.model.last_request().contains("I like blue."));
    assert!(run(&bench, "turnstep", &["replay", "last"]).await.contains('3'));
}

#[tokio::test]
#[ignore = "needs the CLI"]
async fn the_editor_has_the_clis_trust_and_sessions() {
    let bench = Bench::new([say("Noted."), call("mcp__own__echo", json!({})), say("Done.")]).await;
    let server = json!({ "url": web().await["url"], "required": true });
    bench.write("project/.mcp.json", &json!({ "mcpServers": { "own": server } }).to_string());
    run(&bench, "turnstep", &["trust", "--yes"]).await;
    run(&bench, "turnstep", &["run", "I like blue."]).await;

    let mut editor = bench.editor().await;
    let listed = editor.request("session/list", json!({})).await;
    editor
        .reopen("session/load", listed["result"]["sessions"][0]["sessionId"].as_str().unwrap())
        .await;
    assert!(editor.transcript().contains("Noted."));
    editor.prompt("Echo.").await;
    assert_eq!(bench.model.last("tool"), "None");
    // The provider's cache outlasts the change of program.
    let requests = bench.model.requests();
    assert_eq!(requests[0]["tools"].to_string(), requests[1]["tools"].to_string());
}
