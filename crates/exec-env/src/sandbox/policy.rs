//! Decides which of the file tools' writes need the user's approval.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use turn_core::{Access, MachineError, SandboxMode};

use crate::files::is_within;

/// Where `workspace-write` lets files be written. All paths are resolved.
#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    /// The writable folders.
    pub(crate) roots: Vec<PathBuf>,
    /// The temp folder, which is also one of the roots. Its repositories need no protection,
    /// because the user's own git never runs there.
    pub(crate) temp: Option<PathBuf>,
    /// The paths that stay read-only even inside the roots.
    pub(crate) sealed: BTreeSet<PathBuf>,
}

impl Policy {
    /// Succeeds if the sandbox mode allows writing all of the `resolved` paths, or if the user has
    /// approved writing the others. Otherwise, the error asks for that approval.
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
        let mut uncovered: Vec<&Path> = resolved.into_iter().filter(|path| !covers(path)).collect();
        if uncovered.is_empty() {
            return Ok(());
        }
        uncovered.sort();
        let names: Vec<String> = uncovered.iter().map(|path| format!("{path:?}")).collect();
        let names = names.join(", ");
        let mode = mode.as_str();
        let is_code =
            |path: &&Path| self.is_sealed(path) && !path.iter().any(|name| name == ".git");
        let why = if uncovered.iter().any(is_code) {
            " No writable root opens a hook or a config that acts outside the sandbox."
        } else {
            ""
        };
        access.require(format!("This writes {names}, which {mode} does not allow.{why}"))
    }

    /// Returns whether `path` may be written without approval.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        // Case is ignored, because git treats `.GIT` as `.git` on a case-insensitive file system.
        let is_git = |inner: &Path| inner.iter().any(|name| name.eq_ignore_ascii_case(".git"));
        let is_open = |root: &PathBuf| {
            path.strip_prefix(root)
                .is_ok_and(|inner| !is_git(inner) || Some(root) == self.temp.as_ref())
        };
        self.roots.iter().any(is_open) && !self.is_sealed(path)
    }

    /// Returns whether `path` is a sealed path or is inside one.
    pub(crate) fn is_sealed(&self, path: &Path) -> bool {
        self.sealed.iter().any(|sealed| is_within(path, sealed))
    }
}
