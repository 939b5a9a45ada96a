//! A capture can be cancelled wherever it waits, and the next is as if it had never begun.

use std::{
    future::pending,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicIsize, Ordering::SeqCst},
    },
    time::Duration,
};

use exec_env::LocalFolder;
use mcp_runtime::{
    McpRuntime,
    testing::{TestServer, TestTool},
};
use parking_lot::Mutex;
use serde_json::json;
use step_capture::{CaptureError, Capturer, SourceError, Sources, ToolSource, WorldSource};
use tokio::time::{Instant, sleep};
use tool_router::Tool;
use turn_core::{
    CancellationToken, Environment, EnvironmentError, Extensions, FileChanges, Finding, Probe,
    Secrets, Turn, async_trait,
};

use crate::support::*;

/// Lets some waits pass, and then cancels the Turn and hangs.
#[derive(Clone)]
struct Trap {
    folder: LocalFolder,
    passes: Arc<AtomicIsize>,
    cancellation: Arc<Mutex<CancellationToken>>,
    batches: Arc<AtomicIsize>,
}

impl Trap {
    fn on(folder: &LocalFolder) -> Self {
        let (passes, batches) = (Arc::new((-1).into()), Arc::default());
        Self { folder: folder.clone(), passes, cancellation: Arc::default(), batches }
    }

    async fn wait(&self) {
        if self.passes.fetch_sub(1, SeqCst) == 0 {
            self.cancellation.lock().cancel();
            sleep(Duration::from_secs(9)).await;
        }
    }

    fn turn(&self) -> Turn {
        let token = CancellationToken::new();
        *self.cancellation.lock() = token.clone();
        Turn::builder().environment(self.clone()).cancellation(token).build()
    }
}

#[async_trait]
impl Environment for Trap {
    fn name(&self) -> &str {
        "local"
    }

    fn cwd(&self) -> &Path {
        self.folder.cwd()
    }

    async fn changes(&self, since: Option<u64>) -> Option<FileChanges> {
        self.wait().await;
        // Each look finds one more file, so a mark that moved on too soon would lose one.
        let mark = since.map_or(0, |since| since + 1);
        let files = [(mark.to_string().into(), turn_core::FileChange::Created)].into();
        let mut changes = FileChanges::new(mark);
        changes.files = files;
        Some(changes)
    }

    async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError> {
        self.wait().await;
        self.batches.fetch_add(1, SeqCst);
        self.folder.inspect(probes).await
    }
}

#[async_trait]
impl ToolSource for Trap {
    async fn tools(&self, _: &Turn) -> Result<Arc<[Tool]>, SourceError> {
        self.wait().await;
        Ok(Arc::default())
    }
}

#[async_trait]
impl WorldSource for Trap {
    async fn capture(
        &self,
        _: &Turn,
        store: &mut Extensions,
    ) -> Result<Option<String>, SourceError> {
        self.wait().await;
        store.insert(7u8);
        Ok(Some("Seven.".to_owned()))
    }
}

#[tokio::test(start_paused = true)]
async fn at_each_wait() {
    let (repo, input) = (Repository::new(), ["Use $audit.".to_owned()]);
    let (trap, bank) =
        (Trap::on(&repo.folder), TestServer::new([TestTool::new("pay", "")]).modern(true));
    let lister = trap.clone();
    bank.on_list(move |page| {
        let trap = lister.clone();
        async move {
            trap.wait().await;
            Some(page)
        }
    });
    let runtime = McpRuntime::builder().server("bank", bank.config()).start().await;
    let sources =
        Sources::default().mcp(runtime).tool_source(trap.clone()).world_source("n", trap.clone());
    let mut before = Capturer::new(sources);
    let known = before.steps(&Secrets::default()).capture(&trap.turn(), &[]).await.unwrap();
    repo.write("AGENTS.md", "Rules.");
    repo.write(".agents/skills/audit/SKILL.md", skill("Audits."));
    let right = before.fork().steps(&Secrets::default()).capture(&trap.turn(), &[]).await.unwrap();

    for passes in 0.. {
        let mut capturer = before.fork();
        let (mut steps, began) = (capturer.steps(&Secrets::default()), Instant::now());
        bank.announce().await;
        trap.passes.store(passes, SeqCst);
        match steps.capture(&trap.turn(), &input).await {
            Err(CaptureError::Cancelled(_)) => assert!(began.elapsed().as_secs() < 1),
            other => return assert!(other.is_ok() && passes >= 7, "{passes} {other:?}"),
        }
        trap.passes.store(-1, SeqCst);
        let next = steps.capture(&trap.turn(), &[]).await.unwrap();
        assert_eq!(json!(next), json!(right), "{passes}");
        assert_eq!(next.news(Some(known.world())), right.news(Some(known.world())), "{passes}");
        assert_eq!(next.extensions().get(), Some(&7u8));
    }
}

#[tokio::test(start_paused = true)]
async fn while_a_server_starts() {
    let (bank, turn) = (TestServer::new([]), Turn::builder().build());
    bank.on_start(pending);
    let runtime = McpRuntime::builder().server("bank", bank.config()).start().await;
    let mut capturer = Capturer::new(Sources::default().mcp(runtime));
    let mut steps = capturer.steps(&Secrets::default());
    let (outcome, ()) =
        tokio::join!(steps.capture(&turn, &[]), async { turn.cancellation().cancel() });
    assert!(matches!(outcome, Err(CaptureError::Cancelled(_))));
}

#[tokio::test]
async fn an_unchanged_environment_costs_one_round_trip() {
    let repo = Repository::at("project/a/b");
    repo.write("a/AGENTS.md", "Rules.");
    repo.write(".agents/skills/group/audit/SKILL.md", skill("Audits."));
    let (trap, mut capturer) = (Trap::on(&repo.folder), Capturer::new(Sources::default()));
    for _ in 0..2 {
        trap.batches.store(0, SeqCst);
        capturer.steps(&Secrets::default()).capture(&trap.turn(), &[]).await.unwrap();
    }
    assert_eq!(trap.batches.load(SeqCst), 1);
}
