use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::{Exit, Progress, SandboxMode, ShellCommand, ToolOutput};

use super::{
    call_environment::{self, ApprovalText, CallEnvironment, Outcome},
    output::Output,
};

/// The tool `shell {command, timeout_ms?, escalate?}`. See [`tools`](crate::tools()) for
/// `environments`.
///
/// Output is reported as progress while it comes. Cancelling the Turn kills the command.
pub fn shell(environments: &[&str]) -> Tool {
    call_environment::tool("shell", DESCRIPTION, environments, run)
}

const DESCRIPTION: &str = "Runs a shell command in the working directory, and gives its exit status \
    and output. Each call is a new shell with no input. A sandbox may keep it from the network, and \
    from writing .git or anywhere but the workspace and $TMPDIR, so put scratch files in $TMPDIR \
    and not in /tmp. A background job goes on, but in a sandbox later calls cannot reach it, so \
    start a server and its client in one call.";

const REMEDY: &str = "To allow it ahead of time, set sandbox_mode = \"danger-full-access\", or \
    sandbox = \"external\" for a remote environment that is its own sandbox.";

const HINT: &str = "If the sandbox caused this and the task needs it, call again with `escalate`.";

const TEMP_HINT: &str = "Scratch files go in $TMPDIR, as /tmp is read-only.";

const READ_ONLY: &str = "Read-only file system";

/// What programs say when the sandbox stops them.
const DENIALS: [&str; 6] = [
    READ_ONLY,
    "Device or resource busy",
    "Network is unreachable",
    "Could not resolve",
    "failure in name resolution",
    "Operation not permitted",
];

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// Linux takes no argument over 128 KiB.
const MAX_COMMAND: usize = 120 * 1024;
const REPORT_EVERY: Duration = Duration::from_millis(50);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The command, for bash where there is one.
    command: String,
    /// When to kill it. The default is 120000, and the most is 3600000.
    timeout_ms: Option<u64>,
    /// Only if the command must run outside the sandbox: why. The user is asked.
    escalate: Option<String>,
}

async fn run(
    Arguments { command: script, timeout_ms, escalate }: Arguments,
    env: CallEnvironment,
) -> Outcome {
    if script.len() > MAX_COMMAND || script.contains('\0') {
        return Err(format!("A command may have {MAX_COMMAND} bytes at most, none of them NUL."));
    }
    // Models that must fill in every field write a zero or nothing for those that they do not want.
    let timeout = timeout_ms.filter(|ms| *ms > 0).map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    let mut command = ShellCommand::new(&script, timeout.min(MAX_TIMEOUT));
    let escalate = escalate.filter(|motive| !motive.trim().is_empty());
    command.escalate = escalate.is_some();

    let (machine, turn) = (env.machine()?, env.context.turn());
    // The rest of the result needs some room too, or the router would cut the output again.
    let room = turn.capabilities().max_result_bytes().saturating_sub(300);
    let output = &Mutex::new(Output::new(room, env.secrets()));
    let report = || {
        let news = output.lock().take_news();
        if !news.is_empty() {
            env.context.report(Progress { message: Some(news), ..Progress::default() });
        }
    };
    let text = || ApprovalText {
        detail: script.clone(),
        scope: script.clone(),
        grant: format!("`{}`", env.brief(&script)),
        motive: escalate.map(|motive| env.brief(&motive)),
        remedy: REMEDY,
    };
    let mut reason = String::new();
    let running = env.with_approval(text, &mut reason, |access| async move {
        machine.run(command, access, &mut |bytes| output.lock().push(bytes)).await
    });
    let reporting = async {
        loop {
            tokio::time::sleep(REPORT_EVERY).await;
            report();
        }
    };
    let exit = tokio::select! {
        exit = env.noting_deletions(running) => exit,
        never = reporting => never,
    };
    let text = output.lock().finish();
    report();

    let (is_success, mode) = (exit == Ok(Exit::Status(0)), turn.permissions().sandbox);
    let is_confined = reason.is_empty() && mode != SandboxMode::DangerFullAccess;
    let headline = match (exit, hint(&text, is_success, mode).filter(|_| is_confined)) {
        (Ok(exit), Some(hint)) => format!("{exit} ({hint})"),
        (Ok(exit), None) => exit.to_string(),
        (Err(error), _) if text.is_empty() => return Err(error),
        (Err(error), _) => error,
    };
    let result = format!("{headline}\n{text}");
    if is_success { Ok(ToolOutput::text(result)) } else { Err(result) }
}

/// How to go on, if the output reads as though the sandbox stopped something.
fn hint(output: &str, is_success: bool, mode: SandboxMode) -> Option<String> {
    // A script often carries on past a failed write, and then ends well.
    let denials = if is_success { &[READ_ONLY][..] } else { &DENIALS };
    let denial = *denials.iter().find(|denial| output.contains(**denial))?;
    let has_temp = denial == READ_ONLY && mode == SandboxMode::WorkspaceWrite;
    Some(if has_temp { format!("{TEMP_HINT} {HINT}") } else { HINT.to_owned() })
}
