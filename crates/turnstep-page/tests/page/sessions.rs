//! Sessions to show. Only their models are scripted.

use std::{
    fs,
    future::ready,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use turnstep::{
    ApprovalRequest, Approver, Budget, Capabilities, CheckedCall, Content, Decision, Delta, Hook,
    LocalFolder, McpRuntime, Model, ModelError,
    ModelErrorKind::{self, Filtered, Unauthorized, Unavailable},
    Part, Piece, Price, Prompt, Reply, Request, Retries, Ruling, Session, SessionBuilder, Tool,
    ToolCall, ToolOutput, ToolSpec, Turn, Usage, async_trait,
    exec::{self, Local},
    journal::{MemoryJournal, Recording},
    mcp::ApprovalMode,
    testing::{ScriptedModel, TestServer, TestTool},
    tools::Approval,
};

/// The ends of the texts that [`rich`] puts its `mark` after, each in another kind of place.
pub(crate) const PLACES: [&str; 14] = [
    "Pay the rent.",
    "Be kind.",
    "Be brief.",
    "Sends cents.",
    "The rule comes first.",
    "I will pay it.",
    "March",
    "No paper.",
    "Not on Sundays.",
    "Rent is due.",
    "The rent was paid.",
    "Overloaded.",
    "Thank the landlord.",
    "spare",
];

/// Five Turns, with one of nearly all that a session can hold.
pub(crate) async fn rich(mark: &str) -> Recording {
    let say = |words: &str| format!("{words}{mark}");
    let fail = |kind: ModelErrorKind, words| ModelError::new(kind, say(words));
    let project = project(&say("Be brief."));
    let transfer = |about: &str| TestTool::new("transfer", about).argument("amount", "integer");
    let bank = TestServer::new([transfer("Sends dollars.")]).modern(true);
    let mcp = McpRuntime::builder().server("bank", bank.config().approval(ApprovalMode::Approve));

    let first = [
        Part::Reasoning { text: say("The rule comes first."), native: None },
        Part::text(say("I will pay it.")),
        call(
            "edit_file",
            json!({ "path": "AGENTS.md", "old_string": "Be brief", "new_string": "Be very brief" }),
        ),
        call("mcp__bank__transfer", json!({ "amount": 500 })),
    ];
    let second = ["pay", "borrow", "print", "gamble", "look"]
        .map(|name| call(name, json!({ "month": say("March") })));
    let cents = transfer(&say("Sends cents."));
    let model = ScriptedModel::new()
        .with_capabilities(priced())
        .cut("I wi")
        .then(async move |_| {
            bank.set(cents).await;
            Ok(reply(first, 4_000, 0))
        })
        .reply(reply(second, 5_000, 0))
        .reply(reply([call("clerk", json!({ "task": "What is due?" }))], 6_000, 5_000))
        .reply(reply([Part::text("Paid.")], 8_000, 6_000))
        .say(say("The rent was paid."))
        .fail(fail(Unavailable, "Overloaded."))
        .fail(fail(Unauthorized, "Bad key."))
        .call("sell", json!({ "what": say("the car") }));
    let spare = ScriptedModel::new()
        .with_name(say("spare"))
        .call("look", json!({}))
        .fail(fail(Filtered, "Flagged."))
        .say("I saw nothing.");
    let clerk = Session::builder(ScriptedModel::new().say(say("Rent is due.")));

    let mut retries = Retries::default();
    (retries.first_pause, retries.requests) = (Duration::ZERO, 0);
    let image = Content::Image { media_type: "image/png".into(), data: DOT.into() };
    let guarded = |name| tool(name, ToolOutput::text("Done.")).needs_approval(Approval::new());
    let builder = Session::builder(model)
        .id(say("rich"))
        .fallback(spare)
        .retries(retries)
        .budget(Budget::default().tokens(500_000).time(Duration::from_secs(600)))
        .environment(Local::new(LocalFolder::new(project.path()).unwrap()))
        .mcp(mcp.start().await)
        .approver(Owner)
        .hook(NoGambling(say("Not on Sundays.")));
    let tools = [
        exec::edit_file(&[]),
        guarded("pay"),
        guarded("borrow"),
        guarded("sell"),
        tool("print", ToolOutput::error(say("No paper."))),
        tool("gamble", ToolOutput::text("Lost.")),
        tool("look", ToolOutput { content: vec![Content::text("A dot."), image], is_error: false }),
        clerk.into_tool("clerk", "Knows the books.").unwrap(),
    ];
    let (session, journal) = recorded(tools.into_iter().fold(builder, SessionBuilder::tool)).await;

    session.prompt(Prompt::new(say("Pay the rent.")).instructions(say("Be kind."))).await.unwrap();
    session.compact().await.unwrap();
    session.prompt("Look at the receipt.").await.unwrap();
    session.prompt(say("Thank the landlord.")).await.unwrap_err();
    session.prompt("Sell the car.").await.unwrap_err();
    journal.recording()
}

/// Turns of 100 Steps, in which every 25th Step finds AGENTS.md edited.
pub(crate) async fn long(turns: usize) -> Recording {
    let project = project("Revision 0.");
    let builder = Session::builder(Worker::default())
        .environment(Local::new(LocalFolder::new(project.path()).unwrap()))
        .tool(exec::edit_file(&[]))
        .tool(tool(
            "test",
            ToolOutput::text("test orders::a_refund_is_booked_once ... ok\n".repeat(20)),
        ));
    let (session, journal) = recorded(builder).await;
    for turn in 1..=turns {
        session.prompt(format!("Fix bug {turn}.")).await.unwrap();
    }
    journal.recording()
}

pub(crate) async fn recorded(builder: SessionBuilder) -> (Session, MemoryJournal) {
    let journal = MemoryJournal::default();
    (builder.journal(journal.clone()).build().await.unwrap(), journal)
}

pub(crate) fn project(instructions: &str) -> TempDir {
    let folder = tempfile::Builder::new().prefix("project-").tempdir().unwrap();
    fs::create_dir(folder.path().join(".git")).unwrap();
    fs::write(folder.path().join("AGENTS.md"), format!("{instructions}\n")).unwrap();
    folder
}

/// A tool that takes anything, and always gives `output`.
pub(crate) fn tool(name: &str, output: ToolOutput) -> Tool {
    Tool::dynamic(ToolSpec::new(name, "A tool.", json!({})), move |_, _| ready(output.clone()))
}

/// A PNG of one pixel.
const DOT: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

fn call(name: &str, arguments: Value) -> Part {
    Part::call(ToolCall::new("", name, arguments))
}

fn reply(parts: impl Into<Vec<Part>>, input_tokens: u64, cached_tokens: u64) -> Reply {
    let usage = Usage { input_tokens, cached_tokens, output_tokens: 50, ..Usage::default() };
    Reply::from_iter(parts.into()).with_usage(usage)
}

fn priced() -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.price = Some(Price::per_million(3.0, 15.0).cached_input(0.3));
    (capabilities.images, capabilities.context_window) = (true, 1_000_000);
    capabilities
}

