//! How far one command may reach: the baseline, what the user has allowed ahead of time, and what the
//! model asks for.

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

/// The sandbox that a command runs in.
pub(crate) struct Reach {
    pub(crate) permissions: Permissions,
    pub(crate) has_network: bool,
    /// Whether it is one of the allowed commands.
    pub(crate) is_allowed: bool,
    /// Why not, if it has one of their prefixes.
    pub(crate) near_miss: Option<String>,
}

impl Reach {
    pub(crate) fn baseline(permissions: &Permissions) -> Self {
        let is_writing = permissions.sandbox == SandboxMode::WorkspaceWrite;
        let has_network = is_writing && permissions.network_access;
        Self { permissions: permissions.clone(), has_network, is_allowed: false, near_miss: None }
    }

    /// Gives `None` for a command that may run with no sandbox. `path` is its `PATH`.
    pub(crate) fn of(
        sandbox: &Sandbox,
        command: ShellCommand<'_>,
        path: &OsStr,
        access: Access<'_>,
    ) -> Result<Option<Self>, MachineError> {
        let Permissions { sandbox: mode, allowed_commands, .. } = access.permissions;
        let mut reach = Self::baseline(access.permissions);
        let asks = command.escalate || command.network || !command.writable.is_empty();
        if *mode == SandboxMode::DangerFullAccess {
            return Ok(None);
        }
        let may_widen = (asks || !allowed_commands.is_empty()) && sandbox.enforcement().is_ok();
        let history = may_widen.then(|| git::history_around(access.cwd)).flatten();
        let prefixes = if may_widen && *mode == SandboxMode::WorkspaceWrite {
            reach.match_prefixes(sandbox, (command.script, path), access, history.as_deref())?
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

    /// Widens it for an allowed command. For any other, gives the prefixes that would make it one.
    fn match_prefixes(
        &mut self,
        sandbox: &Sandbox,
        (script, path): (&str, &OsStr),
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
                (self.has_network, self.is_allowed) = (true, true);
                self.permissions.writable_roots.extend(history.map(Path::to_owned));
                Ok(Vec::new())
            }
            Err(Mismatch { why, lacking }) => {
                self.near_miss = allowed.iter().any(|it| script.contains(it)).then_some(why);
                Ok(lacking.into_iter().map(Grant::Command).collect())
            }
        }
    }

    /// Widens it as the command asks, and gives what of that the user has yet to grant.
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
            // In a subfolder or a worktree, what the model means by `.git` lies elsewhere.
            let folder = history.filter(|_| *folder == access.cwd.join(".git")).unwrap_or(folder);
            wanted.extend(self.open(sandbox, folder, access.cwd)?.map(Grant::Folder));
        }
        Ok(wanted)
    }

    /// Makes a folder writable, and gives its real path unless it was so already.
    fn open(
        &mut self,
        sandbox: &Sandbox,
        folder: &Path,
        cwd: &Path,
    ) -> Result<Option<PathBuf>, MachineError> {
        let real = resolve(folder).map_err(cannot_run)?.real;
        let bounds =
            |it: &Permissions| sandbox.rough_bounds(Access::new(cwd, it)).map_err(cannot_run);
        if bounds(&self.permissions)?.policy.covers(&real) {
            return Ok(None);
        }
        self.permissions.writable_roots.push(real.clone());
        let stores = sandbox.workspace.credential_stores(cwd).found;
        let stores = stores.into_iter().map(|store| store.resolved.real);
        let mut closed = stores.chain(["/dev", "/proc", "/sys"].map(PathBuf::from));
        if real.parent().is_none()
            || closed.any(|folder| is_within(&real, &folder))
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

/// For the session, `prefixes` are offered if an allowed command would have all that is wanted.
fn require_grants(
    access: Access<'_>,
    mut wanted: Vec<Grant>,
    prefixes: Vec<Grant>,
    history: Option<&Path>,
) -> Result<(), MachineError> {
    let Some(words) = wanted.iter().map(Grant::to_string).reduce(|all, it| all + " and " + &it)
    else {
        return Ok(());
    };
    // In `read-only`, a standing approval covers only the very command.
    wanted.retain(|_| access.permissions.sandbox == SandboxMode::WorkspaceWrite);
    let is_beyond = |it: &Grant| matches!(it, Grant::Folder(path) if Some(&**path) != history);
    let for_session =
        if prefixes.is_empty() || wanted.iter().any(is_beyond) { wanted.clone() } else { prefixes };
    require(
        access,
        format!("This command stays in the sandbox, but needs {words}."),
        wanted,
        for_session,
    )
}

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
