//! What the user is asked, and what their answer covers.

use std::fs;

use exec_env::{Local, LocalFolder};
use serde_json::json;
use turn_core::{
    ApprovalPolicy, ApprovalRequest, Approver, CancellationToken, Decision, Permissions,
    SandboxMode,
};

use crate::bench::{Bench, REFUSED, assert_fails, workspace};

contract! {
    [guarded, untrusted, memory]:
    writes_beyond_the_workspace_are_asked_about,
    a_standing_approval_covers_only_those_files,
}
contract! { [guarded, untrusted, remote, memory]: read_only_asks_about_every_write }
contract! {
    [guarded, untrusted]:
    links_do_not_lead_out_unasked,
    an_approval_lapses_if_the_target_or_the_content_changes,
    a_standing_approval_covers_only_that_command,
    with_nobody_to_ask_the_refusal_says_how_to_allow_it,
}

async fn writes_beyond_the_workspace_are_asked_about(bench: Bench) {
    bench.edit("inside", "", "new").await.unwrap();
    let beyond = ["../outside/a", ".git/config", "nested/.GIT/config"];
    for name in beyond {
        bench.put(name, "old\n");
        assert_fails(bench.edit(name, "old", "new").await, REFUSED);
        assert_eq!(bench.text(name), "old\n");
    }
    assert_eq!(
        bench.user.details()[1],
        "--- .git/config\n+++ .git/config\n@@ -1 +1 @@\n-old\n+new\n"
    );

    bench.user.answers(|| Decision::AllowOnce);
    let bench = bench.in_mode(SandboxMode::WorkspaceWrite);
    bench.edit(beyond[0], "old", "new").await.unwrap();
    let bench = bench.in_mode(SandboxMode::DangerFullAccess);
    bench.edit(beyond[1], "old", "new").await.unwrap();
    assert_eq!([bench.text(beyond[0]), bench.text(beyond[1])], ["new\n", "new\n"]);
    assert_eq!(bench.user.details().len(), 4);
}

async fn a_standing_approval_covers_only_those_files(bench: Bench) {
    bench.user.answers(|| Decision::AllowForTurn);
    let write = |path, new| ("edit_file", json!({ "path": path, "old": "", "new": new }));
    bench.reply(&[write(".git/a", "1"), write(".git/a", "2"), write(".git/b", "3")]).await;
    assert_eq!((bench.user.details().len(), bench.text(".git/a")), (2, "2".to_owned()));
}

async fn read_only_asks_about_every_write(bench: Bench) {
    let bench = bench.in_mode(SandboxMode::ReadOnly);
    assert_fails(bench.edit("a", "", "new").await, REFUSED);
    assert_eq!(bench.bytes("a"), None);
}

async fn links_do_not_lead_out_unasked(bench: Bench) {
    bench.put("../outside/a", "old");
    bench.put(".git/config", "old");
    for (link, target) in [("file", "../outside/a"), ("folder", "../outside"), ("git", ".git")] {
        bench.link(link, target);
    }
    for name in ["file", "folder/a", "git/config"] {
        assert_fails(bench.edit(name, "old", "new").await, REFUSED);
    }
    assert_fails(bench.edit("folder/deep/b", "", "new").await, REFUSED);
    assert_fails(bench.patch("*** Delete File: folder/a").await, REFUSED);
    bench.link("dangling", "../outside/b");
    bench.edit("dangling", "", "new").await.unwrap_err();
    assert_eq!(fs::read_dir(bench.path("../outside")).unwrap().count(), 1);
}

async fn an_approval_lapses_if_the_target_or_the_content_changes(bench: Bench) {
    for name in ["../outside/a", "../outside/b"] {
        bench.put(name, "old");
    }
    bench.link("link", "../outside/a");
    let (link, b) = (bench.path("link"), bench.path("../outside/b"));
    bench.user.answers(move || {
        fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink("../outside/b", &link).unwrap();
        Decision::AllowOnce
    });
    assert_fails(bench.edit("link", "old", "new").await, "the action changed while");

    bench.user.answers(move || fs::write(&b, "the user's").map(|()| Decision::AllowOnce).unwrap());
    assert_fails(bench.edit("link", "old", "new").await, "has changed");
    assert_eq!([bench.text("../outside/a"), bench.text("link")], ["old", "the user's"]);
}

