//! Owned copies of a call's arguments, for work on another thread.

use std::path::PathBuf;

use turn_core::{Access, Permissions, ShellCommand};

pub(super) struct OwnedAccess {
    cwd: PathBuf,
    permissions: Permissions,
    approved: Option<String>,
    is_network_granted: bool,
    can_ask: bool,
}

impl OwnedAccess {
    pub(super) fn new(access: Access<'_>) -> Self {
        Self {
            cwd: access.cwd.to_owned(),
            permissions: access.permissions.clone(),
            approved: access.approved.map(str::to_owned),
            is_network_granted: access.is_network_granted,
            can_ask: access.can_ask,
        }
    }

    pub(super) fn get(&self) -> Access<'_> {
        let mut access = Access::new(&self.cwd, &self.permissions);
        access.approved = self.approved.as_deref();
        access.is_network_granted = self.is_network_granted;
        access.can_ask = self.can_ask;
        access
    }
}

pub(super) struct OwnedCommand {
    script: String,
    writable: Vec<PathBuf>,
    /// The fields that borrow nothing.
    rest: ShellCommand<'static>,
}

impl OwnedCommand {
    pub(super) fn new(command: ShellCommand<'_>) -> Self {
        let mut rest = ShellCommand::new("");
        rest.tty = command.tty;
        rest.escalate = command.escalate;
        rest.network = command.network;
        Self { script: command.script.to_owned(), writable: command.writable.to_vec(), rest }
    }

    pub(super) fn get(&self) -> ShellCommand<'_> {
        let mut command = self.rest;
        command.script = &self.script;
        command.writable = &self.writable;
        command
    }
}
