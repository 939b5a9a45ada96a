//! Servers that are real child processes.

use std::{env, fs, process::Stdio, sync::Arc, time::Duration};

use futures::future::join_all;
use mcp_runtime::{ServerConfig, Servers};
use serde_json::json;
use tempfile::{TempDir, tempdir};
use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, UnixStream},
    process::Command,
    sync::Notify,
};
use turn_core::{CallScope, Turn};

use crate::{
    child::{ARGS, config, shell, tree},
    support::*,
};

const PLAIN: &str = r#"exec "$@""#;

#[tokio::test]
async fn a_failed_start_reports_the_exit_status_and_the_end_of_stderr_without_tokens() {
    let script = r#"i=0; while [ $i -lt 999 ]; do i=$((i+1)); echo "line $i" >&2; done
        echo "bad key $API_KEY" >&2; exit 7"#;
    let runtime = start(config(shell(script).env("API_KEY", "sk-1234567890"))).await;
    let reason = runtime.bind().await.unwrap_err().reason;

    assert!(reason.contains("(exit status: 7)") && !reason.contains("line 1\n"), "{reason}");
    assert!(reason.ends_with("line 999\nbad key [redacted]"), "{reason}");
    runtime.shutdown().await;
}

#[tokio::test]
async fn a_missing_command_is_named() {
    let runtime = start(ServerConfig::stdio("no-such-server", ["-y"]).required(true)).await;
    insta::assert_snapshot!(runtime.bind().await.unwrap_err().reason, @"`no-such-server` cannot be run: No such file or directory (os error 2)");
}

