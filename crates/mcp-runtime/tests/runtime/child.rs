//! Runs this test binary as a child process, in the role that the variable `ROLE` names.

use std::{
    env,
    future::pending,
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    process,
};

use mcp_runtime::{
    ApprovalMode, McpRuntime, ServerConfig, Stdio,
    testing::{TestServer, TestTool},
};

pub(crate) const ARGS: [&str; 3] = ["--exact", "child::run", "--ignored"];

/// A script that ignores `SIGTERM` and the end of its input. It starts a server and three more
/// processes: a plain one, one that ignores `SIGTERM` and lacks the marker variable, and one that
/// leaves the process group.
const TREE: &str = r#"
    ROLE=member "$@" >/dev/null &
    trap '' TERM
    (unset TURNSTEP_MCP_SERVER; ROLE=member exec "$@" >/dev/null) &
    ROLE=detached "$@" >/dev/null &
    "$@"
    wait
"#;

/// Runs `script` in a shell, where `"$@"` starts a server.
pub(crate) fn shell(script: &str) -> Stdio {
    let binary = env::current_exe().unwrap().display().to_string();
    Stdio::new("sh").args(["-c", script, "sh", &binary]).args(ARGS).env("ROLE", "server")
}

pub(crate) fn config(stdio: Stdio) -> ServerConfig {
    ServerConfig::from(stdio).required(true).approval(ApprovalMode::Approve)
}

/// Each of the three processes stays connected to `socket` for as long as it lives.
pub(crate) fn tree(socket: &str) -> ServerConfig {
    config(shell(TREE).env("SOCKET", socket))
}

#[tokio::test]
#[ignore = "other tests run this as their child process"]
async fn run() {
    let socket = env::var("SOCKET").unwrap_or_default();
    match env::var("ROLE").as_deref() {
        Ok("server") => serve().await,
        Ok(role @ ("member" | "detached")) => {
            // Only on Linux can the watchdog find a process that has left the group.
            if role == "detached" && cfg!(target_os = "linux") {
                rustix::process::setsid().unwrap();
            }
            let _ = UnixStream::connect(socket).unwrap().read(&mut [0]);
        }
        Ok("parent") => {
            let _runtime = McpRuntime::builder().server("bank", tree(&socket)).start().await;
            let _ = tokio::task::spawn_blocking(|| io::stdin().read(&mut [0])).await;
        }
        _ => return,
    }
    process::exit(0);
}

async fn serve() {
    let names = ["balance", "env", "exit", "flood", "freeze", "hang", "huge", "junk"];
    let server = TestServer::new(names.map(|name| TestTool::new(name, "A tool.")));
    let server = server.modern(env::var_os("MODERN").is_some());
    server.on_call("env", |_| async {
        env::vars().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    });
    server.on_call::<std::future::Ready<String>>("exit", |_| {
        io::stderr().write_all(b"out of luck\n").unwrap();
        process::exit(3)
    });
    server.on_call("flood", |_| async {
        io::stderr().write_all(&b"noise ".repeat(1 << 20)).unwrap();
        "flooded"
    });
    server.on_call::<std::future::Ready<String>>("freeze", |_| {
        loop {
            std::thread::park()
        }
    });
    server.on_call("hang", |call| async move {
        call.report(0.0, "started").await;
        pending::<String>().await
    });
    server.on_call("huge", |_| async { "x".repeat(1 << 20) });
    server.on_call("junk", |_| async {
        io::stdout().write_all(b"Hello!\n\xff\xfe\n\n{\"level\":30}\n[1]\n42\n{\"id\":\n").unwrap();
        "after junk"
    });
    // The test harness may have left a line open.
    io::stdout().write_all(b"\n").unwrap();
    server.serve_stdio().await;
}
