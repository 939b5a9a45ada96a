//! A hint comes only when the sandbox was the cause, and names what it stopped.

use std::{net::TcpListener, os::unix::net::UnixListener, process::Command};

use serde_json::json;
use turn_core::{ApprovalPolicy, Decision, Permissions, SandboxMode};

use crate::{
    bench::{Bench, confined},
    sandbox::{connect, plain},
};

/// What follows the command's own output, between brackets.
async fn hint(bench: &Bench, command: &str) -> String {
    let (Ok(text) | Err(text)) = bench.call("shell", json!({ "command": command })).await;
    text.rsplit_once("\n[").map_or("none", |it| it.1.trim_end_matches("]\n")).to_owned()
}

fn project() -> Bench {
    plain(&[".git/HEAD", ".git/config", "../outside/a"])
}

/// No packet leaves, as the sandbox has no route. The address is one that is kept for examples.
const ASTRAY: &str = "echo >/dev/tcp/192.0.2.1/80";

#[tokio::test]
async fn a_hint_names_the_path_or_the_network() {
    let Some(bench) = confined(project()).await else { return };
    let _socket = UnixListener::bind(bench.path("../outside/socket")).unwrap();
    let mut hints = String::new();
    for command in [
        "touch ../outside/a",
        "echo >../outside/new; true",
        "cd ../outside && mkdir new",
        "printf 'error: failed to open: `%s`\\n\\nCaused by:\\n  Read-only file system' ../outside/b; false",
        "touch \"$PWD/.git/a\"; echo $?",
        "touch \"$PWD/.git/index.lock\"",
        "echo >.git/config",
        "echo 'connect unix://../outside/socket: permission denied'; false",
        ASTRAY,
        &format!("({ASTRAY}) 2>&1 | tail"),
    ] {
        hints += &format!("{command}\n  {}\n", hint(&bench, command).await);
    }
    insta::assert_snapshot!(hints, @r#"
    touch ../outside/a
      The sandbox keeps "/outside/a" read-only. If the task needs it, call again with its folder in `writable`.
    echo >../outside/new; true
      The sandbox keeps "/outside/new" read-only. If the task needs it, call again with its folder in `writable`.
    cd ../outside && mkdir new
      The sandbox keeps "/outside/new" read-only. If the task needs it, call again with its folder in `writable`.
    printf 'error: failed to open: `%s`\n\nCaused by:\n  Read-only file system' ../outside/b; false
      The sandbox keeps "/outside/b" read-only. If the task needs it, call again with its folder in `writable`.
    touch "$PWD/.git/a"; echo $?
      The sandbox keeps "/the 'work' space/.git" read-only. If the task needs it, call again with that in `writable`.
    touch "$PWD/.git/index.lock"
      The sandbox keeps "/the 'work' space/.git" read-only. If the task needs it, call again with that in `writable`.
    echo >.git/config
      No sandbox opens "/the 'work' space/.git/config". If the task needs it, call again with `escalate`.
    echo 'connect unix://../outside/socket: permission denied'; false
      No sandbox opens "/outside/socket". If the task needs it, call again with `escalate`.
    echo >/dev/tcp/192.0.2.1/80
      The sandbox has no network. If the task needs it, call again with `network`.
    (echo >/dev/tcp/192.0.2.1/80) 2>&1 | tail
      The sandbox has no network. If the task needs it, call again with `network`.
    "#);
}

#[tokio::test]
#[ignore = "needs git"]
async fn git_is_understood_though_it_names_no_file() {
    let Some(bench) = confined(plain(&["a"])).await else { return };
    let setup = "git init -q && git add a && git -c user.name=A -c user.email=a@a commit -qm a";
    assert!(
        Command::new("sh").args(["-c", setup]).current_dir(&bench.cwd).status().unwrap().success()
    );
    let told = hint(&bench, "echo new >a; git -c user.name=A -c user.email=a@a stash").await;
    assert!(told.contains("/.git\" read-only"), "{told}");
    assert_eq!(hint(&bench, "git stash list | grep a").await, "none");
}

#[tokio::test]
async fn a_server_outside_is_named_by_its_port() {
    let Some(bench) = confined(project()).await else { return };
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let told = hint(&bench, &connect(&format!("tcp {address}"))).await;
    assert!(told.contains(&format!("port {} is served outside", address.port())), "{told}");
    assert_eq!(hint(&bench, &format!("echo cannot connect to {address}; false")).await, "none");
}

#[tokio::test]
async fn other_failures_get_none() {
    let Some(bench) = confined(project()).await else { return };
    for command in [
        "echo 'error: Could not resolve import ./missing'; false",
        "echo 'test failed: expected Network is unreachable'; false",
        "echo \"OSError: Read-only file system: 'data/mock.db'\"; false",
        "echo 'kill: Operation not permitted'; false",
        "echo 'rm: ../outside/a: Device or resource busy'; false",
        "echo 'open ../outside/a: Permission denied'; false",
        "printf '../%s/a: Read-only file system' outside",
        "echo >/dev/tcp/127.0.0.1/1",
        &format!("({ASTRAY}) 2>/dev/null; echo 1 test failed; false"),
    ] {
        assert_eq!(hint(&bench, command).await, "none", "{command}");
    }
}

#[tokio::test]
async fn with_nobody_to_answer_the_model_is_not_told_to_ask() {
    let (mut never, mut absent) = (project(), project().in_mode(SandboxMode::ReadOnly));
    never.permit(Permissions::default().approval(ApprovalPolicy::Never));
    absent.turn = absent.turn.approver(Decision::NobodyToAsk);
    for bench in [never, absent] {
        let Some(bench) = confined(bench).await else { return };
        bench.put("../outside/.ssh/id", "key");
        assert_eq!(hint(&bench, ASTRAY).await, "The sandbox has no network.");
        assert_eq!(
            hint(&bench, "rm ../outside/a").await,
            "The sandbox keeps \"/outside/a\" read-only."
        );
        assert!(hint(&bench, "ls ../outside/.ssh").await.ends_with("looks empty in the sandbox."));
    }
}
