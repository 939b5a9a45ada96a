//! Translates a Turn's permissions into paths on this file system. The sandbox and the file tools
//! both use the result, so that they enforce the same limits.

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

/// The paths that are writable, read-only or hidden. All paths except `histories` are resolved.
#[derive(Debug, Default)]
pub(crate) struct Bounds {
    /// Where files may be written. The roots are, in order, the workspace, any additional writable
    /// folders, and the temp folder.
    pub(crate) policy: Policy,
    /// The paths that can be neither read nor written.
    pub(crate) hidden: Vec<PathBuf>,
    /// The directory entries on the way to the workspace and to hidden or sealed paths. They must
    /// not be renamed or replaced, or those paths would lead elsewhere.
    pub(crate) pinned: BTreeSet<PathBuf>,
    /// The folders that hold the history of the user's repositories. These are not resolved.
    pub(super) histories: Vec<PathBuf>,
}

impl Bounds {
    /// Computes the bounds for `access`, with the `protected` paths hidden. Repositories are not
    /// sealed until they are passed to [`guard`](Self::guard).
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
            let extra_roots = access.permissions.writable_paths(access.cwd, home).into_iter();
            bounds.policy.temp = temp.as_deref().map(resolve).transpose()?.map(|temp| temp.real);
            bounds.set_roots(resolve(access.cwd)?, extra_roots.chain(temp));
            // A config file is often a link into a repository of dotfiles. That repository may be
            // the workspace, so the link's target is sealed too.
            for link in bounds.hidden.clone().iter().flat_map(|folder| links_in(folder)) {
                bounds.seal(&link);
            }
        }
        Ok(bounds)
    }

    /// Returns the roots in which the user's own git may run, which is all but the temp folder.
    pub(crate) fn lasting_roots(&self) -> Vec<PathBuf> {
        let roots = self.policy.roots.iter();
        roots.filter(|root| Some(*root) != self.policy.temp.as_ref()).cloned().collect()
    }

    /// Returns the roots, other than the workspace and the temp folder, that can really be written
    /// or created.
    pub(crate) fn further_roots(&self) -> Vec<PathBuf> {
        let may_write =
            |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
        let is_writable = |root: &PathBuf| {
            self.policy.covers(root)
                && !self.hidden.iter().any(|hidden| root.starts_with(hidden))
                && root.ancestors().find(|ancestor| ancestor.exists()).is_some_and(may_write)
        };
        self.lasting_roots().into_iter().skip(1).filter(is_writable).collect()
    }

    /// Creates the roots that do not exist yet, because only an existing folder can be mounted. A
    /// root inside another root is skipped, since a command can create it there.
    pub(crate) fn make_missing_roots(&self) {
        for root in self.further_roots().iter().filter(|root| !root.exists()) {
            if !self.policy.roots.iter().any(|other| other != root && root.starts_with(other)) {
                let _ = fs::create_dir_all(root);
            }
        }
    }

    /// Returns whether a repository at `folder` is meant to be writable, because the user listed it
    /// as a root or because it is in the temp folder.
    pub(crate) fn is_opened(&self, folder: &Path) -> bool {
        // The git directories of worktrees and submodules are inside the main `.git`, so a root
        // that opens the `.git` opens them too.
        let opens =
            |root: &PathBuf| root == folder || root.ends_with(".git") && folder.starts_with(root);
        self.policy.roots.iter().skip(1).any(opens)
            || self.policy.temp.as_ref().is_some_and(|temp| folder.starts_with(temp))
    }

    /// Makes one of the user's repositories read-only, along with every hook and config file that
    /// git would use for it.
    pub(crate) fn guard(&mut self, repository: &Repository, home: Option<&Path>) {
        self.histories.push(repository.common.clone());
        for path in repository.history() {
            let is_opened =
                path.is_dir() && resolve(path).is_ok_and(|resolved| self.is_opened(&resolved.real));
            if !is_opened {
                self.seal(path);
            }
        }
        let contains_a_root =
            |folder: &Path| self.policy.roots.iter().any(|root| root.starts_with(folder));
        for path in repository.code(home).paths(contains_a_root) {
            self.seal(&path);
        }
    }

    /// Pins every entry on the way to a path, and returns the real path.
    pub(crate) fn pin(&mut self, resolved: Resolved) -> PathBuf {
        self.pinned.extend(resolved.trail);
        resolved.real
    }

    /// Sets the writable roots to `cwd`, followed by those of `extra_roots` that can be trusted.
    fn set_roots(&mut self, cwd: Resolved, extra_roots: impl Iterator<Item = PathBuf>) {
        let mut extra: Vec<Resolved> = extra_roots.filter_map(|root| resolve(&root).ok()).collect();
        let all: Vec<PathBuf> = extra.iter().chain([&cwd]).map(|root| root.real.clone()).collect();
        // A root is dropped if its path goes through a link in a writable folder. A command could
        // have created that link to gain access to any folder.
        let is_writable = |link: &PathBuf| all.iter().any(|root| link.starts_with(root));
        extra.retain(|root| !root.links.iter().any(is_writable));

        let cwd = self.pin(cwd);
        self.policy.roots =
            iter::once(cwd).chain(extra.into_iter().map(|root| root.real)).collect();
    }

    /// Makes `path` read-only, even if it is inside a root.
    fn seal(&mut self, path: &Path) {
        let Ok(resolved) = resolve(path) else { return };
        // A path that is already sealed is skipped, because each entry costs a mount per command.
        if resolved.links.is_empty() && self.policy.is_sealed(&resolved.real) {
            return;
        }
        // No mount can protect a missing path, so it is not pinned. If a command creates it, the
        // sweep after the command disarms it.
        let exists = resolved.real.exists() || !resolved.links.is_empty();
        let real = if exists { self.pin(resolved) } else { resolved.real };
        self.policy.sealed.insert(real);
    }
}
