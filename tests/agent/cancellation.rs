//! Promise 7: every wait ends, nothing is published, every call has a result, and no child is left.

use std::{future::pending, io::Read, sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};
use turnstep::{
    ApprovalRequest, Approver, Decision, Event, Extensions, Item, LocalFolder, ModelError,
    ModelErrorKind, Permissions, Readiness, SandboxMode, Turn, TurnError, async_trait,
    capture::{SourceError, WorldSource},
    exec,
    mcp::ApprovalMode,
    testing::{InMemory, ScriptedModel},
};

use crate::support::*;

/// Never ends while it is shut, and counts the futures that wait at it.
#[derive(Clone)]
struct Gate(watch::Sender<bool>, Arc<Semaphore>);

impl Gate {
    fn new(is_shut: bool) -> Self {
        Self(watch::Sender::new(is_shut), Arc::new(Semaphore::new(9)))
    }

    async fn pass(self) {
        let _waiting = self.1.acquire().await;
        if *self.0.borrow() {
            pending().await
        }
    }

    fn waiting(&self) -> usize {
        9 - self.1.available_permits()
    }
}

#[async_trait]
impl Approver for Gate {
    async fn decide(&self, _: &ApprovalRequest) -> Decision {
        self.clone().pass().await;
        Decision::Refuse
    }
}

#[async_trait]
impl WorldSource for Gate {
    async fn capture(&self, _: &Turn, _: &mut Extensions) -> Result<Option<String>, SourceError> {
        self.clone().pass().await;
        Ok(None)
    }
}