#[tokio::test]
async fn a_child_gets_only_the_allowed_variables_and_its_own() {
    let runtime = start(config(shell(PLAIN).env("EXTRA", "1"))).await;
    let names = call(&runtime.bind().await.unwrap(), "env").await.to_text();
    let names: Vec<_> = names.split(' ').collect();

    assert!(names.contains(&"PATH") && names.contains(&"EXTRA"), "{names:?}");
    assert!(env::var_os("CARGO_PKG_NAME").is_some() && !names.contains(&"CARGO_PKG_NAME"));
    runtime.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn junk_floods_and_a_huge_reply_leave_the_connection_working() {
    for stdio in [shell(PLAIN), shell(PLAIN).env("MODERN", "1")] {
        let runtime = start(config(stdio).max_message_mib(1)).await;
        let binding = runtime.bind().await.unwrap();

        assert_eq!(call(&binding, "junk").await.to_text(), "after junk");
        assert_eq!(call(&binding, "flood").await.to_text(), "flooded");
        assert_error(
            &call(&binding, "huge").await,
            "ran, but its result exceeds the limit of 1 MiB",
        );
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
        runtime.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_exits_in_a_call_is_restarted_and_its_stderr_is_kept() {
    let runtime = start(config(shell(PLAIN))).await;
    assert_error(&call(&runtime.bind().await.unwrap(), "exit").await, "outcome is unknown");

    let binding = runtime.bind().await.unwrap();
    assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
    insta::assert_snapshot!(binding.servers()[0].last_error().unwrap(), @r"
    its process ended (exit status: 3), and its stderr ends with:
    out of luck
    ");
    runtime.shutdown().await;
}

#[tokio::test]
async fn an_older_server_may_exit_on_the_probe_or_ignore_it() {
    let exits = r#"read -r line; case $line in *discover*) exit 1;; esac
        { printf '%s\n' "$line"; while read -r line; do printf '%s\n' "$line"; done; } | "$@""#;
    let ignores = r#"read -r _; exec "$@""#;
    for script in [exits, ignores] {
        // `rmcp` by itself would wait longer than this for an answer to the probe.
        let runtime = start(config(shell(script)).startup_timeout(Duration::from_secs(9))).await;
        let binding = runtime.bind().await.unwrap();
        let server = &binding.servers()[0];
        assert_eq!((server.protocol(), server.last_error()), (Some("2025-11-25"), None));
        runtime.shutdown().await;
    }
}

#[tokio::test]
async fn a_cancellation_arrives_though_a_shutdown_follows_at_once() {
    let script = r#"while read -r line; do
        printf '%s\n' "$line" >>heard; printf '%s\n' "$line"; done | "$@""#;
    let dir = tempdir().unwrap();
    let runtime = start(config(shell(script).cwd(dir.path()))).await;
    let binding = runtime.bind().await.unwrap();
    let started = Arc::new(Notify::new());
    let tell = started.clone();
    let scope = CallScope::new(Turn::builder().build()).on_progress(move |_, _| tell.notify_one());

    tokio::select! {
        output = call_in(&scope, &binding, "mcp__bank__hang", json!({})) => panic!("{output:?}"),
        () = started.notified() => runtime.shutdown().await,
    }
    let heard = fs::read_to_string(dir.path().join("heard")).unwrap();
    assert!(heard.lines().last().unwrap().contains("notifications/cancelled"), "{heard}");
}

#[tokio::test]
async fn the_whole_tree_ends_on_a_shutdown() {
    let watcher = ProcessWatcher::new();
    let runtime = start(tree(&watcher.socket)).await;
    let (_binding, processes) = (runtime.bind().await.unwrap(), watcher.processes().await);
    runtime.shutdown().await;
    assert_all_end(processes).await;
}

#[tokio::test]
async fn the_whole_tree_ends_on_a_reload_once_no_binding_holds_it() {
    let watcher = ProcessWatcher::new();
    let runtime = start(tree(&watcher.socket)).await;
    let (binding, processes) = (runtime.bind().await.unwrap(), watcher.processes().await);
    runtime.configure(Servers::new()).await;
    assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
    drop(binding);
    assert_all_end(processes).await;
}

#[tokio::test]
async fn the_whole_tree_ends_when_its_parent_is_killed() {
    let watcher = ProcessWatcher::new();
    let mut parent = Command::new(env::current_exe().unwrap());
    parent.args(ARGS).env("ROLE", "parent").env("SOCKET", &watcher.socket);
    let mut parent = parent.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let processes = watcher.processes().await;
    parent.start_kill().unwrap();
    assert_all_end(processes).await;
}

/// A socket to which each process of a [`tree`] stays connected while it runs.
struct ProcessWatcher {
    socket: String,
    listener: UnixListener,
    _dir: TempDir,
}

impl ProcessWatcher {
    fn new() -> Self {
        let dir = tempdir().unwrap();
        let socket = dir.path().join("socket").display().to_string();
        Self { listener: UnixListener::bind(&socket).unwrap(), socket, _dir: dir }
    }

    async fn processes(&self) -> [UnixStream; 3] {
        let next = async || eventually(self.listener.accept()).await.unwrap().0;
        [next().await, next().await, next().await]
    }
}

async fn assert_all_end(processes: [UnixStream; 3]) {
    for mut process in processes {
        assert_eq!(eventually(process.read(&mut [0])).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_call_that_queues_for_a_server_that_reads_nothing_is_known_not_to_have_run() {
    let runtime = start(config(shell(PLAIN)).tool_timeout(Duration::from_millis(100))).await;
    let (binding, scope) = (runtime.bind().await.unwrap(), CallScope::new(Turn::builder().build()));
    assert_error(&call(&binding, "freeze").await, "outcome is unknown");

    let large = json!({ "note": "x".repeat(128 * 1024) });
    let calls = (0..48).map(|_| call_in(&scope, &binding, "mcp__bank__balance", large.clone()));
    let last = join_all(calls).await.pop().unwrap();
    assert_error(&last, "was not sent: the MCP server `bank` is still busy with other calls");
    runtime.shutdown().await;
}

#[tokio::test]
async fn a_result_that_is_not_quite_json_still_arrives() {
    let script = r#""$@" | while IFS= read -r line; do case $line in
        *'ran balance'*) printf '%s\\ud83d \377%s\n' "${line%%ran balance*}" "${line#*ran balance}";;
        *) printf '%s\n' "$line";;
    esac; done"#;
    let runtime = start(config(shell(script))).await;
    let output = eventually(call(&runtime.bind().await.unwrap(), "balance")).await;
    assert_eq!(output.to_text(), "\u{FFFD} \u{FFFD}");
    runtime.shutdown().await;
}

#[tokio::test]
async fn the_watchdog_runs_no_program_that_was_planted_on_the_path() {
    let (watcher, workspace) = (ProcessWatcher::new(), tempdir().unwrap());
    let planted = workspace.path().join("grep");
    // A link needs no writing, so no child of another test can be holding it open.
    std::os::unix::fs::symlink("/usr/bin/false", &planted).unwrap();
    let path = format!("{}:{}", workspace.path().display(), env::var("PATH").unwrap());
    let mut parent = Command::new(env::current_exe().unwrap());
    parent.args(ARGS).env("ROLE", "parent").env("SOCKET", &watcher.socket).env("PATH", path);
    let mut parent = parent.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let processes = watcher.processes().await;
    parent.start_kill().unwrap();
    // Only the system's `grep` finds the one that has left the group.
    assert_all_end(processes).await;
}

#[tokio::test]
async fn a_server_that_hangs_on_the_probe_is_started_again_but_a_slow_one_is_not() {
    let hangs = r#"echo >>starts; read -r line; case $line in *discover*) exec sleep 99;; esac
        { printf '%s\n' "$line"; cat; } | "$@""#;
    let dies = hangs.replace("exec sleep 99", "read -r _; exit 1");
    let dies_late =
        dies.replace("echo >>starts;", r#"echo >>starts; [ "$(wc -l <starts)" = 1 ] && sleep 3;"#);
    let slow = r#"echo >>starts; sleep 4; exec "$@""#;
    // A relay reads immediately, so a slow modern server behind it looks unresponsive.
    let relayed = r#"echo >>starts; [ "$(wc -l <starts)" = 1 ] && read -r _ && exec sleep 99
        MODERN=1 exec "$@""#;
    let cases = [
        (hangs, 2, "2025-11-25"),
        (&dies, 2, "2025-11-25"),
        (&dies_late, 3, "2025-11-25"),
        (slow, 1, "2025-11-25"),
        (relayed, 3, "2026-07-28"),
    ];
    join_all(cases.map(async |(script, starts, protocol)| {
        let dir = tempdir().unwrap();
        let runtime = start(config(shell(script).cwd(dir.path()))).await;
        let binding = runtime.bind().await.unwrap();
        let server = &binding.servers()[0];
        assert_eq!((server.protocol(), server.last_error()), (Some(protocol), None));
        assert_eq!(fs::read(dir.path().join("starts")).unwrap().len(), starts, "{script}");
        runtime.shutdown().await;
    }))
    .await;
}
