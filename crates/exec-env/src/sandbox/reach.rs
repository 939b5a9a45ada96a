//! Decides what one command may access. This combines the Turn's permissions, the commands that the
//! user has allowed in advance, and any extra access that the model requests.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use turn_core::{Access, Grant, MachineError, Permissions, SandboxMode, ShellCommand};

use super::{
    Sandbox,
    allowed::{self, Mismatch},
};
use crate::{
    failure::cannot_run,
    files::{is_within, resolve},
    git,
};

/// The access that the sandbox grants to one command.
pub(crate) struct Reach {
    pub(crate) permissions: Permissions,
    pub(crate) has_network: bool,
    /// Whether the script consists only of commands that the user has allowed in advance.
    pub(crate) is_allowed: bool,
    /// The reason that the script is not allowed, if it contains one of the allowed prefixes.
    pub(crate) near_miss: Option<String>,
}

impl Reach {
    /// Returns the access that `permissions` grant to every command.
    pub(crate) fn baseline(permissions: &Permissions) -> Self {
        let is_writing = permissions.sandbox == SandboxMode::WorkspaceWrite;
        let has_network = is_writing && permissions.network_access;
        Self { permissions: permissions.clone(), has_network, is_allowed: false, near_miss: None }
    }

    /// Returns whether this is more than `permissions` grant to every command.
    pub(crate) fn exceeds(&self, permissions: &Permissions) -> bool {
        self.is_allowed
            || self.permissions != *permissions
            || self.has_network != Self::baseline(permissions).has_network
    }

    /// Returns the access for `command`, or `None` if the command may run without a sandbox. `path`
    /// is the command's `PATH`.
    ///
    /// Fails if the command needs an approval that the user has not given yet, or if it requests a
    /// folder that can never be made writable.
    pub(crate) fn of(
        sandbox: &Sandbox,
        command: ShellCommand<'_>,
        path: &OsStr,
        access: Access<'_>,
    ) -> Result<Option<Self>, MachineError> {
        let Permissions { sandbox: mode, allowed_commands, .. } = access.permissions;
        let mut reach = Self::baseline(access.permissions);
        let requests_more = command.escalate || command.network || !command.writable.is_empty();
        if *mode == SandboxMode::DangerFullAccess {
            return Ok(None);
        }
        let may_widen =
            (requests_more || !allowed_commands.is_empty()) && sandbox.enforcement().is_ok();
        let history = may_widen.then(|| git::history_around(access.cwd)).flatten();
        let prefixes = if may_widen && *mode == SandboxMode::WorkspaceWrite {
            reach.match_prefixes(sandbox, command.script, path, access, history.as_deref())?
        } else {
            Vec::new()
        };
        if command.escalate && !reach.is_allowed {
            let reason = "This command runs outside the sandbox.".to_owned();
            return require(access, reason, Vec::new(), prefixes).map(|()| None);
        } else if may_widen {
            let wanted = reach.widen(sandbox, command, access, history.as_deref())?;
            require_grants(access, wanted, prefixes, history.as_deref())?;
        }
        Ok(Some(reach))
    }

    /// If `script` is allowed, grants it the network and the repository's `history` folder.
    /// Otherwise, returns the prefixes that the user could add to allow it.
    fn match_prefixes(
        &mut self,
        sandbox: &Sandbox,
        script: &str,
        path: &OsStr,
        access: Access<'_>,
        history: Option<&Path>,
    ) -> Result<Vec<Grant>, MachineError> {
        let bounds = sandbox.rough_bounds(access).map_err(cannot_run)?;
        let folders: Vec<_> =
            env::split_paths(path).map(|folder| access.cwd.join(folder)).collect();
        let stores = sandbox.workspace.credential_stores(access.cwd);
        let is_planted = |program: &str| {
            let candidates: Vec<_> = folders.iter().map(|folder| folder.join(program)).collect();
            let view = sandbox.view_of(candidates.iter().map(PathBuf::as_path), &bounds, &stores);
            allowed::is_planted(&candidates, &bounds.policy, &view)
        };
        let allowed = &access.permissions.allowed_commands;
        match allowed::check(script, allowed, is_planted) {
            Ok(()) => {
                self.has_network = true;
                self.is_allowed = true;
                self.permissions.writable_roots.extend(history.map(Path::to_owned));
                Ok(Vec::new())
            }
            Err(Mismatch { why, missing_prefixes }) => {
                self.near_miss =
                    allowed.iter().any(|prefix| script.contains(prefix)).then_some(why);
                Ok(missing_prefixes.into_iter().map(Grant::Command).collect())
            }
        }
    }

