//! One test for each promise in ARCHITECTURE.md. The seventh has `cancellation.rs`.

use std::{
    fs::File,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use tokio::{sync::Notify, time::Instant};
use turnstep::{
    Event, LocalFolder, ModelError, ModelErrorKind, Permissions, Prompt, Reply, SandboxMode,
    Secrets, Tool, ToolSpec, Turn, async_trait,
    capture::{Capturer, SourceError, Sources, ToolSource},
    mcp::ApprovalMode,
    testing::{InMemory, ScriptedModel},
};

use crate::support::*;

/// Gives a new version of its tool whenever it is asked.
#[derive(Default)]
struct Versions(AtomicUsize);

#[async_trait]
impl ToolSource for Versions {
    async fn tools(&self, _: &Turn) -> Result<Arc<[Tool]>, SourceError> {
        let version = format!("version {}", self.0.fetch_add(1, SeqCst));
        let spec = ToolSpec::new("moving", &*version, serde_json::json!({}));
        Ok([Tool::dynamic(spec, move |_, _| ready(version.clone()))].into())
    }
}

#[tokio::test(start_paused = true)]
async fn promise_1_one_capture() {
    let model = ScriptedModel::new().reply(calling(["moving"])).reply(calling(["moving"])).say("");
    let session = started(agent(&model).sources(|it| it.tool_source(Versions::default()))).await;
    session.prompt("Go.").await.unwrap();

    let requests = model.requests();
    for (step, version) in ["version 0", "version 1"].into_iter().enumerate() {
        assert_eq!(about(&requests[step], "moving"), version);
        assert_eq!(results(&requests[step + 1]), [version]);
    }
}

#[tokio::test(start_paused = true)]
async fn promise_2_the_turn_holds() {
    let (bank, other) = (bank("dollars"), ScriptedModel::new().say("From the other model."));
    let runtime = serving(bank.config().approval(ApprovalMode::Prompt)).await;
    let changed = Arc::new(Notify::new());
    let wait = changed.clone();
    let model = ScriptedModel::new()
        .then(thinking(async move { wait.notified().await }, Ok(calling([BALANCE]))))
        .reply(calling([BALANCE]))
        .say("From the first model.");
    let session = started(agent(&model).mcp(runtime.clone())).await;

    let mut turn = session.prompt("Go.");
    while !matches!(turn.next_event().await, Some(Event::StepStarted { .. })) {}
    session.set_model(other.clone().reply(calling([BALANCE])).say(""));
    runtime.configure(only(bank.config().approval(ApprovalMode::Approve))).await;
    changed.notify_one();
    assert_eq!(turn.await.unwrap().text, "From the first model.");
    assert_eq!(bank.log().calls.len(), 0, "a reload loosened the approval mode");

    assert_eq!(session.prompt("Again.").await.unwrap().text, "From the other model.");
    session.prompt("Once more.").await.unwrap();
    assert_eq!(bank.log().calls.len(), 1, "a new Turn takes the new mode");
}

#[tokio::test(start_paused = true)]
async fn promise_2_a_reload_may_tighten_at_once() {
    let bank = bank("dollars");
    let runtime = serving(bank.config()).await;
    let (reloaded, stricter) =
        (runtime.clone(), only(bank.config().approval(ApprovalMode::Prompt)));
    let model = ScriptedModel::new()
        .then(thinking(async move { reloaded.configure(stricter).await }, Ok(calling([BALANCE]))))
        .reply(calling([BALANCE]))
        .say("");
    started(agent(&model).mcp(runtime)).await.prompt("Go.").await.unwrap();
    assert!(results(&model.requests()[2])[0].contains("needs the user's approval"));
}

#[tokio::test(start_paused = true)]
async fn promise_3_fresh_steps() {
    let folder = project([("AGENTS.md", "Indent with tabs.")]);
    let (rules, bank) = (folder.path().join("AGENTS.md"), bank("dollars"));
    let server = bank.clone();
    bank.on_call("balance", move |_| {
        // Neither the size nor the modification time shows this edit.
        let modified = rules.metadata().unwrap().modified().unwrap();
        write(&rules, "Indent with dots.");
        File::options().write(true).open(&rules).unwrap().set_modified(modified).unwrap();
        let server = server.clone();
        async move { server.set(transfer("cents")).await }
    });
    bank.on_list(|page| async {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        Some(page)
    });
    let model = ScriptedModel::new().reply(calling([BALANCE])).say("");
    let builder = agent(&model).environment(LocalFolder::new(&folder).unwrap());
    started(builder.mcp(serving(bank.config()).await)).await.prompt("Go.").await.unwrap();

    let next = &model.requests()[1];
    assert_eq!(about(next, TRANSFER), "cents");
    assert!(next.world()[1].contains("Indent with dots."), "{:?}", next.world());
}

#[tokio::test(start_paused = true)]
async fn promise_4_a_retry_is_the_same_request() {
    let bank = bank("dollars");
    let model = ScriptedModel::new()
        .reply(calling([TRANSFER]))
        .cut("Sen")
        .fail(ModelError::new(ModelErrorKind::Unavailable, "overloaded"))
        .say("Sent.");
    let session = started(agent(&model).mcp(serving(bank.config()).await)).await;
    assert_eq!(session.prompt("Go.").await.unwrap().text, "Sent.");

    let requests = model.requests();
    assert_eq!((&requests[1].bytes, &requests[1].bytes), (&requests[2].bytes, &requests[3].bytes));
    assert_eq!(bank.log().calls.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn promise_5_no_drift() {
    let bank = bank("dollars");
    let server = bank.clone();
    let change = async move { server.set(transfer("cents")).await };
    let model = ScriptedModel::new()
        .then(thinking(change, Ok(calling([TRANSFER, BALANCE]))))
        .call(TRANSFER, serde_json::json!({ "amount": "lots" }))
        .say("");
    started(agent(&model).mcp(serving(bank.config()).await)).await.prompt("Go.").await.unwrap();

    let ran: Vec<_> = bank.log().calls.into_iter().map(|call| call.name).collect();
    assert_eq!(ran, ["balance"]);
    insta::assert_debug_snapshot!(model.requests().iter().flat_map(results).collect::<Vec<_>>(), @r#"
    [
        "The call was not sent: the MCP server `bank` changed this tool after you saw it. Read its new definition, and call it again if that still fits.",
        "ran balance",
        "The call was not run: the arguments do not fit the tool's schema.\n- /amount: \"lots\" is not of type \"integer\"",
    ]
    "#);
}

#[tokio::test(start_paused = true)]
async fn promise_6_atomic_revisions() {
    let (old, new) = (bank("dollars"), bank("cents"));
    let runtime = serving(old.config()).await;
    let (turn, mut capturer) =
        (Turn::builder().build(), Capturer::new(Sources::default().mcp(runtime.clone())));
    let mut steps = capturer.steps(&Secrets::default());
    let first = steps.capture(&turn, &[]).await.unwrap();

    runtime.configure(only(new.config())).await;
    let second = steps.capture(&turn, &[]).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(600)).await;
    assert_eq!(old.log().connections, 1, "the old Step still holds its connection");

    run_on(first, calling([TRANSFER])).await;
    assert_eq!((old.log().calls.len(), new.log().calls.len()), (1, 0));

    let dropped_at = Instant::now();
    old.wait_until(|log| log.connections == 0).await;
    assert_eq!((dropped_at.elapsed().as_secs(), new.log().connections), (0, 1));
    drop(second);
}

#[tokio::test(start_paused = true)]
async fn promise_8_history_only_grows() {
    let files = InMemory::new().with_file("AGENTS.md", "One.");
    let (edited, bank) = (files.clone(), bank("dollars"));
    let server = bank.clone();
    let changes = async move {
        edited.set_file("AGENTS.md", "Two.");
        edited.set_file(".agents/skills/audit/SKILL.md", "---\ndescription: Audits.\n---\n");
        server.announce().await;
    };
    let model = ScriptedModel::new()
        .then(thinking(changes, Ok(calling([BALANCE]))))
        .reply(calling([BALANCE]))
        .say("Done.")
        .reply(Reply::text("Again."));
    let session = started(agent(&model).environment(files).mcp(serving(bank.config()).await)).await;
    session.prompt("Go.").await.unwrap();
    let read_only = Permissions::default().sandbox(SandboxMode::ReadOnly);
    session.prompt(Prompt::new("More.").permissions(read_only)).await.unwrap();

    let requests = model.requests();
    for pair in requests.windows(2) {
        let all_but_the_tail = &pair[0].bytes[..pair[0].bytes.len() - 2];
        assert!(pair[1].bytes.starts_with(all_but_the_tail));
    }
    insta::assert_snapshot!(requests[3].world().join("\n\n"), @r#"
    The runtime writes these world blocks. A later block replaces an earlier one of the same kind and name.
    <world kind="environment" name="local">
    directory: /project
    state: ready
    </world>
    <world kind="permissions">
    sandbox: workspace-write
    network: closed by default
    approval: nobody to ask, so a call that needs it is refused
    </world>
    <world kind="server" name="bank">
    state: ready
    </world>
    <world kind="instructions" name="/project/AGENTS.md">
    One.
    </world>

    <world kind="instructions" name="/project/AGENTS.md" change="changed">
    Two.
    </world>
    <world kind="skill" name="audit" change="added">
    Audits.
    file: /project/.agents/skills/audit/SKILL.md
    </world>
    <world kind="files" name="local">
    changed: AGENTS.md
    created: .agents/skills/audit/SKILL.md
    </world>

    <world kind="permissions" change="changed">
    sandbox: read-only
    approval: nobody to ask, so a call that needs it is refused
    </world>
    "#);
}
