//! The protocol's reference servers, which `.ci/mcp` installs.

use std::{env, fs, net::TcpListener, process::Stdio};

use mcp_runtime::{ApprovalMode, Http, McpRuntime, ServerConfig};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use turn_core::{CallScope, Content, ToolOutput, Turn};

use crate::support::*;

#[tokio::test]
#[ignore = "needs mcp-server-everything on PATH"]
async fn everything_over_stdio() {
    let runtime = connect(ServerConfig::stdio("mcp-server-everything", ["stdio"])).await;
    try_everything(&runtime).await;
    runtime.shutdown().await;
}

#[tokio::test]
#[ignore = "needs mcp-server-everything on PATH"]
async fn everything_over_http_and_after_its_restart() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = serve_everything(port).await;
    let runtime = connect(Http::new(format!("http://127.0.0.1:{port}/mcp")).into()).await;
    try_everything(&runtime).await;

    server.kill().await.unwrap();
    let _server = serve_everything(port).await;
    // Whether or not this call finds the old session gone, the next Step has a new one.
    run(&runtime, "echo", json!({ "message": "hi" })).await;
    try_everything(&runtime).await;
    runtime.shutdown().await;
}

#[tokio::test]
#[ignore = "needs mcp-server-filesystem on PATH"]
async fn filesystem() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize().unwrap();
    let args = [root.to_str().unwrap()];
    let runtime = connect(ServerConfig::stdio("mcp-server-filesystem", args)).await;

    let path = root.join("note.txt");
    run(&runtime, "write_file", json!({ "path": path, "content": "Héllo" })).await;
    assert_eq!(fs::read_to_string(&path).unwrap(), "Héllo");
    assert_eq!(run(&runtime, "read_text_file", json!({ "path": path })).await.to_text(), "Héllo");
    let missing = run(&runtime, "read_text_file", json!({ "path": root.join("none") })).await;
    assert_error(&missing, "ENOENT");
    runtime.shutdown().await;
}

async fn try_everything(runtime: &McpRuntime) {
    assert_eq!(run(runtime, "echo", json!({ "message": "hi" })).await.to_text(), "Echo: hi");
    let sum = run(runtime, "get-sum", json!({ "a": 2, "b": 3 })).await;
    assert_eq!(sum.to_text(), "The sum of 2 and 3 is 5.");
    let image = run(runtime, "get-tiny-image", json!({})).await;
    assert!(image.content.iter().any(|it| matches!(it, Content::Image { .. })), "{image:?}");
    let tasks = "its tool `simulate-research-query` is left out: it can only be called as a task";
    assert!(runtime.servers()[0].warnings()[0].starts_with(tasks));
    // The server adds this tool only after the handshake.
    let question = run(runtime, "trigger-elicitation-request", json!({})).await;
    assert!(question.to_text().contains("decline"), "{question:?}");
}

async fn connect(config: ServerConfig) -> McpRuntime {
    start(config.required(true).approval(ApprovalMode::Approve)).await
}

async fn run(runtime: &McpRuntime, tool: &str, arguments: Value) -> ToolOutput {
    let (scope, binding) = (CallScope::new(Turn::builder().build()), runtime.bind().await.unwrap());
    call_in(&scope, &binding, &format!("mcp__bank__{tool}"), arguments).await
}

async fn serve_everything(port: u16) -> Child {
    let mut command = Command::new("mcp-server-everything");
    // It listens on every interface, and one of its tools shows its environment.
    command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("PORT", port.to_string());
    command.arg("streamableHttp").stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut server = command.spawn().unwrap();
    let mut lines = BufReader::new(server.stderr.as_mut().unwrap()).lines();
    while !eventually(lines.next_line()).await.unwrap().unwrap().contains("listening") {}
    server
}

#[tokio::test]
#[ignore = "needs python-mcp-1.6.0 and python-mcp-1.9.0 on PATH, each a Python with that package"]
async fn older_python_servers_start_at_the_first_attempt() {
    let script = "from mcp.server.fastmcp import FastMCP\nserver = FastMCP('bank')\n\
                  @server.tool()\ndef add(a: int, b: int) -> int: return a + b\nserver.run()";
    for version in ["1.6.0", "1.9.0"] {
        let runtime =
            connect(ServerConfig::stdio(format!("python-mcp-{version}"), ["-c", script])).await;
        assert_eq!(run(&runtime, "add", json!({ "a": 2, "b": 3 })).await.to_text(), "5");
        assert_eq!(runtime.servers()[0].last_error(), None);
        runtime.shutdown().await;
    }
}
