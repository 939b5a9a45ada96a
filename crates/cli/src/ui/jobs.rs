//! Shows and stops the commands that are running as jobs.

use turnstep::{
    JobState, JobSummary, Jobs,
    capture::{Change, ChangeKind},
};

use super::{DIM, PLAIN, one_line, status};
use crate::error::{Error, Result};

const MAX_COMMAND_CHARS: usize = 100;

/// Runs `/jobs` or `/jobs stop ID`.
pub(crate) fn slash_command(jobs: &Jobs, arguments: &str) -> Result {
    match arguments.split_whitespace().collect::<Vec<_>>()[..] {
        [] => list(jobs),
        ["stop", id] => {
            let job = id.parse().ok().and_then(|id| jobs.get(id));
            let unknown = || Error::usage(format!("there is no job {id}")).hint("/jobs lists them");
            job.ok_or_else(unknown)?.stop();
            status(DIM, &format!("stopping job {id}"));
        }
        _ => return Err(Error::usage("write it as /jobs, or /jobs stop ID")),
    }
    Ok(())
}

/// Says which jobs are killed by turnstep's exit.
pub(crate) fn show_ending(jobs: &Jobs) {
    for job in jobs.list().iter().filter(|job| !job.state.has_ended()) {
        status(DIM, &format!("ending job {}: {}", job.id, command_of(job)));
    }
}

/// Describes a Step's change to a job, unless the result line of a call has already done so.
pub(super) fn describe_change(jobs: &Jobs, change: &Change) -> Option<String> {
    let state = jobs.get(change.name.parse().ok()?)?.state();
    let is_news = change.change != ChangeKind::Removed && state != JobState::Running;
    is_news.then(|| format!("job {}: {state}", change.name))
}

fn list(jobs: &Jobs) {
    let jobs = jobs.list();
    if jobs.is_empty() {
        status(DIM, "there are no jobs");
    }
    for job in jobs {
        let style = if job.state.has_ended() { DIM } else { PLAIN };
        status(style, &format!("job {} ({}): {}", job.id, job.state, command_of(&job)));
    }
}

fn command_of(job: &JobSummary) -> String {
    one_line(&job.command, MAX_COMMAND_CHARS)
}
