//! The `shell` tool, which starts a command and waits for it.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::{CallContext, Exit, Job, JobState, Jobs, Refusal, ShellCommand, ToolOutput};

use super::{
    call_environment::{self, ApprovalText, CallEnvironment, Granted, Outcome},
    job::{MAX_WAIT, WAIT_FOR_EXIT, job},
    job_result::JobResult,
};
use crate::jobs::{Origin, Recorder, ShellJob, Until, WaitEnd};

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
/// How long a call waits for a command in a terminal to print something and go quiet.
const WAIT_IN_TERMINAL: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    command: String,
    /// Without tty: waits this long, then kills it.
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
        command: env.qualified(&env.one_line(script)),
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
    let result = match wait_end {
        WaitEnd::Cancelled => kill(&job, "Killed, because the turn was cancelled.", call).await,
        WaitEnd::TimeUp if until == Until::Exit && timeout.is_some() => {
            let headline = format!("Timed out after {seconds} s, and was killed.");
            let mut result = kill(&job, &headline, call).await;
            result.add_note(
                "To wait longer, pass a larger timeout_ms. Without one, a slow command continues \
                 as a job.",
            );
            result
        }
        _ if wait_end.leaves_unfinished(until) => {
            call.leave_unfinished();
            let mut result = keep_as_job(job, call).await;
            let cause = match wait_end {
                WaitEnd::Steered => {
                    "The user has sent a message, and the command has no timeout now."
                }
                _ => &format!("It has run for {seconds} s."),
            };
            if !result.is_error {
                result.add_note(format!("{cause} To wait longer, call job with until_exit."));
            }
            result
        }
        _ => keep_as_job(job, call).await,
    };
    result.into_output(call)
}

/// Kills the command. The result has the given `headline`, unless the command ends in some other way.
async fn kill(job: &ShellJob, headline: &str, call: &CallContext) -> JobResult {
    job.stop_and_wait(call).await;
    let update = job.take_update(call);
    let was_killed = update.state == JobState::Ended(Exit::Stopped);
    // After a cancel, nobody waits for the command to die.
    let is_dying = !update.state.has_ended() && call.turn().cancellation().is_cancelled();
    let mut result = JobResult::new(update, None);
    if was_killed || is_dying {
        headline.clone_into(&mut result.headline);
        result.is_error = true;
    }
    result
}

/// Returns the command's result, and adds it to the Turn's jobs if any of its processes is running.
async fn keep_as_job(job: ShellJob, call: &CallContext) -> JobResult {
    if job.state().has_ended() {
        return JobResult::new(job.take_update(call), None);
    }
    let job = Arc::new(job);
    let Some(id) = call.turn().jobs().add(job.clone()) else {
        let mut result = kill(&job, "The command was killed.", call).await;
        let limit = Jobs::MAX_RUNNING;
        result
            .add_note(format!("It was stopped, because {limit} jobs are running. Stop one first."));
        return result;
    };
    let note_for_servers = job.process.detach();
    let update = job.take_update(call);
    let may_be_server = !update.state.has_ended() && !update.is_at_prompt;
    let mut result = JobResult::new(update, Some(id));
    if let Some(note) = note_for_servers.filter(|_| may_be_server) {
        result.add_note(note);
    }
    result
}