struct Owner;

#[async_trait]
impl Approver for Owner {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        match &*request.tool {
            "borrow" => Decision::Refuse,
            "sell" => Decision::Pause,
            _ => Decision::AllowOnce,
        }
    }
}

struct NoGambling(String);

#[async_trait]
impl Hook for NoGambling {
    async fn before_call(&self, call: &CheckedCall, _: &Turn) -> Ruling<Value> {
        if call.name == "gamble" { Ruling::Refuse(self.0.clone()) } else { Ruling::Allow }
    }
}

/// A [`ScriptedModel`] reads each whole request back, which is slow over 1,000 Steps.
#[derive(Default)]
struct Worker(AtomicU64);

#[async_trait]
impl Model for Worker {
    fn name(&self) -> &str {
        "worker"
    }

    fn capabilities(&self) -> Capabilities {
        priced()
    }

    fn encode(&self, _: Piece<'_>, out: &mut Vec<u8>) {
        out.push(b'.');
    }

    async fn send(
        &self,
        _: &Request,
        _: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let step = self.0.fetch_add(1, Ordering::Relaxed) + 1;
        let edit = json!({ "path": "AGENTS.md", "old_string": "Revision", "new_string": format!("Revision {step}") });
        let part = match (step % 100, step % 25) {
            (0, _) => Part::text(format!("Fixed in Step {step}.")),
            (_, 24) => call("edit_file", edit),
            _ => call("test", json!({ "run": step })),
        };
        Ok(reply([part], 300 * step, 300 * (step - 1)))
    }
}
