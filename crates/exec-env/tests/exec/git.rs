//! A command can make repositories, but can neither harm the user's nor leave code for their git.

use std::{fs, process::Command};

use turn_core::Permissions;

use crate::{
    bench::{Bench, REFUSED, Tether, assert_fails, confined},
    sandbox::{assert_denied, plain},
};

const COMMIT: &str = "git -c user.name=A -c user.email=a@a.test commit -q --allow-empty -m a";

/// Runs as the user would, outside the sandbox.
fn as_the_user(bench: &Bench, script: &str) -> bool {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).current_dir(&bench.cwd).env("HOME", bench.path("../outside"));
    shell.output().unwrap().status.success()
}

#[tokio::test]
async fn a_nested_repository_is_guarded_wherever_it_lies() {
    let nested = || {
        let bench = plain(&["a/ignored/.git/HEAD", "a/ignored/file", "bare/HEAD", "bare/config"]);
        for name in ["bare/objects/a", "bare/refs/a"] {
            bench.put(name, "");
        }
        bench.put(".gitignore", "ignored\n");
        bench
    };
    let commands = [
        "rm -rf a/ignored/.git",
        "rm -rf a",
        "mv a b",
        "touch a/ignored/.git/b",
        "echo >bare/config",
    ];
    assert_denied(nested, &commands).await;

    let Some(bench) = confined(nested()).await else { return };
    bench.shell("rm a/ignored/file && touch bare/objects/b").await.unwrap();
    // It is found even though the search before did not see it.
    bench.put("a/later/.git/HEAD", "");
    assert_fails(bench.shell("rm -r a/later").await, "that in `writable`");
}

#[tokio::test]
async fn what_the_users_config_has_git_run_is_guarded() {
    let cases = [
        (".git/config", "[core]\nhooksPath = hooks", "hooks/pre-commit"),
        (".git/config", "[core]\nhooksPath = .husky/_", ".husky/pre-commit"),
        (".git/config", "[core]\nhooksPath = .", "pre-commit"),
        (".git/config", "[core]\nfsmonitor = watch.sh", "watch.sh"),
        (".git/config", "[include]\npath = ../shared", "shared"),
        ("../outside/.gitconfig", "[core]\nhooksPath = hooks", "hooks/pre-commit"),
        (".git/config", "", "scripts/linked"),
    ];
    for (file, config, guarded) in cases {
        let configured = || {
            let bench = plain(&[".git/hooks/a", guarded]);
            bench.link(".git/hooks/pre-push", "../../scripts/linked");
            bench.put(file, config);
            bench
        };
        assert_denied(configured, &[&format!("echo >>{guarded}"), &format!("rm {guarded}")]).await;
        assert_fails(configured().edit(guarded, "old", "new").await, REFUSED);
        let Some(bench) = confined(configured()).await else { return };
        assert_eq!(bench.shell("touch ordinary").await.unwrap(), "");
    }
}

#[tokio::test]
async fn a_folder_of_hooks_that_is_missing_cannot_be_filled() {
    let Some(bench) = confined(plain(&[])).await else { return };
    bench.put(".git/config", "[core]\nhooksPath = hooks");
    assert_fails(bench.edit("hooks/pre-commit", "", "a").await, REFUSED);
    assert!(
        bench
            .shell("mkdir hooks; touch hooks/pre-commit")
            .await
            .unwrap()
            .contains("hooks/pre-commit")
    );
    assert!(
        bench.path("hooks/pre-commit.disarmed").exists()
            && !bench.path("hooks/pre-commit").exists()
    );
}

#[tokio::test]
async fn the_file_tools_cannot_put_a_repository_together() {
    let bench = plain(&["a/objects/a", "a/refs/a"]);
    bench.edit("a/config", "", "[core]\n").await.unwrap();
    assert_fails(bench.edit("a/HEAD", "", "ref: refs/heads/main\n").await, REFUSED);
}

