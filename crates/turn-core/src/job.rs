//! The commands that have outlived the calls that started them.

use std::{any::Any, collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;

use crate::Exit;

/// A command that can be listed and stopped after its call has returned.
pub trait Job: Any + Send + Sync {
    /// Returns the command on one line, with secrets masked.
    fn command(&self) -> &str;

    /// Returns the job's current state.
    fn state(&self) -> JobState;

    /// Returns whether the job has ended, and a tool's result has reported that to the model.
    fn is_end_reported(&self) -> bool;

    /// Starts to kill the job's processes, and does not wait for them.
    fn stop(&self);
}

/// The jobs of one session, by their ids. Clones share the list.
///
/// Every Step lists these jobs, so the model learns when one has ended. Anyone who holds the list
/// can read and stop its jobs, so do not share it between users.
#[derive(Clone, Default)]
pub struct Jobs(Arc<Mutex<JobList>>);

#[derive(Default)]
struct JobList {
    jobs: BTreeMap<u64, Arc<dyn Job>>,
    last_id: u64,
}

impl Jobs {
    /// The maximum number of jobs that can run at once.
    pub const MAX_RUNNING: usize = 32;
    /// How many jobs are kept whose end has been reported. Those are listed only for the user.
    const MAX_REPORTED: usize = 8;
    /// How many jobs are kept that have ended without the model reading their last output.
    const MAX_UNREAD: usize = 32;

    /// Adds a job and returns its id, which is counted from 1. Returns `None` if
    /// [too many](Self::MAX_RUNNING) are running.
    pub fn add(&self, job: Arc<dyn Job>) -> Option<u64> {
        let JobList { jobs, last_id } = &mut *self.0.lock();
        if jobs.values().filter(|job| !job.state().has_ended()).count() >= Self::MAX_RUNNING {
            return None;
        }
        let ended_newest_first = jobs.iter().rev().filter(|(_, job)| job.state().has_ended());
        let (reported, unread): (Vec<_>, Vec<_>) =
            ended_newest_first.partition(|(_, job)| job.is_end_reported());
        let excess =
            reported.iter().skip(Self::MAX_REPORTED).chain(unread.iter().skip(Self::MAX_UNREAD));
        for id in excess.map(|(id, _)| **id).collect::<Vec<_>>() {
            jobs.remove(&id);
        }
        *last_id += 1;
        jobs.insert(*last_id, job);
        Some(*last_id)
    }

    /// Returns the job with this id.
    pub fn get(&self, id: u64) -> Option<Arc<dyn Job>> {
        self.0.lock().jobs.get(&id).cloned()
    }

    /// Returns the running jobs and the newest of those that have ended, in the order of their ids.
    pub fn list(&self) -> Vec<JobSummary> {
        let summarize = |(id, job): (&u64, &Arc<dyn Job>)| JobSummary {
            id: *id,
            command: job.command().to_owned(),
            state: job.state(),
            is_end_reported: job.is_end_reported(),
        };
        self.0.lock().jobs.iter().map(summarize).collect()
    }
}

impl fmt::Debug for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.list()).finish()
    }
}

/// The state of one job at the time when it was listed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobSummary {
    /// The id by which the model knows the job.
    pub id: u64,
    /// The command on one line. The model wrote it, so display it as plain text.
    pub command: String,
    /// How far the job has got.
    pub state: JobState,
    /// Whether the job has ended, and a tool's result has reported that to the model.
    pub is_end_reported: bool,
}

/// How far a job has got. `Display` formats it as a phrase, such as "ended with status 1".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobState {
    /// The command is running.
    Running,
    /// The command has exited in this way, but processes that it started are still running.
    Background(Exit),
    /// None of the job's processes is left.
    Ended(Exit),
}

impl JobState {
    /// Returns whether none of the job's processes is left.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Ended(_))
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => write!(f, "running"),
            Self::Background(Exit::Status(status @ 1..)) => {
                write!(
                    f,
                    "running in the background, after its command failed with status {status}"
                )
            }
            Self::Background(_) => write!(f, "running in the background"),
            Self::Ended(Exit::Status(status)) => write!(f, "ended with status {status}"),
            Self::Ended(Exit::Stopped) => write!(f, "stopped"),
            Self::Ended(Exit::Unknown) => write!(f, "ended"),
        }
    }
}
