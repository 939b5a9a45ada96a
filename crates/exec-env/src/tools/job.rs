//! The `job` tool, which continues a command that has outlived its `shell` call.

use std::{
    any::Any,
    sync::{Arc, LazyLock},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::{ApprovalRequest, CallContext, Job};

use super::{call_environment::Outcome, job_result::JobResult};
use crate::jobs::{ShellJob, Until};

/// How long a call waits for a command to exit, unless the model says otherwise.
pub(super) const WAIT_FOR_EXIT: Duration = Duration::from_secs(120);
/// How long a call waits for new output, unless the model says otherwise.
const WAIT_FOR_OUTPUT: Duration = Duration::from_secs(10);
pub(super) const MAX_WAIT: Duration = Duration::from_secs(3600);
const MAX_INPUT_BYTES: usize = 64 * 1024;

/// Tells the user how to allow input in advance.
const REMEDY: &str = "To allow it ahead of time, set sandbox_mode = \"danger-full-access\".";

/// Returns the tool `job {id, input?, wait_ms?, until_exit?, stop?}`, which is offered together with `shell`.
pub(super) fn job() -> Tool {
    static TOOL: LazyLock<Tool> = LazyLock::new(|| {
        let description = "Waits for a job's new output or its end.";
        Tool::typed("job", description, run).builtin().restartable().handling_cancellation()
    });
    TOOL.clone()
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    id: u64,
    /// Typed into a tty job first. End a line with \n. Ctrl-C is \u0003.
    input: Option<String>,
    wait_ms: Option<u64>,
    until_exit: Option<bool>,
    stop: Option<bool>,
}

async fn run(arguments: Arguments, call: CallContext) -> Outcome {
    let Arguments { id, input, wait_ms, until_exit, stop } = arguments;
    let job = find(id, &call)?;
    let input = input.filter(|input| !input.is_empty());
    let is_input_too_late = input.is_some() && job.state().has_ended();
    if let Some(input) = input.as_ref().filter(|_| !is_input_too_late) {
        type_into(&job, id, input, &call).await?;
    }

    let (until, default_limit) = match until_exit {
        Some(true) => (Until::Exit, WAIT_FOR_EXIT),
        _ => (Until::Output, WAIT_FOR_OUTPUT),
    };
    let limit = wait_ms.map_or(default_limit, Duration::from_millis).min(MAX_WAIT);
    if stop == Some(true) {
        // The job is given time to act on any input, such as an order to save and quit.
        if input.is_some() {
            job.wait(until, limit, &call).await;
        }
        job.stop_and_wait(&call).await;
    } else if job.wait(until, limit, &call).await.leaves_unfinished(until) {
        call.leave_unfinished();
    }

    let update = job.take_update(&call);
    let is_silent = !update.is_new_state && !update.state.has_ended() && update.output.is_empty();
    let mut result = JobResult::new(update, Some(id));
    if is_input_too_late {
        result.add_note("The job had already ended, so your input was not typed.");
    } else if is_silent {
        result.add_note("There is no new output. To wait longer, pass a larger wait_ms.");
    }
    Ok(result.into_output(&call))
}

fn find(id: u64, call: &CallContext) -> Result<Arc<ShellJob>, String> {
    let jobs = call.turn().jobs();
    let job = jobs.get(id).map(|job| job as Arc<dyn Any + Send + Sync>);
    job.and_then(|job| job.downcast().ok()).ok_or_else(|| {
        let ids: Vec<String> = jobs.list().iter().map(|job| job.id.to_string()).collect();
        if ids.is_empty() {
            format!("There is no job {id}. Jobs do not survive a restart of the agent.")
        } else {
            format!("There is no job {id}. The jobs are {}.", ids.join(", "))
        }
    })
}

async fn type_into(job: &ShellJob, id: u64, input: &str, call: &CallContext) -> Result<(), String> {
    if !job.has_terminal {
        return Err(format!("Job {id} takes no input, because it was not started with tty."));
    }
    if input.len() > MAX_INPUT_BYTES {
        return Err(format!("The input may have {MAX_INPUT_BYTES} bytes at most."));
    }
    if let Some(why) = job.reason_to_ask(&call.successor().await) {
        let command = &job.command;
        let mut request = ApprovalRequest::new("job", show_keys(input));
        request.reason = format!("This is typed into job {id} (`{command}`), which {why}.");
        request.subject.clone_from(&request.reason);
        request.grant = format!("input to job {id}");
        request.for_turn_label = format!("any input to job {id} for the turn");
        request.remedy = format!("{} {REMEDY}", request.reason);
        call.approve(&request).await.map_err(|refusal| refusal.to_string())?;
    }
    job.recorder.lock().expect_echo(input);
    // The Enter key sends a carriage return. Programs that read single keys do not accept a newline.
    job.process.write(input.replace("\r\n", "\r").replace('\n', "\r").as_bytes());
    Ok(())
}

/// Makes the Enter key and the control keys in `input` visible to the user.
pub(super) fn show_keys(input: &str) -> String {
    let mut shown = String::new();
    for key in input.chars() {
        match key {
            '\n' | '\r' => shown.push_str("⏎\n"),
            '\0'..' ' => shown.extend(['^', char::from(b'@' + key as u8)]),
            _ => shown.push(key),
        }
    }
    shown.trim_end_matches('\n').to_owned()
}
