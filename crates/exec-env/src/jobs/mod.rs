//! Every command runs as a job, which can be read, written to, awaited and stopped.
//!
//! A [`Recorder`] collects what a machine reports about a command, and a [`ShellJob`] joins that to the
//! command's process. The `shell` and `job` tools both [wait](ShellJob::wait) for it in the same way,
//! and differ only in what they do when the wait is over.

mod job;
mod progress;
mod recorder;
mod screen;
mod transcript;
mod wait;

pub(crate) use self::{
    job::{Origin, ShellJob},
    recorder::{Recorder, Update},
    wait::{Until, WaitEnd},
};
