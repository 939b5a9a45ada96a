use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::{Exit, Progress, ShellCommand, ToolOutput};

use super::{
    call_environment::{self, ApprovalText, CallEnvironment, Granted, Outcome},
    output::Output,
};

/// The tool `shell {command, timeout_ms?, network?, writable?, escalate?}`. See [`tools`](crate::tools()) for
/// `environments`.
///
/// Output is reported as progress as it arrives. Cancelling the Turn kills the command.
pub fn shell(environments: &[&str]) -> Tool {
    call_environment::tool("shell", DESCRIPTION, environments, run)
}

const DESCRIPTION: &str = "Runs a shell command in the working directory, and gives its exit status \
    and output. Each call is a new shell with no input. A sandbox may keep it from the network, and \
    from writing .git or anywhere but the workspace and $TMPDIR. A background job, such as a server started with `&`, goes on for later calls to \
    reach, read and stop.";

/// Tells the user how to allow commands outside the sandbox in advance.
const REMEDY: &str = "To allow it ahead of time, set sandbox_mode = \"danger-full-access\", or \
    sandbox = \"external\" for a remote environment that is its own sandbox.";

/// The maximum number of folders that one command may request in `writable`.
const MAX_WRITABLE_FOLDERS: usize = 8;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// The command is passed as one argument, and Linux limits an argument to 128 KiB.
const MAX_COMMAND_BYTES: usize = 120 * 1024;
/// How often new output is reported as progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The command, for bash where there is one.
    command: String,
    /// When to kill it. The default is 120000, and the most is 3600000.
    timeout_ms: Option<u64>,
    /// True if it needs the network and the sandbox has none. This needs approval.
    network: Option<bool>,
    /// Further folders that it must write, such as .git for a commit. This needs approval.
    writable: Option<Vec<String>>,
    /// Only if neither is enough and it must run with no sandbox: why. This needs approval.
    escalate: Option<String>,
}

async fn run(
    Arguments { command: script, timeout_ms, network, writable, escalate }: Arguments,
    env: CallEnvironment,
) -> Outcome {
    if script.len() > MAX_COMMAND_BYTES || script.contains('\0') {
        return Err(format!(
            "A command may have {MAX_COMMAND_BYTES} bytes at most, none of them NUL."
        ));
    }
    // A model that must fill in every field sends zero or an empty string for those that it does
    // not need, so such values count as absent.
    let timeout = timeout_ms.filter(|ms| *ms > 0).map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    let mut command = ShellCommand::new(&script, timeout.min(MAX_TIMEOUT));
    let escalate = escalate.filter(|justification| !justification.trim().is_empty());
    let writable = writable.iter().flatten().filter(|folder| !folder.is_empty());
    let writable =
        writable.map(|folder| env.resolve_path(folder)).collect::<Result<Vec<_>, _>>()?;
    if writable.len() > MAX_WRITABLE_FOLDERS {
        return Err(format!("A command may ask for {MAX_WRITABLE_FOLDERS} folders at most."));
    }
    command.escalate = escalate.is_some();
    command.network = network == Some(true);
    command.writable = &writable;

    let machine = env.machine()?;
    let turn = env.context.turn();
    // Some room is left for the rest of the result, or the router would truncate the output again.
    let room = turn.capabilities().max_result_bytes().saturating_sub(300);
    let output = &Mutex::new(Output::new(room, env.secrets()));
    let report = || {
        let progress = output.lock().take_progress();
        if !progress.is_empty() {
            env.context.report(Progress::message(progress));
        }
    };
    let approval_text = || ApprovalText {
        detail: script.clone(),
        scope: script.clone(),
        grant: format!("`{}`", env.one_line(&script)),
        justification: escalate.map(|justification| env.one_line(&justification)),
        remedy: REMEDY,
    };
    let mut granted = Granted::default();
    let running = env.with_approval(approval_text, &mut granted, |access| async move {
        machine.run(command, access, &mut |bytes| output.lock().push(bytes)).await
    });
    let reporting = async {
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            report();
        }
    };
    let exit = tokio::select! {
        exit = env.run_tracking_deletions(running) => exit,
        never = reporting => never,
    };
    let text = output.lock().finish();
    report();

    let is_success = exit == Ok(Exit::Status(0));
    let headline = match exit {
        Ok(exit) => exit.to_string(),
        Err(error) if text.is_empty() => return Err(error),
        Err(error) => error,
    };
    let result = format!("{headline}\n{text}");
    if is_success { Ok(ToolOutput::text(result)) } else { Err(result) }
}
