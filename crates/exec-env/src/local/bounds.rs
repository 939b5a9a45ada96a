//! What a Turn's permissions come to on this file system, for the sandbox and the file tools alike.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs, io, iter,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use turn_core::{Access, SandboxMode};

use super::{
    files,
    resolve::{Resolved, resolve},
};
use crate::policy::Policy;

/// How many entries of a protected folder are checked for links that lead out of it.
const MAX_ENTRIES: usize = 256;

/// Where the link that holds the place of a missing `.git` leads. It exists only in a sandbox.
pub(super) const NO_REPOSITORY: &str = "/dev/.turnstep-no-repository";

/// All paths are resolved.
#[derive(Debug, Default)]
pub(super) struct Bounds {
    pub(super) policy: Policy,
    /// What can be neither read nor written.
    pub(super) hidden: Vec<PathBuf>,
    /// The entries that lead to the rest, and so must stay where they are.
    pub(super) pinned: BTreeSet<PathBuf>,
}

impl Bounds {
    pub(super) fn new(
        access: Access<'_>,
        temp: Option<PathBuf>,
        protected: &[PathBuf],
    ) -> io::Result<Self> {
        let mut bounds = Self::default();
        for path in protected {
            let real = bounds.pin(resolve(path)?);
            bounds.hidden.push(real);
        }
        if access.permissions.sandbox == SandboxMode::WorkspaceWrite {
            let more = access.permissions.writable_roots.iter().map(|root| access.cwd.join(root));
            bounds.policy.temp = temp.as_deref().map(resolve).transpose()?.map(|temp| temp.real);
            bounds.open(resolve(access.cwd)?, more.chain(temp));
            bounds.seal_repositories(access.cwd);
            bounds.seal_linked_settings();
        }
        Ok(bounds)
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

    fn seal_repositories(&mut self, cwd: &Path) {
        let mut folders = self.policy.roots.clone();
        folders.retain(|root| Some(root) != self.policy.temp.as_ref());
        folders.extend(cwd.ancestors().skip(1).map(Path::to_owned));
        for git in folders.iter().map(|folder| folder.join(".git")).filter(|git| git.exists()) {
            // In a worktree or a submodule, `.git` is a file that names the real folder.
            let own = follow_pointer(&git, b"gitdir: ");
            let common = own.as_ref().and_then(|own| follow_pointer(&own.join("commondir"), b""));
            [git].iter().chain(&own).chain(&common).for_each(|path| self.seal(path));
        }
    }

    /// A config file is often a link into a repository of dotfiles, which may be the workspace.
    fn seal_linked_settings(&mut self) {
        for folder in self.hidden.clone() {
            let entries = fs::read_dir(folder).into_iter().flatten().take(MAX_ENTRIES).flatten();
            let paths = entries.map(|entry| entry.path());
            paths.filter(|path| path.is_symlink()).for_each(|link| self.seal(&link));
        }
    }

    fn seal(&mut self, path: &Path) {
        if let Ok(resolved) = resolve(path) {
            let real = self.pin(resolved);
            self.policy.sealed.push(real);
        }
    }

    fn pin(&mut self, resolved: Resolved) -> PathBuf {
        self.pinned.extend(resolved.trail);
        resolved.real
    }
}

fn follow_pointer(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let bytes = files::read(file, 4096, &[], None).ok()??;
    Some(file.parent()?.join(OsStr::from_bytes(bytes.strip_prefix(prefix)?.trim_ascii_end())))
}
