//! What a Turn's permissions come to on this file system, for the sandbox and the file tools alike.

use std::{
    collections::BTreeSet,
    fs, io, iter,
    path::{Path, PathBuf},
};

use turn_core::{Access, SandboxMode};

use super::Policy;
use crate::{
    files::{Resolved, links_in, resolve},
    git::Repository,
};

/// All paths are resolved.
#[derive(Debug, Default)]
pub(crate) struct Bounds {
    /// Its roots are the workspace, the further folders, and then the temp folder.
    pub(crate) policy: Policy,
    /// What can be neither read nor written.
    pub(crate) hidden: Vec<PathBuf>,
    /// The entries that lead to the rest, and so must stay where they are.
    pub(crate) pinned: BTreeSet<PathBuf>,
    /// The folders that hold the history of the user's repositories. These are not resolved.
    pub(super) histories: Vec<PathBuf>,
}

impl Bounds {
    pub(crate) fn new(
        access: Access<'_>,
        home: Option<&Path>,
        temp: Option<PathBuf>,
        protected: &[PathBuf],
    ) -> io::Result<Self> {
        let mut bounds = Self::default();
        for path in protected {
            let real = bounds.pin(resolve(path)?);
            bounds.hidden.push(real);
        }
        if access.permissions.sandbox == SandboxMode::WorkspaceWrite {
            let more = access.permissions.writable_paths(access.cwd, home).into_iter();
            bounds.policy.temp = temp.as_deref().map(resolve).transpose()?.map(|temp| temp.real);
            bounds.open(resolve(access.cwd)?, more.chain(temp));
            // A config file is often a link into a repository of dotfiles, which may be the workspace.
            for link in bounds.hidden.clone().iter().flat_map(|folder| links_in(folder)) {
                bounds.seal(&link);
            }
        }
        Ok(bounds)
    }

    /// The roots in which the user's own git may run.
    pub(crate) fn lasting_roots(&self) -> Vec<PathBuf> {
        let roots = self.policy.roots.iter();
        roots.filter(|root| Some(*root) != self.policy.temp.as_ref()).cloned().collect()
    }

    /// The further folders that can be written, or made.
    pub(crate) fn further_roots(&self) -> Vec<PathBuf> {
        let may_write =
            |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
        let is_writable = |root: &PathBuf| {
            self.policy.covers(root)
                && !self.hidden.iter().any(|hidden| root.starts_with(hidden))
                && root.ancestors().find(|it| it.exists()).is_some_and(may_write)
        };
        self.lasting_roots().into_iter().skip(1).filter(is_writable).collect()
    }

    /// Only what exists can be mounted. A root within another is that one's to make.
    pub(crate) fn make_missing_roots(&self) {
        for root in self.further_roots().iter().filter(|root| !root.exists()) {
            if !self.policy.roots.iter().any(|other| other != root && root.starts_with(other)) {
                let _ = fs::create_dir_all(root);
            }
        }
    }

    /// Whether a repository there is meant to be written: the user has named it, or it is scratch.
    pub(crate) fn is_opened(&self, folder: &Path) -> bool {
        // The folders of worktrees and submodules lie in the `.git`.
        let opens =
            |root: &PathBuf| root == folder || root.ends_with(".git") && folder.starts_with(root);
        self.policy.roots.iter().skip(1).any(opens)
            || self.policy.temp.as_ref().is_some_and(|temp| folder.starts_with(temp))
    }

    /// Seals a repository of the user's, and all that git would run for it.
    pub(crate) fn guard(&mut self, repository: &Repository, home: Option<&Path>) {
        self.histories.push(repository.common.clone());
        for path in repository.history() {
            if !(path.is_dir() && resolve(path).is_ok_and(|it| self.is_opened(&it.real))) {
                self.seal(path);
            }
        }
        let is_a_root = |it: &Path| self.policy.roots.iter().any(|root| root.starts_with(it));
        for path in repository.code(home).paths(is_a_root) {
            self.seal(&path);
        }
    }

    pub(crate) fn pin(&mut self, resolved: Resolved) -> PathBuf {
        self.pinned.extend(resolved.trail);
        resolved.real
    }

    fn open(&mut self, cwd: Resolved, more: impl Iterator<Item = PathBuf>) {
        let mut more: Vec<Resolved> = more.filter_map(|root| resolve(&root).ok()).collect();
        let all: Vec<PathBuf> = more.iter().chain([&cwd]).map(|root| root.real.clone()).collect();
        // A command could have made such a link, to get any folder that it likes.
        let is_writable = |link: &PathBuf| all.iter().any(|root| link.starts_with(root));
        more.retain(|root| !root.links.iter().any(is_writable));

        let cwd = self.pin(cwd);
        self.policy.roots = iter::once(cwd).chain(more.into_iter().map(|root| root.real)).collect();
    }

    fn seal(&mut self, path: &Path) {
        let Ok(resolved) = resolve(path) else { return };
        // Each entry costs a mount for every command.
        if resolved.links.is_empty() && self.policy.is_sealed(&resolved.real) {
            return;
        }
        // Nothing holds the place of what is missing. The sweep sees to that afterwards.
        let is_there = resolved.real.exists() || !resolved.links.is_empty();
        let real = if is_there { self.pin(resolved) } else { resolved.real };
        self.policy.sealed.insert(real);
    }
}