    /// Adds the access that `command` requests, and returns the part that the user has not granted
    /// yet.
    fn widen(
        &mut self,
        sandbox: &Sandbox,
        command: ShellCommand<'_>,
        access: Access<'_>,
        history: Option<&Path>,
    ) -> Result<Vec<Grant>, MachineError> {
        let lacks_network = command.network && !self.has_network && !access.is_network_granted;
        let mut wanted = Vec::from_iter(lacks_network.then_some(Grant::Network));
        self.has_network |= command.network;
        if self.permissions.sandbox == SandboxMode::ReadOnly && !command.writable.is_empty() {
            self.permissions = Permissions::default();
            wanted.push(Grant::Folder(access.cwd.to_owned()));
        }
        for folder in command.writable {
            // In a subfolder or a worktree, the git directory that the model means by `.git` is
            // somewhere else.
            let folder = history.filter(|_| *folder == access.cwd.join(".git")).unwrap_or(folder);
            wanted.extend(self.make_writable(sandbox, folder, access.cwd)?.map(Grant::Folder));
        }
        Ok(wanted)
    }

    /// Makes `folder` writable. Returns its real path, or `None` if it was already writable.
    fn make_writable(
        &mut self,
        sandbox: &Sandbox,
        folder: &Path,
        cwd: &Path,
    ) -> Result<Option<PathBuf>, MachineError> {
        let real = resolve(folder).map_err(cannot_run)?.real;
        let bounds = |permissions: &Permissions| {
            sandbox.rough_bounds(Access::new(cwd, permissions)).map_err(cannot_run)
        };
        if bounds(&self.permissions)?.policy.covers(&real) {
            return Ok(None);
        }
        self.permissions.writable_roots.push(real.clone());
        let stores = sandbox.workspace.credential_stores(cwd).found;
        let stores = stores.into_iter().map(|store| store.resolved.real);
        let mut forbidden = stores.chain(["/dev", "/proc", "/sys"].map(PathBuf::from));
        if real.parent().is_none()
            || forbidden.any(|folder| is_within(&real, &folder))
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

/// Requires the user's approval for the `wanted` grants, if there are any.
///
/// If an allowed command would receive all of them, the user is offered `prefixes` for the rest of
/// the session instead of the grants themselves.
fn require_grants(
    access: Access<'_>,
    mut wanted: Vec<Grant>,
    prefixes: Vec<Grant>,
    history: Option<&Path>,
) -> Result<(), MachineError> {
    if wanted.is_empty() {
        return Ok(());
    }
    let words = wanted.iter().map(Grant::to_string).collect::<Vec<_>>().join(" and ");
    // In `read-only` mode, no grants are offered, so an approval covers only this exact command.
    if access.permissions.sandbox != SandboxMode::WorkspaceWrite {
        wanted.clear();
    }
    let is_other_folder =
        |grant: &Grant| matches!(grant, Grant::Folder(path) if Some(&**path) != history);
    let for_session = if prefixes.is_empty() || wanted.iter().any(is_other_folder) {
        wanted.clone()
    } else {
        prefixes
    };
    require(
        access,
        format!("This command stays in the sandbox, but needs {words}."),
        wanted,
        for_session,
    )
}

/// Succeeds if the user has approved `reason`. Otherwise, the error asks for approval and offers
/// the given grants.
fn require(
    access: Access<'_>,
    reason: String,
    for_turn: Vec<Grant>,
    for_session: Vec<Grant>,
) -> Result<(), MachineError> {
    access.require(&reason).map_err(|_| {
        if for_turn.is_empty() && for_session.is_empty() {
            MachineError::NeedsApproval(reason)
        } else {
            MachineError::NeedsGrant { reason, for_turn, for_session }
        }
    })
}
