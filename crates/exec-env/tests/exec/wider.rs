//! Commands that get more than the baseline, and keep the rest of the sandbox.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use turn_core::{Decision, Grant, Permissions, SandboxMode};

use crate::{
    bench::{Bench, REFUSED, assert_fails, confined},
    sandbox::plain,
};

/// A bench, and a command that works only with the network.
async fn project(allowed: &[&str]) -> Option<(Bench, String, TcpListener)> {
    let mut bench =
        plain(&[".git/HEAD", ".git/config", ".git/hooks/a", "../outside/.ssh/id", "../target/a"]);
    bench.permit(Permissions::default().allowed_commands(allowed.iter().copied()));
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    bench
        .put("online", format!("echo >/dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port()));
    Some((confined(bench).await?, "bash online".to_owned(), server))
}

async fn outcomes(bench: &Bench, calls: &[Value]) -> Vec<bool> {
    let calls: Vec<_> = calls.iter().map(|it| ("shell", it.clone())).collect();
    bench.reply(&calls).await.iter().map(|output| !output.is_error).collect()
}

#[tokio::test]
async fn an_allowed_command_gets_the_network_and_git_and_no_more() {
    let Some((bench, online, _server)) = project(&["bash online", "touch", "cat"]).await else {
        return;
    };
    bench.shell(&format!("{online} && touch .git/index && cat .git/HEAD | cat")).await.unwrap();
    for denied in
        ["touch .git/config", "touch .git/hooks/b", "touch ../target/b", "cat ../outside/.ssh/id"]
    {
        assert_fails(bench.shell(denied).await, "Exit status: 1");
        let escalated = json!({ "command": denied, "escalate": "please" });
        assert_fails(bench.call("shell", escalated).await, "Exit status: 1");
    }
    assert_fails(
        bench.shell("touch .git/config").await,
        "`escalate`, and the word `command` before it",
    );
    assert_eq!(bench.user.details(), [""; 0]);

    let mut read_only = bench;
    read_only
        .permit(Permissions::default().allowed_commands(["touch"]).sandbox(SandboxMode::ReadOnly));
    assert_fails(read_only.shell("touch .git/index").await, "Read-only");
}

#[tokio::test]
async fn nothing_rides_along_with_an_allowed_command() {
    let Some((bench, ..)) = project(&["touch -a", "echo", ""]).await else { return };
    for rider in [
        "touch .git/new",
        "touch -am .git/new",
        "echo; mkdir .git/new",
        "echo $(mkdir .git/new)",
        "echo >.git/new",
        "A=b touch -a .git/new",
        "echo\r#; mkdir .git/new",
    ] {
        let (Ok(told) | Err(told)) = bench.call("shell", json!({ "command": rider })).await;
        assert!(told.contains("Read-only") && !bench.path(".git/new").exists(), "{rider}: {told}");
    }
    assert_fails(
        bench.shell("touch -a .git/new >log").await,
        "because it has a `$`, a redirection",
    );
    assert_fails(
        bench.shell("touch -a .git/new && git status").await,
        "because `git status` is not among",
    );
    bench.shell("touch  -a .git/new").await.unwrap();
}

#[tokio::test]
async fn a_planted_program_or_git_file_gains_nothing() {
    let mut bench = Bench::local_with(|local| {
        local.editing_variables(|all| _ = all.insert("PATH".into(), "bin:/usr/bin:/bin".into()))
    });
    bench.permit(Permissions::default().allowed_commands(["touch"]));
    let Some(bench) = confined(bench).await else { return };
    for name in ["HEAD", "objects/a", "refs/a"] {
        bench.put(&format!("../outside/.git/{name}"), "");
    }
    bench.put(".git", "gitdir: ../outside/.git\n");
    assert_fails(bench.shell("touch ../outside/.git/index").await, "Read-only");

    bench.put("../outside/.git/config", format!("[core]\nworktree = {:?}\n", bench.cwd));
    bench.shell("touch ../outside/.git/index").await.unwrap();
    bench.put("bin/touch", "#!/bin/sh\necho >../outside/.git/index");
    fs::set_permissions(bench.path("bin/touch"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_fails(bench.shell("touch").await, "Read-only");
}

#[tokio::test]
async fn a_planted_common_folder_opens_nothing_above() {
    for own in [".git", "own"] {
        let mut bench = plain(&[&format!("{own}/HEAD"), "../HEAD"]);
        bench.permit(Permissions::default().allowed_commands(["touch"]));
        let Some(bench) = confined(bench).await else { return };
        bench.put(&format!("{own}/commondir"), "../..\n");
        bench.put(&format!("{own}/gitdir"), "../.git\n");
        let _ = fs::write(bench.path(".git"), "gitdir: own\n");
        assert_fails(bench.shell("touch ../outside/a").await, "Read-only");
    }
}

#[tokio::test]
async fn in_a_subfolder_git_means_the_repositorys() {
    let Some(bench) = confined(plain(&["../.git/HEAD"])).await else { return };
    bench.user.answers(|| Decision::AllowOnce);
    let call = json!({ "command": "touch ../.git/index", "writable": [".git"] });
    bench.call("shell", call).await.unwrap();
    assert_eq!(bench.user.asked.lock()[0].for_turn, [Grant::Folder(bench.path("../.git"))]);
}

#[tokio::test]
async fn the_network_can_be_asked_for_alone() {
    let Some((bench, online, _server)) = project(&[]).await else { return };
    let asking = |command: &str| json!({ "command": command, "network": true });
    assert_fails(bench.call("shell", asking(&online)).await, REFUSED);

    bench.user.answers(|| Decision::AllowForTurn);
    let calls = [
        asking(&online),
        asking("bash online -b"),
        json!({ "command": online }),
        asking("touch .git/a"),
    ];
    assert_eq!(outcomes(&bench, &calls).await, [true, true, false, false]);
    let asked = bench.user.asked.lock();
    assert_eq!((asked.len(), &*asked[1].grant), (2, "shell with the network"));
    assert_eq!(asked[1].reason, "This command stays in the sandbox, but needs the network.");
}

#[tokio::test]
async fn a_folder_can_be_asked_for_alone() {
    let Some((bench, online, _server)) = project(&[]).await else { return };
    bench.link("link", "../target");
    let asking = |command: &str| json!({ "command": command, "writable": ["link", "inside", ""] });
    bench.user.answers(|| Decision::AllowOnce);
    let calls = [
        asking("touch link/b"),
        json!({ "command": "touch link/c" }),
        asking(&online),
        asking("touch ../c"),
    ];
    assert_eq!(outcomes(&bench, &calls).await, [true, false, false, false]);
    assert_eq!(
        bench.user.asked.lock().pop().unwrap().for_session,
        [Grant::Folder(bench.path("../target"))]
    );

    bench.user.asked.lock().clear();
    bench.user.answers(|| Decision::AllowForTurn);
    let edit = json!({ "path": "../target/d", "old": "", "new": "d" });
    let later = json!({ "command": "touch link/c" });
    let outputs =
        bench.reply(&[("shell", asking("true")), ("shell", later), ("edit_file", edit)]).await;
    assert!(
        outputs.iter().all(|it| !it.is_error) && bench.user.details() == ["true"],
        "{outputs:?}"
    );
}

#[tokio::test]
async fn some_folders_are_never_opened() {
    let Some((bench, ..)) = project(&[]).await else { return };
    bench.user.answers(|| Decision::AllowOnce);
    for folder in ["/", "/proc/sys", "~/.ssh", "~/.ssh/new", ".git/hooks", ".git/config"] {
        let call = json!({ "command": "true", "writable": [folder] });
        assert_fails(bench.call("shell", call).await, "no sandbox opens");
    }
    assert_eq!(bench.user.details(), [""; 0]);
    let call =
        json!({ "command": "touch ../outside/new && ls ../outside/.ssh", "writable": ["~"] });
    assert!(
        bench.call("shell", call).await.unwrap().starts_with("Exit status: 0\n\n[~/.ssh holds")
    );
}

#[tokio::test]
async fn in_read_only_the_question_says_all_that_would_be_written() {
    let Some((bench, online, _server)) = project(&[]).await else { return };
    let bench = bench.in_mode(SandboxMode::ReadOnly);
    bench.user.answers(|| Decision::AllowForTurn);
    let calls = [
        json!({ "command": online, "network": true }),
        json!({ "command": "touch a", "network": true }),
        json!({ "command": "touch a", "writable": ["."] }),
        json!({ "command": "touch b" }),
    ];
    assert_eq!(outcomes(&bench, &calls).await, [true, false, true, false]);
    assert!(
        bench.user.asked.lock()[2].reason.ends_with(&format!("write access to {:?}.", bench.cwd))
    );
}

#[tokio::test]
async fn a_prefix_that_is_allowed_for_the_session_never_runs_with_no_sandbox() {
    let Some((bench, ..)) = project(&[]).await else { return };
    bench.user.answers(|| Decision::AllowForSession);
    let escalated = |command| json!({ "command": command, "escalate": "to commit" });
    let calls = [escalated("touch a ../target/b"), json!({ "command": "touch a .git/index" })];
    assert_eq!(outcomes(&bench, &calls).await, [false, true]);
    assert_eq!(bench.user.details().len(), 1);
}

#[tokio::test]
async fn the_prefixes_on_offer_are_narrow() {
    let Some((bench, ..)) = project(&["git add"]).await else { return };
    let mut offers = String::new();
    for command in [
        "git add . && git commit -m 'a b' && git push",
        "python3 -m pip install a",
        "python3 -c 'a'",
        "npm ci 2>log",
        "echo a | sh -s",
        "uv run pytest -x",
        "uv run",
    ] {
        bench.call("shell", json!({ "command": command, "network": true })).await.unwrap_err();
        offers += &format!("{}\n", bench.user.asked.lock().pop().unwrap().choices()[2].1);
    }
    insta::assert_snapshot!(offers, @"
    allow `git commit …` and `git push …` for the session, in a sandbox with the network and .git
    allow `python3 -m pip install a …` for the session, in a sandbox with the network and .git
    allow the network for the session
    allow the network for the session
    allow the network for the session
    allow `uv run pytest …` for the session, in a sandbox with the network and .git
    allow the network for the session
    ");
}

#[tokio::test]
async fn with_no_sandbox_to_widen_an_allowed_command_still_asks() {
    let mut bench = Bench::untrusted().await;
    bench.permit(Permissions::default().allowed_commands(["true"]));
    assert_fails(bench.call("shell", json!({ "command": "true", "network": true })).await, REFUSED);
    assert_eq!(bench.user.asked.lock()[0].choices().len(), 3);
}

#[tokio::test]
async fn package_managers_do_not_wait_for_a_network_that_is_closed() {
    let Some((bench, ..)) = project(&["printenv"]).await else { return };
    assert_eq!(bench.shell("true; printenv npm_config_fetch_retries").await.unwrap(), "0\n");
    assert_fails(bench.shell("printenv npm_config_fetch_retries").await, "Exit status: 1");
}