#[tokio::test(start_paused = true)]
async fn promise_7_cancellation_is_prompt_and_clean() {
    let mut histories = String::new();
    let waits = "environment start listing source model retry approval call tool summary";
    for wait in waits.split(' ') {
        let (bank, files, gate) =
            (bank("dollars"), InMemory::new().required(true), Gate::new(true));
        let (model, mut config, shut) = (ScriptedModel::new(), bank.config(), gate.clone());
        let mut slow_down = ModelError::new(ModelErrorKind::Unavailable, "later");
        slow_down.retry_after = Some(Duration::from_secs(200));
        let held = gate.clone();
        let mut builder = agent(&model).environment(files.clone()).approver(gate.clone());
        builder = builder.tool(tool("own", move |_| held.clone().pass()));
        let never = thinking(gate.clone().pass(), Err(slow_down.clone()));
        match wait {
            "environment" => files.set_readiness(Readiness::Starting),
            "start" => bank.on_start(pending),
            "listing" => bank.on_list(|_| pending()),
            "source" => builder = builder.sources(|it| it.world_source("never", shut)),
            "model" => drop(model.clone().then(never)),
            "retry" => drop(model.clone().fail(slow_down)),
            "approval" => config = config.approval(ApprovalMode::Prompt),
            "call" => bank.on_call("transfer", |_| pending::<String>()),
            "tool" => drop(model.clone().reply(calling(["own", BALANCE]))),
            _ => {
                let overflow = ModelError::new(ModelErrorKind::ContextOverflow, "too long");
                drop(model.clone().reply(calling([BALANCE])).fail(overflow).then(never));
            }
        }
        let model = model.reply(calling([TRANSFER, BALANCE]));
        let runtime = serving(config).await;
        let session = started(builder.mcp(runtime.clone())).await;

        let turn = session.prompt("Go.");
        sleep(Duration::from_secs(1)).await;
        let (waiting, requests, cancelled_at) =
            (gate.waiting(), model.requests().len(), Instant::now());
        turn.control().cancel();
        let (events, outcome) = timeout(Duration::from_secs(9), follow(turn)).await.expect(wait);
        assert!(matches!(outcome, Err(TurnError::Cancelled)), "{wait}");
        assert!(matches!(events.last(), Some(Event::TurnCancelled { .. })), "{wait}");
        assert_eq!((cancelled_at.elapsed(), gate.waiting()), (Duration::ZERO, 0), "{wait}");

        // Nothing goes on behind the caller's back, and the server is told.
        sleep(Duration::from_secs(5)).await;
        assert_eq!(model.requests().len(), requests, "{wait}");
        let (calls, told) = (bank.log().calls.len(), bank.log().cancelled);
        histories += &format!(
            "{wait}: {waiting} dropped, {requests} requests, {calls} calls, {told} told\n"
        );
        let history = session.history().await.unwrap();
        assert_well_formed(&history);
        assert_eq!(history.is_empty(), requests == 0, "{wait}");
        if let Some(Item::Results(results)) = history.last() {
            histories.extend(results.iter().map(|it| format!("  {}\n", it.output.to_text())));
        }
        runtime.shutdown().await;
    }
    insta::assert_snapshot!(histories, @"
    environment: 0 dropped, 0 requests, 0 calls, 0 told
    start: 0 dropped, 0 requests, 0 calls, 0 told
    listing: 0 dropped, 0 requests, 0 calls, 0 told
    source: 1 dropped, 0 requests, 0 calls, 0 told
    model: 1 dropped, 1 requests, 0 calls, 0 told
    retry: 0 dropped, 1 requests, 0 calls, 0 told
    approval: 1 dropped, 1 requests, 0 calls, 0 told
      The call was not run: the turn was cancelled.
      The call was not run: the turn was cancelled.
    call: 0 dropped, 1 requests, 1 calls, 1 told
      The turn was cancelled while the call ran, so its outcome is unknown. Check what it did before you repeat it.
      The call was not run: the turn was cancelled.
    tool: 1 dropped, 1 requests, 0 calls, 0 told
      The turn was cancelled while the call ran, so its outcome is unknown. Check what it did before you repeat it.
      The call was not run: the turn was cancelled.
    summary: 1 dropped, 3 requests, 1 calls, 0 told
      ran balance
    ");
}

#[tokio::test(start_paused = true)]
async fn promise_7_a_cancelled_capture_publishes_nothing() {
    let (files, gate, model) =
        (InMemory::new(), Gate::new(false), ScriptedModel::new().say("").say(""));
    let builder = agent(&model).environment(files.clone());
    let session = started(builder.sources(|it| it.world_source("gate", gate.clone()))).await;
    session.prompt("One.").await.unwrap();

    files.set_file("AGENTS.md", "New.");
    gate.0.send_replace(true);
    let turn = session.prompt("Two.");
    sleep(Duration::from_secs(1)).await;
    assert_eq!(gate.waiting(), 1, "the capture has read the files, and waits for the source");
    turn.control().cancel();
    turn.await.unwrap_err();

    gate.0.send_replace(false);
    session.prompt("Three.").await.unwrap();
    insta::assert_snapshot!(model.requests()[1].world()[1], @r#"
    <world kind="instructions" name="/project/AGENTS.md" change="added">
    New.
    </world>
    <world kind="files" name="local">
    created: AGENTS.md
    </world>
    "#);
}

#[tokio::test]
async fn promise_7_no_child_is_left() {
    let folder = project([]);
    let pipe = folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let command = serde_json::json!({ "command": "exec 3>pipe; sleep 600 & echo up; sleep 600" });
    let builder = agent(&ScriptedModel::new().call("shell", command))
        .environment(exec::Local::new(LocalFolder::new(&folder).unwrap()))
        .permissions(Permissions::default().sandbox(SandboxMode::DangerFullAccess));
    let session = started(builder.tool(exec::shell(&[]))).await;

    // The pipe ends when the last process that holds it does.
    let (tell, ended) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        tell.send(std::fs::File::open(pipe).unwrap().read(&mut [0]).unwrap())
    });
    let mut turn = session.prompt("Go.");
    while !matches!(turn.next_event().await.unwrap(), Event::CallProgress { .. }) {}
    turn.control().cancel();
    turn.await.unwrap_err();
    assert_eq!(timeout(Duration::from_secs(60), ended).await.unwrap(), Ok(0));
    drop(session);
}
