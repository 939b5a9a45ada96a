//! A command that has started, and the rule for who may type into it.

use std::path::PathBuf;

use turn_core::{Job, JobState, Permissions, Process, Turn};

use super::Recorder;

/// A command that has started.
///
/// Dropping it kills the command. Processes that a finished command has left in the background are not
/// killed, and last as long as their machine.
pub(crate) struct ShellJob {
    /// The command on one line, with secrets masked.
    pub(crate) command: String,
    pub(crate) has_terminal: bool,
    pub(crate) origin: Origin,
    pub(crate) process: Box<dyn Process>,
    pub(crate) recorder: Recorder,
}

/// Where a command was started, and with what permissions.
pub(crate) struct Origin {
    pub(crate) environment: String,
    pub(crate) cwd: PathBuf,
    pub(crate) permissions: Permissions,
    /// Whether the user was asked about the command.
    pub(crate) was_approved: bool,
}

impl ShellJob {
    /// Returns why input to this job needs the user's approval in `turn`, if it does.
    ///
    /// Typing into a shell or a REPL runs new commands with the job's permissions. That is allowed only
    /// if the turn could also run any command with those permissions without asking.
    pub(crate) fn reason_to_ask(&self, turn: &Turn) -> Option<&'static str> {
        let Origin { environment, cwd, permissions, was_approved } = &self.origin;
        let is_same_place =
            turn.environments().any(|(it, its_cwd)| it.name() == environment && its_cwd == cwd);
        if *was_approved {
            Some("needed approval to start")
        } else if self.process.is_privileged() {
            Some("may do more than other commands")
        } else if !is_same_place || permissions.within(&turn.granted_permissions()) != *permissions
        {
            Some("was started with permissions that this turn does not have")
        } else {
            None
        }
    }
}

impl Job for ShellJob {
    fn command(&self) -> &str {
        &self.command
    }

    fn state(&self) -> JobState {
        self.recorder.lock().state
    }

    fn is_end_reported(&self) -> bool {
        self.recorder.lock().reported_state.has_ended()
    }

    fn stop(&self) {
        self.process.stop();
    }
}

impl Drop for ShellJob {
    fn drop(&mut self) {
        if self.state() == JobState::Running {
            self.process.stop();
        }
    }
}
