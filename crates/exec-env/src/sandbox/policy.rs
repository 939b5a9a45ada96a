//! Which writes of the file tools need the user's approval.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use turn_core::{Access, MachineError, SandboxMode};

use crate::files::is_within;

/// Where `workspace-write` lets files be written. All paths are resolved.
#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    pub(crate) roots: Vec<PathBuf>,
    /// The root whose repositories need no guard, as the user's own git never runs there.
    pub(crate) temp: Option<PathBuf>,
    /// What stays read-only inside the roots.
    pub(crate) sealed: BTreeSet<PathBuf>,
}

impl Policy {
    /// Passes if the baseline covers every path, or the user has agreed to all that it does not.
    pub(crate) fn check<'a>(
        &self,
        resolved: impl IntoIterator<Item = &'a Path>,
        access: Access<'_>,
    ) -> Result<(), MachineError> {
        let mode = access.permissions.sandbox;
        let covers = |path: &Path| match mode {
            SandboxMode::DangerFullAccess => true,
            SandboxMode::WorkspaceWrite => self.covers(path),
            _ => false,
        };
        let mut beyond: Vec<&Path> = resolved.into_iter().filter(|path| !covers(path)).collect();
        if beyond.is_empty() {
            return Ok(());
        }
        beyond.sort();
        let names: Vec<String> = beyond.iter().map(|path| format!("{path:?}")).collect();
        let (names, mode) = (names.join(", "), mode.as_str());
        let is_code = |path: &&Path| self.is_sealed(path) && !path.iter().any(|it| it == ".git");
        let why = if beyond.iter().any(is_code) {
            " No writable root opens a hook or a config that acts outside the sandbox."
        } else {
            ""
        };
        access.require(format!("This writes {names}, which {mode} does not allow.{why}"))
    }

    pub(crate) fn covers(&self, path: &Path) -> bool {
        // Some file systems ignore case, and there git takes `.GIT` for its own.
        let is_git = |inner: &Path| inner.iter().any(|name| name.eq_ignore_ascii_case(".git"));
        let is_open = |root: &PathBuf| {
            path.strip_prefix(root).is_ok_and(|it| !is_git(it) || Some(root) == self.temp.as_ref())
        };
        self.roots.iter().any(is_open) && !self.is_sealed(path)
    }

    pub(crate) fn is_sealed(&self, path: &Path) -> bool {
        self.sealed.iter().any(|sealed| is_within(path, sealed))
    }
}
