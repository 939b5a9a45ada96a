//! Sessions are opened, listed, loaded and closed.

use std::{collections::BTreeSet, fs};

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Bench, Editor, NO_SANDBOX, Reply, call, say};

#[tokio::test]
async fn a_later_version_is_answered_with_ours_and_a_session_offers_its_commands() {
    let bench = Bench::new([]).await;
    let mut editor = bench.editor().await;
    editor.request("initialize", json!({ "protocolVersion": 9 })).await;
    let params = json!({ "cwd": bench.path("project"), "mcpServers": [] });
    editor.session =
        editor.request("session/new", params).await["result"]["sessionId"].as_str().unwrap().into();
    editor.until("available_commands_update").await;
    assert_snapshot!(editor.transcript().replace(env!("CARGO_PKG_VERSION"), "[VERSION]"));
}

#[tokio::test]
async fn a_session_that_cannot_open_says_why_and_what_to_try() {
    let bench = Bench::new([]).await;
    bench.write("home/config.toml", "");
    bench.write("project/.turnstep/config.toml", "model_provider = 'theirs'");
    bench.write("typo/.turnstep/config.toml", "modle = 'm'");
    let mut editor = bench.editor().await;
    for cwd in [bench.path("project"), bench.path("typo"), bench.path("gone"), "project".into()] {
        editor.request("session/new", json!({ "cwd": cwd, "mcpServers": [] })).await;
    }
    assert_snapshot!(editor.transcript());
    assert!(!bench.path("home/sessions").exists());
}

#[tokio::test]
async fn sessions_in_different_folders_run_side_by_side() {
    let bench = Bench::new([Reply::Hang("Well"), say("Hello.")]).await;
    bench.write("other/AGENTS.md", "Be brief.");
    let mut editor = Editor::start(&bench, &["-c", "model=flagged"], json!({})).await;
    editor.open(json!([])).await;
    let (slow, first) = (editor.begin("Think.").await, editor.session.clone());
    editor.until("Well").await;

    editor.open_in("other", json!([])).await;
    editor.cancel().await;
    assert_eq!(editor.prompt("Hi.").await, "end_turn");
    assert!(!editor.transcript().contains("cancelled"));
    let seen = bench.model.requests().into_iter();
    let seen: Vec<_> =
        seen.map(|it| (it["model"].clone(), it.to_string().contains("Be brief."))).collect();
    assert_eq!(seen, [(json!("flagged"), false), (json!("flagged"), true)]);

    editor.session = first;
    editor.cancel().await;
    assert_eq!(editor.stop_reason(slow).await, "cancelled");
}

#[tokio::test]
async fn a_loaded_session_shows_its_history_and_goes_on() {
    let thought = vec![json!({ "reasoning_content": "Hm." }), json!({ "content": "Done." })];
    let bench = Bench::new([
        call("edit_file", json!({ "path": "a.txt", "old_string": "", "new_string": "one\n" })),
        Reply::Whole(thought, "stop"),
        say("A summary."),
        Reply::Hang("Well"),
        call("shell", json!({ "command": "echo pid=$$; exec sleep 600" })),
        say("Welcome back."),
    ])
    .await;
    bench.configure(NO_SANDBOX);
    let mut editor = bench.session(json!([])).await;
    editor.prompt("Write.").await;
    editor.prompt("/compact").await;
    editor.begin("Think.").await;
    editor.until("Well").await;
    editor.cancel().await;
    editor.begin("Sleep.").await;
    editor.until("```\\npid=").await;
    let id = editor.session.clone();
    editor.leave(Some(Signal::KILL)).await;

    let mut editor = bench.editor().await;
    editor.reopen("session/load", &id).await;
    assert_snapshot!(editor.transcript());
    assert_eq!(editor.prompt("Hi.").await, "end_turn");
    assert!(bench.model.last_request().contains("A summary."));
}

#[tokio::test]
async fn another_editor_can_resume_a_session_once_it_is_closed() {
    let bench = Bench::new([say("Noted."), Reply::Hang("Well"), say("Blue.")]).await;
    let (mut first, mut second) = (bench.session(json!([])).await, bench.editor().await);
    first.prompt("I like blue.").await;
    let (id, running) = (first.session.clone(), first.begin("Think.").await);
    first.until("Well").await;
    second.reopen("session/resume", "last").await;
    second.reopen("session/resume", &id).await;

    assert_eq!(
        first.request("session/close", json!({ "sessionId": id })).await["result"],
        json!({})
    );
    assert_eq!(first.stop_reason(running).await, "cancelled");
    assert_eq!(first.prompt_with(json!([])).await["error"]["code"], -32002);
    second.reopen("session/resume", &id).await;
    assert_snapshot!(second.transcript());
    second.prompt("What do I like?").await;
    assert!(bench.model.last_request().contains("I like blue."));
}

#[tokio::test]
async fn the_list_has_a_folders_used_sessions_page_by_page() {
    let bench = Bench::new([say("Hello."), say("Hello.")]).await;
    bench.write("other/file", "");
    std::os::unix::fs::symlink("project", bench.path("link")).unwrap();
    let mut editor = bench.session(json!([])).await;
    for folder in ["other", "project"] {
        editor.open_in(folder, json!([])).await;
        editor.prompt(&format!("Hi, {folder}.")).await;
    }
    for copy in 0..100 {
        fs::copy(bench.journal(&editor.session), bench.journal(&copy.to_string())).unwrap();
    }

    let (mut params, mut pages) = (json!({ "cwd": bench.path("link") }), Vec::<Vec<Value>>::new());
    while pages.is_empty() || params["cursor"].is_string() {
        let page = &editor.request("session/list", params.clone()).await["result"];
        pages.push(page["sessions"].as_array().unwrap().clone());
        params["cursor"] = page["nextCursor"].clone();
        assert!(pages.len() <= 2);
    }
    let ids: BTreeSet<_> = pages.iter().flatten().map(|it| it["sessionId"].as_str()).collect();
    assert_eq!((pages[0].len(), pages[1].len(), ids.len()), (100, 1, 101));
    assert_eq!(
        (&pages[1][0]["title"], &pages[1][0]["cwd"]),
        (&json!("Hi, project."), &params["cwd"])
    );

    let of_all = editor.request("session/list", json!({})).await;
    assert_eq!(of_all["result"]["sessions"][0]["cwd"], json!(bench.path("project")));
    assert_eq!(
        editor.request("session/list", json!({ "cursor": "?" })).await["error"]["code"],
        -32602
    );
}
