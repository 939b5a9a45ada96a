//! A command that a [`Machine`](crate::Machine) runs, and what the machine reports about it.

use std::{fmt, path::PathBuf};

use crate::MachineError;

/// A command for a [`Machine`](crate::Machine).
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ShellCommand<'a> {
    /// The shell script to run.
    pub script: &'a str,
    /// Whether the command runs in a terminal, which can be [typed into](Process::write). Otherwise
    /// its stdin is closed.
    pub tty: bool,
    /// Whether the command asks to run outside the sandbox.
    pub escalate: bool,
    /// Whether the command asks for network access, with the rest of the sandbox still in force.
    pub network: bool,
    /// Extra folders that the command asks to write, with the rest of the sandbox still in force.
    pub writable: &'a [PathBuf],
}

impl<'a> ShellCommand<'a> {
    /// Creates a command that runs in the sandbox, has no terminal and asks for no extra permissions.
    pub fn new(script: &'a str) -> Self {
        Self { script, tty: false, escalate: false, network: false, writable: &[] }
    }
}

/// Controls a command that has started. Dropping this does not stop the command.
pub trait Process: Send + Sync {
    /// Types `input` into the command's terminal, without waiting for the command to read it. This
    /// does nothing if the command has no terminal.
    fn write(&self, input: &[u8]);

    /// Starts to kill the command and everything that it has started. The listener receives an event
    /// once they have ended.
    fn stop(&self);

    /// Returns whether the command may do more than any other command with the same permissions, as
    /// one on the user's list of allowed commands may. Input to such a command needs approval.
    fn is_privileged(&self) -> bool;

    /// Declares that the command outlives its call, so that the user may now be changing files too.
    /// Returns a sentence that the model should know if the command is a server.
    fn detach(&self) -> Option<&str> {
        None
    }
}

/// Receives the events of one command. It must not block.
pub type ProcessListener = Box<dyn FnMut(ProcessEvent<'_>) + Send>;

/// Something that a command has done.
#[derive(Debug)]
#[non_exhaustive]
pub enum ProcessEvent<'a> {
    /// The command or one of its background processes wrote this to stdout or stderr.
    Output(&'a [u8]),
    /// A sentence for the model about the command, such as what the sandbox has kept it from doing.
    Note(String),
    /// The command itself has ended. Unless it has background processes, this is the last event.
    Exited {
        /// How it ended. An error means that the outcome is unknown.
        exit: Result<Exit, MachineError>,
        /// Whether processes that it started are still running.
        has_background: bool,
    },
    /// The command's last background process has ended. The status is that of the first one that
    /// failed, or else 0.
    BackgroundEnded(Exit),
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// The command exited with this status. As in a shell, a command that was killed by a signal
    /// has the status 128 plus the signal's number.
    Status(i32),
    /// The command was [stopped](Process::stop).
    Stopped,
    /// The command has ended, but its status is not known.
    Unknown,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "Exit status: {status}"),
            Self::Stopped => write!(f, "The command was stopped."),
            Self::Unknown => write!(f, "The command has ended."),
        }
    }
}
