//! The `job` tool, which continues a command that has outlived its `shell` call.

use std::{
    any::Any,
    sync::{Arc, LazyLock},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::{ApprovalRequest, CallContext};

use super::{call_environment::Outcome, job_result::JobResult};
use crate::jobs::{ShellJob, Status, Until, WaitEnd};

/// How long a call waits for a command to exit, unless the model says otherwise.
pub(super) const WAIT_FOR_EXIT: Duration = Duration::from_secs(120);
/// How long a call waits for new output, unless the model says otherwise.
const WAIT_FOR_OUTPUT: Duration = Duration::from_secs(10);
pub(super) const MAX_WAIT: Duration = Duration::from_secs(3600);
const MAX_INPUT_BYTES: usize = 64 * 1024;

/// Tells the user how to allow input in advance.
const REMEDY: &str = "To allow it ahead of time, set sandbox_mode = \"danger-full-access\".";

/// Returns the tool `job {id, input?, wait_ms?, stop?}`, which is offered together with `shell`.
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
    stop: Option<bool>,
}

async fn run(Arguments { id, input, wait_ms, stop }: Arguments, call: CallContext) -> Outcome {
    let job = find(id, &call)?;
    let has_exited = job.recorder.state().has_exited();
    let mut was_input_dropped = false;
    if stop == Some(true) {
        job.stop_and_wait(&call).await;
    } else {
        if let Some(input) = input.filter(|input| !input.is_empty()) {
            was_input_dropped = job.recorder.state().final_exit().is_some();
            if !was_input_dropped {
                type_into(&job, id, &input, &call).await?;
            }
        }
        // A build or a test run is of interest when it ends. Any other job waits for something.
        let (until, default_limit) = if job.has_terminal || has_exited {
            (Until::Output, WAIT_FOR_OUTPUT)
        } else {
            (Until::Exit, WAIT_FOR_EXIT)
        };
        let limit = wait_ms.map_or(default_limit, Duration::from_millis).min(MAX_WAIT);
        if job.wait(until, limit, &call).await == WaitEnd::Steered {
            call.leave_unfinished();
        }
    }

    let update = job.take_update(&call);
    let is_silent = matches!(update.status, Status::Running) && update.output.is_empty();
    let is_detached = matches!(update.status, Status::Detached(_));
    let mut result = JobResult::new(update, Some(id));
    if was_input_dropped {
        result.add_note("The job had already ended, so your input was not typed.");
    } else if is_silent {
        result.add_note("There is no new output. To wait longer, pass a larger wait_ms.");
    } else if is_detached {
        result.add_note(format!("Its background processes continue as job {id}."));
    }
    Ok(result.into_output())
}

fn find(id: u64, call: &CallContext) -> Result<Arc<ShellJob>, String> {
    let jobs = call.turn().jobs();
    let job = jobs.get(id).map(|job| job as Arc<dyn Any + Send + Sync>);
    job.and_then(|job| job.downcast().ok()).ok_or_else(|| {
        let ids: Vec<String> = jobs.list().iter().map(|job| job.id.to_string()).collect();
        if ids.is_empty() {
            format!("There is no job {id}. A job ends when the program that started it exits.")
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
        let mut request = ApprovalRequest::new("job", input);
        request.reason = format!("This is typed into job {id} (`{command}`), which {why}.");
        request.subject.clone_from(&request.reason);
        request.grant = format!("input to job {id}");
        request.for_turn_label = format!("any input to job {id} for the turn");
        request.remedy = format!("{} {REMEDY}", request.reason);
        call.approve(&request).await.map_err(|refusal| refusal.to_string())?;
    }
    job.recorder.state().expect_echo(input);
    // The Enter key sends a carriage return. Programs that read single keys do not accept a newline.
    job.process.write(input.replace("\r\n", "\r").replace('\n', "\r").as_bytes());
    Ok(())
}
