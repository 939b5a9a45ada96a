//! The `shell` tool, which starts a command and waits for it.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::{CallContext, Exit, Jobs, Refusal, ShellCommand, ToolOutput};

use super::{
    call_environment::{self, ApprovalText, CallEnvironment, Granted, Outcome},
    job::{MAX_WAIT, WAIT_FOR_EXIT, job},
    job_result::JobResult,
};
use crate::jobs::{Origin, Recorder, ShellJob, Status, Until, WaitEnd};

/// Returns the tool `shell {command, timeout_ms?, tty?, network?, writable?, escalate?}`. See
/// [`tools`](crate::tools()) for the meaning of `environments`.
///
/// A command that outlives its call is added to the Turn's [jobs](turn_core::Turn::jobs). The model
/// continues it with the tool `job`, which a router offers together with this one.
///
/// Output is reported as progress as it arrives. Cancelling the Turn kills the command, and the result
/// holds what it had printed.
pub fn shell(environments: &[&str]) -> Tool {
    let shell = call_environment::tool("shell", DESCRIPTION, environments, run);
    shell.handling_cancellation().with_companion(job())
}

const DESCRIPTION: &str = "Runs a command in a new shell. A sandbox may block the network, and writes \
    to .git or outside the workspace and $TMPDIR. With `&`, or after 2 minutes, it continues as a job.";

/// Tells the user how to allow commands outside the sandbox in advance.
const REMEDY: &str = "To allow it ahead of time, set sandbox_mode = \"danger-full-access\", or \
    sandbox = \"external\" for a remote environment that is its own sandbox.";

/// The maximum number of folders that one command may request in `writable`.
const MAX_WRITABLE_FOLDERS: usize = 8;
/// The command is passed as one argument, and Linux limits an argument to 128 KiB.
const MAX_COMMAND_BYTES: usize = 120 * 1024;
/// How long a call waits for a command in a terminal that prints nothing, or never pauses.
const WAIT_IN_TERMINAL: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    command: String,
    /// Waits this long instead, and then kills it.
    timeout_ms: Option<u64>,
    /// Runs it as a job in a terminal, as for a debugger or a prompt. Returns when it is quiet.
    tty: Option<bool>,
    /// Asks for network access.
    network: Option<bool>,
    /// Asks for more folders to write, such as .git.
    writable: Option<Vec<String>>,
    /// Asks for no sandbox, as a last resort. Say why.
    escalate: Option<String>,
}

async fn run(arguments: Arguments, env: CallEnvironment) -> Outcome {
    let call = &env.context;
    let running = async {
        let starting = call.turn().unless_cancelled(start(&arguments, &env));
        let job = starting.await.map_err(|_| Refusal::Cancelled.to_string())??;
        Ok(wait(job, arguments.timeout_ms, call).await)
    };
    env.run_tracking_deletions(running).await
}

/// Starts the command, and asks for the user's approval first if that is needed.
async fn start(arguments: &Arguments, env: &CallEnvironment) -> Result<ShellJob, String> {
    let Arguments { command: script, tty, network, writable, escalate, .. } = arguments;
    if script.len() > MAX_COMMAND_BYTES || script.contains('\0') {
        return Err(format!(
            "A command may have {MAX_COMMAND_BYTES} bytes at most, none of them NUL."
        ));
    }
    // A model that must fill in every field sends zero or an empty string for those that it does
    // not need, so such values count as absent.
    let escalate = escalate.as_ref().filter(|justification| !justification.trim().is_empty());
    let writable = writable.iter().flatten().filter(|folder| !folder.is_empty());
    let writable =
        writable.map(|folder| env.resolve_path(folder)).collect::<Result<Vec<_>, _>>()?;
    if writable.len() > MAX_WRITABLE_FOLDERS {
        return Err(format!("A command may ask for {MAX_WRITABLE_FOLDERS} folders at most."));
    }
    let mut command = ShellCommand::new(script);
    command.tty = *tty == Some(true);
    command.escalate = escalate.is_some();
    command.network = *network == Some(true);
    command.writable = &writable;

    let approval_text = || ApprovalText {
        detail: script.clone(),
        scope: script.clone(),
        grant: format!("`{}`", env.one_line(script)),
        justification: escalate.map(|justification| env.one_line(justification)),
        remedy: REMEDY,
    };
    let machine = env.machine()?;
    let recorder = Recorder::new(env.secrets());
    let start = |access| machine.start(command, access, recorder.listener());
    let process = env.with_approval(approval_text, &mut Granted::default(), start).await?;
    let origin = Origin {
        environment: env.environment.name().to_owned(),
        cwd: env.cwd.clone(),
        permissions: env.access().permissions.clone(),
        was_approved: env.context.was_approved(),
    };
    Ok(ShellJob {
        command: env.one_line(script),
        has_terminal: command.tty,
        origin,
        process,
        recorder,
    })
}