async fn a_standing_approval_covers_only_that_command(bench: Bench) {
    let (first, second) = ("echo 1 >>../outside/log", "echo 2 >>../outside/log");
    let run = |command| ("shell", json!({ "command": command, "escalate": "to log" }));
    assert_eq!(bench.reply(&[run(first)]).await[0].to_text(), REFUSED);
    bench.user.answers(|| Decision::AllowForTurn);
    bench.reply(&[run(first), run(first), run(second)]).await;
    assert_eq!(bench.user.details(), [first, first, second]);
    assert_eq!(bench.text("../outside/log"), "1\n1\n2\n");
}

async fn with_nobody_to_ask_the_refusal_says_how_to_allow_it(mut bench: Bench) {
    bench.permit(Permissions::default().approval(ApprovalPolicy::Never));
    let escalated = bench.call("shell", json!({ "command": "true", "escalate": "why not" })).await;
    assert_fails(escalated, "sandbox_mode = \"danger-full-access\"");
    assert_fails(bench.edit("../outside/a", "", "a").await, "This writes \"/outside/a\", which");
}

#[tokio::test]
async fn a_remote_command_needs_approval_unless_its_mode_is_enforced() {
    assert_fails(Bench::untrusted().await.shell("true").await, REFUSED);
    assert_fails(Bench::remote().await.in_mode(SandboxMode::ReadOnly).shell("true").await, REFUSED);
    Bench::untrusted().await.in_mode(SandboxMode::DangerFullAccess).shell("true").await.unwrap();
    Bench::remote().await.edit("../outside/a", "", "a").await.unwrap();
}

#[tokio::test]
async fn a_command_that_cannot_be_confined_needs_approval() {
    let bench = Bench::of(Local::new(LocalFolder::new("/").unwrap()), workspace().0);
    assert_fails(bench.shell("true").await, REFUSED);
    bench.user.answers(|| Decision::AllowOnce);
    bench.shell("true").await.unwrap();
    assert!(bench.user.asked.lock()[0].reason.starts_with("This command runs with no sandbox: "));
}

#[tokio::test]
async fn a_request_gives_the_models_reason_and_names_what_it_grants() {
    let bench = Bench::guarded().await;
    bench.user.answers(|| Decision::AllowForTurn);
    let run = |why: &str| ("shell", json!({ "command": "echo\necho", "escalate": why }));
    bench.reply(&[run("to\n\x1blog"), run("the grant still covers this")]).await;
    bench.reply(&[run(&"é".repeat(9_000))]).await;
    bench.edit(".git/a", "", "a").await.unwrap();

    let asked = bench.user.asked.lock();
    assert_eq!(asked[0].reason, "This command runs outside the sandbox. The model says: to log");
    assert!(asked[1].reason.ends_with("é...") && asked[1].reason.len() < 999);
    assert_eq!([&asked[0].grant, &asked[2].grant], ["shell `echo echo`", "edit_file on .git/a"]);
}

#[tokio::test]
async fn a_command_that_is_cancelled_at_its_question_was_not_run() {
    struct Cancelling(CancellationToken);
    #[turn_core::async_trait]
    impl Approver for Cancelling {
        async fn decide(&self, _: &ApprovalRequest) -> Decision {
            self.0.cancel();
            std::future::pending().await
        }
    }
    let (mut bench, token) = (Bench::untrusted().await, CancellationToken::new());
    bench.turn = bench.turn.cancellation(token.clone()).approver(Cancelling(token));
    assert_fails(bench.shell("true").await, "The call was not run: the turn was cancelled.");
}
