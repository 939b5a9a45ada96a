//! How far one command may reach: the baseline, what the user has allowed ahead of time, and what the
//! model asks for.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use turn_core::{Access, Grant, MachineError, Permissions, SandboxMode, ShellCommand};

use super::{Local, allowed, covers, git, resolve::resolve};
use crate::failure::cannot_run;

/// The sandbox that a command runs in.
pub(super) struct Reach {
    pub(super) permissions: Permissions,
    pub(super) has_network: bool,
    /// Whether it is one of the allowed commands.
    pub(super) is_allowed: bool,
}

impl Reach {
    pub(super) fn baseline(permissions: &Permissions) -> Self {
        let is_writing = permissions.sandbox == SandboxMode::WorkspaceWrite;
        let has_network = is_writing && permissions.network_access;
        Self { permissions: permissions.clone(), has_network, is_allowed: false }
    }

    /// Gives `None` for a command that may run with no sandbox. `path` is its `PATH`.
    pub(super) fn of(
        local: &Local,
        command: ShellCommand<'_>,
        path: &OsStr,
        access: Access<'_>,
    ) -> Result<Option<Self>, MachineError> {
        let Permissions { sandbox, allowed_commands, .. } = access.permissions;
        let mut reach = Self::baseline(access.permissions);
        let asks = command.escalate || command.network || !command.writable.is_empty();
        let outside = "This command runs outside the sandbox.";
        if *sandbox == SandboxMode::DangerFullAccess {
            return Ok(None);
        } else if !asks && allowed_commands.is_empty() {
            return Ok(Some(reach));
        } else if local.enforcement().is_err() {
            return if command.escalate {
                access.require(outside).map(|()| None)
            } else {
                Ok(Some(reach))
            };
        }

        let is_writing = *sandbox == SandboxMode::WorkspaceWrite;
        let policy = local.rough_bounds(access).map_err(cannot_run)?.policy;
        let lacking = is_writing
            .then(|| {
                allowed::lacking(command.script, allowed_commands, (path, access.cwd), &policy)
            })
            .flatten();
        let history = git::history_around(access.cwd);
        if lacking.as_ref().is_some_and(Vec::is_empty) {
            (reach.has_network, reach.is_allowed) = (true, true);
            reach.permissions.writable_roots.extend(history.clone());
        }
        let prefixes = lacking.map(|it| it.into_iter().map(Grant::Command).collect::<Vec<_>>());
        if command.escalate && !reach.is_allowed {
            return require(access, outside.into(), Vec::new(), prefixes.unwrap_or_default())
                .map(|()| None);
        }

        reach.has_network |= command.network && access.is_network_granted;
        let mut wanted =
            Vec::from_iter((command.network && !reach.has_network).then_some(Grant::Network));
        reach.has_network |= command.network;
        if !is_writing && !command.writable.is_empty() {
            reach.permissions = Permissions::default();
            wanted.push(Grant::Folder(access.cwd.to_owned()));
        }
        for folder in command.writable {
            wanted.extend(reach.open(local, folder, access.cwd)?.map(Grant::Folder));
        }
        if wanted.is_empty() {
            return Ok(Some(reach));
        }
        let words: Vec<_> = wanted.iter().map(Grant::to_string).collect();
        let reason =
            format!("This command stays in the sandbox, but needs {}.", words.join(" and "));
        // In `read-only`, a standing approval covers only the very command.
        wanted.retain(|_| is_writing);
        let is_enough =
            |it: &Grant| !matches!(it, Grant::Folder(path) if Some(path) != history.as_ref());
        let for_session = prefixes.filter(|it| !it.is_empty() && wanted.iter().all(is_enough));
        require(access, reason, wanted.clone(), for_session.unwrap_or(wanted)).map(|()| Some(reach))
    }

    /// Makes a folder writable, and gives its real path unless it was so already.
    fn open(
        &mut self,
        local: &Local,
        folder: &Path,
        cwd: &Path,
    ) -> Result<Option<PathBuf>, MachineError> {
        let real = resolve(folder).map_err(cannot_run)?.real;
        let bounds =
            |it: &Permissions| local.rough_bounds(Access::new(cwd, it)).map_err(cannot_run);
        if bounds(&self.permissions)?.policy.covers(&real) {
            return Ok(None);
        }
        self.permissions.writable_roots.push(real.clone());
        let stores = covers::stores(local.users_home(), cwd).into_iter().map(|it| it.path);
        let mut closed = stores.chain(["/dev", "/proc", "/sys"].map(PathBuf::from));
        if real.parent().is_none()
            || closed.any(|it| real.starts_with(it))
            || !bounds(&self.permissions)?.further_roots().contains(&real)
        {
            return Err(cannot_run(format_args!(
                "no sandbox opens {real:?}. It is a system's or a protected folder, holds \
                 credentials, hooks or git's config, or is not the user's to write"
            )));
        }
        Ok(Some(real))
    }
}

fn require(
    access: Access<'_>,
    reason: String,
    for_turn: Vec<Grant>,
    for_session: Vec<Grant>,
) -> Result<(), MachineError> {
    access.require(&reason).map_err(|_| match for_turn.is_empty() && for_session.is_empty() {
        true => MachineError::NeedsApproval(reason),
        false => MachineError::NeedsGrant { reason, for_turn, for_session },
    })
}
