//! Shows and stops the commands that are running as jobs.

use turnstep::{JobSummary, Jobs};

use crate::{
    error::{Error, Result},
    ui::{DIM, PLAIN, one_line, status},
};

const MAX_COMMAND_CHARS: usize = 100;

/// Runs `/jobs` or `/jobs stop ID`.
pub(super) fn slash_command(jobs: &Jobs, arguments: &str) -> Result {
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

/// Says which jobs the end of the conversation kills.
pub(super) fn show_ending(jobs: &Jobs) {
    for job in jobs.list().iter().filter(|job| job.exit.is_none()) {
        status(DIM, &format!("ending job {}: {}", job.id, command_of(job)));
    }
}

fn list(jobs: &Jobs) {
    let jobs = jobs.list();
    if jobs.is_empty() {
        status(DIM, "there are no jobs");
    }
    for job in jobs {
        let style = if job.exit.is_none() { PLAIN } else { DIM };
        status(style, &format!("job {} ({}): {}", job.id, job.state(), command_of(&job)));
    }
}

fn command_of(job: &JobSummary) -> String {
    one_line(&job.command, MAX_COMMAND_CHARS)
}