/// Waits for the command. If it is still running afterwards, it is killed or continues as a job.
async fn wait(job: ShellJob, timeout_ms: Option<u64>, call: &CallContext) -> ToolOutput {
    let timeout = timeout_ms.filter(|ms| *ms > 0).map(|ms| Duration::from_millis(ms).min(MAX_WAIT));
    let (until, limit) = if job.has_terminal {
        (Until::Output, WAIT_IN_TERMINAL)
    } else {
        (Until::Exit, timeout.unwrap_or(WAIT_FOR_EXIT))
    };
    let wait_end = job.wait(until, limit, call).await;
    let seconds = limit.as_secs_f64();
    match wait_end {
        WaitEnd::Cancelled => {
            kill(&job, "Killed, because the turn was cancelled.".into(), call).await.into_output()
        }
        WaitEnd::TimeUp if until == Until::Exit && timeout.is_some() => {
            let headline = format!("Timed out after {seconds} s, and was killed.");
            let mut result = kill(&job, headline, call).await;
            result.add_note(
                "To wait longer, pass a larger timeout_ms. Without one, a slow command continues \
                 as a job.",
            );
            result.into_output()
        }
        WaitEnd::TimeUp if until == Until::Exit => {
            let note =
                format!("It has run for {seconds} s. Call job to wait longer, or to stop it.");
            finish(job, Some(note), call).await.into_output()
        }
        WaitEnd::Steered => {
            let note =
                "The user has sent a message. Call job to wait for the command, or to stop it.";
            finish(job, Some(note.to_owned()), call).await.into_output()
        }
        WaitEnd::Ready | WaitEnd::TimeUp => finish(job, None, call).await.into_output(),
    }
}

/// Kills the command. The result has the given `headline`, unless the command ends in some other way.
async fn kill(job: &ShellJob, headline: String, call: &CallContext) -> JobResult {
    job.stop_and_wait(call).await;
    let update = job.take_update(call);
    let was_killed = matches!(update.status, Status::Ended(Ok(Exit::Stopped)));
    let is_dying =
        matches!(update.status, Status::Running) && call.turn().cancellation().is_cancelled();
    let mut result = JobResult::new(update, None);
    if was_killed || is_dying {
        result.headline = headline;
        result.is_error = true;
    }
    result
}

/// Returns the command's result, and adds it to the Turn's jobs if any of its processes is running.
/// `interruption` explains why the call has not waited for the command to finish.
async fn finish(job: ShellJob, interruption: Option<String>, call: &CallContext) -> JobResult {
    let job = Arc::new(job);
    if job.recorder.state().final_exit().is_some() {
        return JobResult::new(job.take_update(call), None);
    }
    let Some(id) = call.turn().jobs().add(job.clone()) else {
        let mut result = kill(&job, "The command was killed.".to_owned(), call).await;
        let limit = Jobs::MAX_RUNNING;
        result
            .add_note(format!("It was stopped, because {limit} jobs are running. Stop one first."));
        return result;
    };

    let update = job.take_update(call);
    let note = match update.status {
        Status::Running => {
            if interruption.is_some() {
                call.leave_unfinished();
            }
            interruption
        }
        Status::Detached(_) => Some(format!("Its background processes continue as job {id}.")),
        Status::Ended(_) => return JobResult::new(update, Some(id)),
    };
    let mut result = JobResult::new(update, Some(id));
    for note in note.into_iter().chain(job.process.note().map(str::to_owned)) {
        result.add_note(note);
    }
    result
}
