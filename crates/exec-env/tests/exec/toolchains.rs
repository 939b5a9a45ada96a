//! Real toolchains and git's everyday commands work in the default sandbox.

use serde_json::json;
use turn_core::{Decision, Permissions};

use crate::bench::{Bench, assert_fails, confined};

/// Commands get `../outside` as their home, and an editor that waits for ever.
async fn with_own_home() -> Option<Bench> {
    let bench = Bench::local_with(|local| {
        let home = turn_core::Environment::home(&local).unwrap();
        local.editing_variables(move |all| {
            all.retain(|name, _| !name.to_string_lossy().starts_with("XDG_"));
            all.insert("HOME".into(), home.clone().into());
        })
    });
    bench.put(
        "../outside/.gitconfig",
        "[user]\nname = A\nemail = a@a.test\n[core]\neditor = sleep 600;:\n",
    );
    confined(bench).await
}

async fn repository(allowed: &[&str]) -> Option<Bench> {
    let mut bench = with_own_home().await?;
    bench.user_runs("git init -qb main; git commit -q --allow-empty -m first");
    bench.permit(Permissions::default().allowed_commands(allowed.iter().copied()));
    Some(bench)
}

#[tokio::test]
#[ignore = "needs pnpm, yarn and bun"]
async fn javascript_package_managers_add_a_package() {
    for (add, has_run_before) in
        [("pnpm add", true), ("pnpm add", false), ("yarn add", false), ("bun add", false)]
    {
        let Some(bench) = with_own_home().await else { return };
        bench.put("package.json", r#"{"name": "app"}"#);
        for name in ["one", "two"] {
            bench.put(
                "../package/package.json",
                json!({ "name": name, "version": "1.0.0" }).to_string(),
            );
            bench.user_runs(&format!("tar czf {name}.tgz -C .. package"));
        }
        if has_run_before {
            bench.user_runs(&format!("{add} ./one.tgz"));
        }
        bench.shell(&format!("{add} ./two.tgz")).await.unwrap();
        assert!(bench.path("node_modules/two/package.json").exists(), "{add}");
        assert!(!bench.path(".pnpm-store").exists());
    }
}

#[tokio::test]
#[ignore = "needs java"]
async fn java_can_use_tmp() {
    let Some(bench) = with_own_home().await else { return };
    let main = "System.out.println(java.io.File.createTempFile(\"abc\", null).getParent());";
    bench.put(
        "A.java",
        format!("class A {{ public static void main(String[] a) throws Exception {{ {main} }} }}"),
    );
    assert!(bench.shell("java A.java").await.unwrap().ends_with("/tmp\n"));
}

#[tokio::test]
#[ignore = "needs tmux and python3"]
async fn tmux_keeps_its_server_from_one_command_to_the_next() {
    let Some(bench) = with_own_home().await else { return };
    // Before Landlock's ninth version, the sandbox allows no Unix sockets at all.
    if bench.shell("python3 -c 'import socket; socket.socket(socket.AF_UNIX)'").await.is_ok() {
        bench.shell("tmux new-session -d -s work sleep 100").await.unwrap();
        assert!(bench.shell("tmux list-sessions").await.unwrap().starts_with("work:"));
    }
}

#[tokio::test]
#[ignore = "needs git-lfs"]
async fn git_status_works_with_lfs_and_leaves_its_objects_alone() {
    let Some(bench) = repository(&[]).await else { return };
    bench.user_runs(
        "git lfs install; git lfs track '*.bin'; seq 9 >a.bin; git add -A; git commit -qm two",
    );
    let objects = bench.user_runs("find .git/lfs");
    let script = "tr 1 0 <a.bin >b; mv b a.bin; git status --short; rm -r .git/lfs/objects";
    assert_eq!(bench.shell(script).await.unwrap(), " M a.bin\n");
    assert_eq!(bench.user_runs("find .git/lfs"), objects);
}

#[tokio::test]
#[ignore = "needs git"]
async fn git_does_not_wait_for_an_editor() {
    let Some(bench) = repository(&["git commit"]).await else { return };
    let amend = json!({ "command": "git commit --amend --allow-empty", "timeout_ms": 20_000 });
    bench.call("shell", amend).await.unwrap();
}

#[tokio::test]
#[ignore = "needs git"]
async fn an_upstream_is_stored_and_no_other_setting_is() {
    let Some(bench) = repository(&["git"]).await else { return };
    bench.user_runs("git init -q --bare build/remote; git remote add origin build/remote; git push -q origin main:topic");
    let upstreams =
        || bench.user_runs("git config --get-regexp '^(branch|core.fsmonitor)' || true");
    bench.shell("git switch topic").await.unwrap();
    bench.shell("git switch -c new && git push -u origin new").await.unwrap();
    bench.shell("git branch -D topic").await.unwrap();
    let expected = "branch.new.remote origin\nbranch.new.merge refs/heads/new\n";
    assert_eq!(upstreams(), expected);

    let output = bench
        .shell("git push -u ./build/remote new; git config core.fsmonitor evil")
        .await
        .unwrap();
    assert!(output.contains(r#"were not stored: ["branch.remote", "core.fsmonitor"]"#), "{output}");
    assert_eq!(upstreams(), expected);
}

#[tokio::test]
#[ignore = "needs git and ssh-keygen"]
async fn a_signed_commit_gets_a_hint_that_works() {
    let Some(bench) = repository(&["git commit"]).await else { return };
    bench.user_runs(
        "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id; git config gpg.format ssh
         git config commit.gpgsign true; git config user.signingkey '~/.ssh/id'",
    );
    let hint = "Git signs with the key \"~/.ssh/id\", which the sandbox hides. If the task needs it, \
        call again with `escalate`, and the word `command` before it.";
    assert_fails(bench.shell("git commit --allow-empty -m two").await, hint);

    bench.user.answers(|| Decision::AllowOnce);
    let again =
        json!({ "command": "command git commit --allow-empty -m two", "escalate": "to sign" });
    bench.call("shell", again).await.unwrap();
    assert!(bench.user_runs("git cat-file commit HEAD").contains("SSH SIGNATURE"));
}