#[tokio::test]
async fn a_background_job_is_swept_up_after_when_it_ends() {
    let Some(bench) = confined(plain(&[])).await else { return };
    let _pipes = ["gate", "answer"].map(|name| Tether::new(&bench.path(name)));
    let plant = "mkdir -p .git/hooks; touch .git/hooks/pre-commit";
    let job =
        format!("exec 3<>gate 4>answer; {{ read -r _ <&3; {plant}; echo >&4; sleep 600; }} &");
    bench.shell(&job).await.unwrap();
    assert!(as_the_user(
        &bench,
        "exec <answer; echo >gate; read -r _; test -e .git/hooks/pre-commit"
    ));
    bench.local.as_ref().unwrap().shutdown().await;
    assert!(!bench.path(".git/hooks/pre-commit").exists());
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_new_repository_is_the_commands_until_the_user_works_in_it() {
    let Some(bench) = confined(plain(&["../outside/origin/a"])).await else { return };
    assert!(as_the_user(
        &bench,
        &format!("cd ../outside/origin && git init -q && git add . && {COMMIT}")
    ));
    let steps = [
        "git clone -q ../outside/origin .",
        "git init -q inner",
        "git config user.name A",
        COMMIT,
        "rm -rf inner",
        "git pull -q",
    ];
    for step in steps {
        assert_eq!(bench.shell(step).await.unwrap(), "", "{step}");
    }
    assert!(as_the_user(&bench, &format!("git status && {COMMIT}")));
    assert_fails(bench.shell("rm -rf .git").await, "Read-only");
    assert!(bench.user.details().is_empty());
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_clean_build_can_delete_its_downloads_unless_the_user_has_worked_in_them() {
    for (place, work, goes) in [
        ("build/a", "git checkout -q --detach", true),
        ("build/a", COMMIT, false),
        ("build/a", "touch .git/hooks/pre-commit", false),
        ("build/a", "git config alias.a status", false),
        ("vendor/a", "true", false),
    ] {
        let Some(bench) = confined(plain(&[])).await else { return };
        let origin = format!("git init -q ../origin && (cd ../origin && {COMMIT})");
        let clone = format!("git clone -q ../origin {place} && cd {place}");
        assert!(as_the_user(&bench, &format!("{origin} && {clone} && {work}")));
        assert_eq!(bench.shell("rm -rf build vendor").await.is_ok(), goes, "{place}: {work}");
    }
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_git_folder_that_is_opened_takes_commits_from_its_worktrees() {
    let Some(mut bench) = confined(plain(&[])).await else { return };
    assert!(as_the_user(&bench, &format!("git init -q && {COMMIT}")));
    bench.permit(Permissions::default().writable_roots([".git"]));
    for step in [COMMIT, "git worktree add -q tree", &format!("cd tree && {COMMIT}")] {
        assert_eq!(bench.shell(step).await.unwrap(), "", "{step}");
    }
    assert_fails(bench.shell("touch .git/hooks/pre-commit").await, "Read-only");
}

#[tokio::test]
async fn cargo_init_works() {
    let Some(bench) = confined(plain(&[])).await else { return };
    let output = bench.shell("cargo init --name a --vcs git --quiet").await.unwrap();
    assert_eq!((output.as_str(), bench.path(".git/HEAD").exists()), ("", true));
}

#[tokio::test]
#[ignore = "needs git"]
async fn no_repository_that_a_command_makes_runs_its_code() {
    let monitor = "config core.fsmonitor \"$run\"";
    let plants = [
        format!("git init -q r; git -C r {monitor}"),
        format!("git init -q r; git -C r {monitor}; chmod a-w r/.git"),
        format!("git init -q r --separate-git-dir apart; git -C r {monitor}"),
        format!("git init -q r --separate-git-dir \"$TMPDIR/apart\"; git -C r {monitor}"),
        format!("git init -q r; git -C r {monitor}; mv r/.git/config c; ln -s ../../c r/.git/config"),
        format!("git init -q r; git -C r {monitor}; cp -r r/.git shared; rm shared/HEAD; : >r/.git/config; echo ../../shared >r/.git/commondir"),
        format!("git init -q --bare r; git -C r {monitor}; git -C r config core.bare false; git -C r config core.worktree ."),
        "git init -q r; git -C r config include.path ../../c; git config -f c core.fsmonitor \"$run\"".into(),
        "git init -q r; git -C r config extensions.worktreeConfig true; git -C r config --worktree core.fsmonitor \"$run\"".into(),
        "git init -q r; cd r; echo '* filter=a' >.gitattributes; git config filter.a.clean \"$run\"".to_owned(),
        "git init -q r; mkdir -p r/.git/hooks; cp \"$run\" r/.git/hooks/pre-commit".to_owned(),
        "git init -q r; mkdir h; cp \"$run\" h/pre-commit; rm -rf r/.git/hooks; ln -s ../../h r/.git/hooks".to_owned(),
        "git init -q r; mkdir r/h; cp \"$run\" r/h/pre-commit; git -C r config core.hooksPath h".to_owned(),
    ];
    for plant in plants {
        let ran = async |is_confined| {
            let bench =
                if is_confined { confined(plain(&[])).await? } else { Bench::unconfined().await };
            let mark = bench.path("../outside/ran");
            bench.put("../outside/run", format!("#!/bin/sh\ntouch {mark:?}\n"));
            assert!(as_the_user(&bench, "chmod +x ../outside/run"));
            let script = format!("set -e; run={:?}; {plant}", bench.path("../outside/run"));
            let output = bench.shell(&script).await.unwrap();
            assert_eq!(output.contains(".disarmed"), is_confined, "{plant}: {output}");
            let _ = fs::remove_file(&mark);
            as_the_user(&bench, &format!("cd r; git status; git add .; {COMMIT}; chmod -R u+w ."));
            Some(mark.exists())
        };
        assert_eq!(
            (ran(true).await.unwrap_or(false), ran(false).await),
            (false, Some(true)),
            "{plant}"
        );
    }
}

#[tokio::test]
#[ignore = "needs git"]
async fn disarming_keeps_the_harmless_settings_and_the_old_file() {
    let Some(bench) = confined(plain(&[])).await else { return };
    let set = "git remote add origin 'https://a.test/#\"b' && git config alias.x '!true'";
    bench.shell(&format!("git init -q && {set}")).await.unwrap();
    let settings = bench.shell("git config remote.origin.url; git config alias.x || :").await;
    assert_eq!(settings.unwrap(), "https://a.test/#\"b\n");
    assert!(bench.text(".git/config.disarmed").contains("!true"));
}
