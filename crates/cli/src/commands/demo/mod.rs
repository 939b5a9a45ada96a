//! `turnstep demo`: runs a whole turn with no key. Only the model's replies are scripted.

mod counting;
mod server;

use std::{fs, io, path::Path};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixListener,
};
use turnstep::{
    CallContext, Event, LocalFolder, McpRuntime, ModelError, ModelErrorKind, Part, ServerConfig,
    Session, Tool, ToolCall,
    journal::{MemoryJournal, Recording},
    mcp::ApprovalMode,
    testing::ScriptedModel,
};

pub(super) use self::server::serve;
use crate::{
    error::{Error, Result},
    ui::{ACCENT, BAD, BOLD, DIM, GOOD, PLAIN, WARN, print, print_diff},
};

const TASK: &str = "Pay the $500 rent, and from now on always state the amount.";
const TRANSFER: &str = "mcp__bank__transfer";

pub(super) async fn run(html: bool) -> Result {
    let scratch = tempfile::tempdir()?;
    fs::create_dir(scratch.path().join(".git"))?;
    fs::write(scratch.path().join("AGENTS.md"), "Be brief.\n")?;
    let socket = scratch.path().join("bank");
    let model = script(UnixListener::bind(&socket)?);

    let program = std::env::current_exe()?;
    let bank =
        ServerConfig::stdio(program.to_string_lossy(), ["demo-server", &socket.to_string_lossy()]);
    let mcp =
        McpRuntime::builder().server("bank", bank.required(true).approval(ApprovalMode::Approve));
    let mcp = mcp.start().await;
    let outcome = run_turn(model, &mcp, scratch.path(), html).await;
    mcp.shutdown().await;
    outcome
}

async fn run_turn(model: ScriptedModel, mcp: &McpRuntime, folder: &Path, html: bool) -> Result {
    let journal = MemoryJournal::default();
    let session = Session::builder(counting::CountingModel(model))
        .environment(LocalFolder::new(folder)?)
        .tool(Tool::typed("add_rule", "Adds a rule to AGENTS.md.", add_rule))
        .mcp(mcp.clone())
        .journal(journal.clone());
    let session = session.build().await?;
    if html {
        session.prompt(TASK).await?;
        return Ok(turnstep_page::write(&journal.recording(), io::stdout())?);
    }

    print(DIM, "The model is scripted. The loop, the files and the bank's MCP server are real.\n")?;
    print(BOLD, format!("You: {TASK}"))?;
    let mut turn = session.prompt(TASK);
    let (mut replies, mut refusals) = (0, 0);
    while let Some(event) = turn.next_event().await {
        match event {
            Event::StepStarted { step, .. } => show_step(step, &journal.recording())?,
            Event::Replied { .. } => {
                replies += 1;
                if replies == 1 {
                    print(
                        WARN,
                        "  While the model thinks, the bank switches from dollars to cents.",
                    )?;
                }
            }
            Event::CallStarted { name, arguments, .. } => {
                print(PLAIN, format!("  → {name} {arguments}"))?
            }
            Event::CallFinished { output, is_error: false, .. } => {
                print(GOOD, format!("    ✓ {output}"))?
            }
            Event::CallFinished { output, .. } => {
                refusals += 1;
                print(BAD, format!("    ✗ {}", output.replace(". ", ".\n      ")))?;
            }
            _ => {}
        }
    }
    print(BOLD, format!("\nAnswer: {}", turn.await?.text))?;
    if refusals != 1 {
        return Err(Error::failed(format!(
            "one call should have been refused, but {refusals} were"
        )));
    }
    let requests = journal.recording().verify()?;
    Ok(print(
        DIM,
        format!(
            "\nThe stale call would have sent $5.00. All {requests} requests replay byte for byte."
        ),
    )?)
}

fn show_step(step: u64, recording: &Recording) -> Result {
    if step == 1 {
        print(ACCENT, "\nStep 1 freezes what the model sees:")?;
        let world = recording.world(step)?;
        for rules in world.sections().iter().filter(|section| section.kind == "instructions") {
            print(PLAIN, format!("  AGENTS.md: {}", rules.text))?;
        }
        if let Some(tool) = world.tool(TRANSFER) {
            print(PLAIN, format!("  {}: {}", tool.name, tool.description))?;
        }
        return Ok(());
    }
    let differences = recording.diff(step - 1, step)?;
    let outcome = if differences.is_empty() { "no change." } else { "what changed:" };
    print(ACCENT, format!("\nStep {step} captures the world anew, and sees {outcome}"))?;
    for difference in differences {
        print(PLAIN, format!("  {}", difference.what.name.rsplit('/').next().unwrap_or_default()))?;
        for line in difference.diff.lines().filter(|line| line.starts_with(['+', '-'])) {
            print_diff("    ", line)?;
        }
    }
    Ok(())
}

/// Returns the demo's model. Before its first reply, it makes the bank switch to cents, so that reply
/// calls a tool that has changed.
fn script(bank: UnixListener) -> ScriptedModel {
    let call = |id, name, arguments| Part::call(ToolCall::new(id, name, arguments));
    let first_reply = move |_| async move {
        let switching = async {
            let (mut bank, _) = bank.accept().await?;
            bank.write_u8(0).await?;
            bank.read_u8().await
        };
        switching
            .await
            .map_err(|error| ModelError::new(ModelErrorKind::Rejected, error.to_string()))?;
        let rule = call("rule", "add_rule", json!({ "rule": "Always state the amount." }));
        Ok([rule, call("rent", TRANSFER, json!({ "amount": 500 }))].into_iter().collect())
    };
    ScriptedModel::new()
        .then(first_reply)
        .call(TRANSFER, json!({ "amount": 50_000 }))
        .say("The rent is paid: $500.00.")
}

#[derive(Deserialize, JsonSchema)]
struct Rule {
    rule: String,
}

async fn add_rule(Rule { rule }: Rule, context: CallContext) -> io::Result<&'static str> {
    let path = context.turn().cwd().ok_or(io::ErrorKind::NotFound)?.join("AGENTS.md");
    fs::write(&path, format!("{}{rule}\n", fs::read_to_string(&path)?))?;
    Ok("Added to AGENTS.md.")
}
