//! The commands that have outlived the calls that started them.

use std::{any::Any, collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;

use crate::Exit;

/// A command that can be listed and stopped after its call has returned.
pub trait Job: Any + Send + Sync {
    /// Returns the command on one line, with secrets masked.
    fn command(&self) -> &str;

    /// Returns how the job ended, or `None` while it runs.
    fn exit(&self) -> Option<Exit>;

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
    /// How many of the jobs that have ended are kept when another job is added.
    const MAX_ENDED: usize = 8;

    /// Adds a job and returns its id, which is counted from 1. Returns `None` if
    /// [too many](Self::MAX_RUNNING) are running.
    pub fn add(&self, job: Arc<dyn Job>) -> Option<u64> {
        let JobList { jobs, last_id } = &mut *self.0.lock();
        let ended = jobs.iter().filter(|(_, job)| job.exit().is_some());
        let ended: Vec<u64> = ended.map(|(id, _)| *id).collect();
        if jobs.len() - ended.len() >= Self::MAX_RUNNING {
            return None;
        }
        for id in ended.iter().rev().skip(Self::MAX_ENDED) {
            jobs.remove(id);
        }
        *last_id += 1;
        jobs.insert(*last_id, job);
        Some(*last_id)
    }

    /// Returns the job with this id.
    pub fn get(&self, id: u64) -> Option<Arc<dyn Job>> {
        self.0.lock().jobs.get(&id).cloned()
    }

    /// Returns the running jobs and those that ended most recently, in the order of their ids.
    pub fn list(&self) -> Vec<JobSummary> {
        let summarize = |(id, job): (&u64, &Arc<dyn Job>)| JobSummary {
            id: *id,
            command: job.command().to_owned(),
            exit: job.exit(),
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
    /// How the job ended, or `None` if it is running.
    pub exit: Option<Exit>,
}

impl JobSummary {
    /// Describes the job's state, such as "running" or "ended with status 1".
    pub fn state(&self) -> String {
        match self.exit {
            None => "running".to_owned(),
            Some(Exit::Status(status)) => format!("ended with status {status}"),
            Some(Exit::Stopped) => "stopped".to_owned(),
            Some(Exit::Unknown) => "ended".to_owned(),
        }
    }
}
