//! The user's credentials reach the model only with the user's approval.

use exec_env::Remote;
use serde_json::json;
use turn_core::{Decision, Environment, SandboxMode};

use crate::bench::{Bench, REFUSED, assert_fails, confined, rerun, role, workspace};

const STORES: [&str; 6] = [
    ".ssh/id",
    ".aws/credentials",
    ".netrc",
    ".config/gh/hosts.yml",
    ".codex/auth.json",
    ".pgpass",
];

const NPMRC: &str = "registry=https://npm.test/\n//npm.test/:_authToken=hush\n";
const CENSORED: &str = "registry=https://npm.test/\n# a secret is left out here\n";

/// The bench's home is `../outside`.
fn with_credentials(bench: Bench) -> Bench {
    for name in STORES {
        bench.put(&format!("../outside/{name}"), "hush\n");
    }
    bench.put("../outside/.npmrc", NPMRC);
    bench.put("../outside/keys/linked", "hush\n");
    bench.link("../outside/.ssh/linked", "../keys/linked");
    bench.link("planted", "../outside/.ssh/id");
    bench
}

#[tokio::test]
async fn a_command_finds_the_stores_empty_and_is_told_why() {
    for mode in [SandboxMode::WorkspaceWrite, SandboxMode::ReadOnly] {
        let bench = with_credentials(Bench::guarded().await.in_mode(mode));
        let Some(bench) = confined(bench).await else { return };
        assert_eq!(bench.shell("grep -Rs hush .. || :").await.unwrap(), "");
        assert_eq!(bench.shell("cat ../outside/.npmrc").await.unwrap(), CENSORED);
        assert_fails(bench.shell("cat ../outside/.ssh/id").await, "~/.ssh holds credentials");

        bench.user.answers(|| Decision::AllowOnce);
        let call = json!({ "command": "cat planted", "escalate": "to log in" });
        assert_eq!(bench.call("shell", call).await.unwrap(), "Exit status: 0\nhush\n");
    }
}

#[tokio::test]
async fn the_file_tools_ask_first_here_and_on_a_remote() {
    let (folder, cwd) = workspace();
    let home = format!("HOME={}", cwd.with_file_name("outside").display());
    let remote = Remote::builder("box", ["env", &home, "sh"], cwd).start().await;
    remote.started().await;
    for bench in [Bench::guarded().await, Bench::of(remote, folder)].map(with_credentials) {
        let names = STORES.iter().chain(&[".ssh/linked"]).map(|name| format!("~/{name}"));
        for name in names.chain(["planted".to_owned()]) {
            assert_fails(bench.read(&name).await, REFUSED);
            assert_fails(
                bench.patch(&format!("*** Update File: {name}\n*** Move to: a")).await,
                REFUSED,
            );
        }
        bench.user.answers(|| Decision::AllowOnce);
        assert_eq!(bench.read("~/.ssh/id").await.unwrap(), "hush\n");
        assert_eq!(bench.read("~/.npmrc").await.unwrap(), CENSORED);
        assert_fails(bench.edit("~/.npmrc", "", CENSORED).await, "holds credentials");
        assert_eq!(bench.text("../outside/.npmrc"), NPMRC);
    }
}

#[tokio::test]
async fn every_config_that_git_reads_loses_its_secrets() {
    let bench = Bench::guarded().await;
    bench.put("../outside/.gitconfig", "[include]\npath = more\n");
    bench.put("../outside/more", "[github]\ntoken = hush\n");
    bench.put(".git/config", "[remote \"a\"]\nurl = https://me:hush@git.test/a\n");
    let shown = "[remote \"a\"]\nurl = https://git.test/a\n";
    assert_eq!(bench.read(".git/config").await.unwrap(), shown);
    let Some(bench) = confined(bench).await else { return };
    assert_eq!(bench.shell("cat .git/config; grep -Rs hush .. || :").await.unwrap(), shown);
}

#[tokio::test]
async fn no_command_inherits_a_credential_and_moved_stores_are_hidden() {
    let withheld = [
        ("MYSQL_PWD", "hush"),
        ("DB_PASS", "hush"),
        ("SSHPASS", "hush"),
        ("REDISCLI_AUTH", "hush"),
        ("SQL", "Server=db;Password=hush"),
        ("JDBC", "jdbc:postgresql://db/app?user=a&password=hush"),
        ("MYSQL_DSN", "app:hush@tcp(db:3306)/app"),
        ("DATABASE", "jdbc:oracle:thin:app/hush@db"),
        ("PEM", "-----BEGIN PRIVATE KEY-----\nhush"),
    ];
    let kept = [
        ("DATABASE_URL", "postgres://app:hush@db:5432/app", "postgres://app@db:5432/app"),
        ("PIP_INDEX_URL", "https://hush@pypi.test/simple", "https://pypi.test/simple"),
        ("GIT_CONFIG_VALUE_0", "Authorization: Bearer hush", ""),
        ("MAX_TOKENS", "100", "100"),
        ("JAVA_OPTS", "-Xmx2g -DtrustStorePassword=hush", "-Xmx2g"),
        ("REPO_URL", "git@git.test:a/b", "git@git.test:a/b"),
        ("RUSTFLAGS", "-C link-arg=-s --cfg key=\"a\"", "-C link-arg=-s --cfg key=\"a\""),
    ];
    if role().is_none() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("cluster"), "hush").unwrap();
        let name = "credentials::no_command_inherits_a_credential_and_moved_stores_are_hidden";
        let mut test = rerun(name, "child");
        test.envs(withheld).envs(kept.map(|(name, value, _)| (name, value)));
        let report = test.env("KUBECONFIG", folder.path().join("cluster")).output().unwrap();
        return assert!(
            String::from_utf8_lossy(&report.stdout).contains(" 1 passed"),
            "{report:?}"
        );
    }
    let variables = Bench::local().await.shell("env").await.unwrap();
    assert!(!variables.contains("hush"), "{variables}");
    for (name, _, value) in kept {
        assert!(variables.lines().any(|line| line == format!("{name}={value}")), "{name}");
    }
    assert_fails(Bench::local().await.shell(": ${DB_PASS?}").await, "not given $DB_PASS");
    let Some(bench) = confined(Bench::guarded().await).await else { return };
    assert_eq!(bench.shell("cat \"$KUBECONFIG\"").await.unwrap(), "");
}
