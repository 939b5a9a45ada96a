//! Finds the credential stores that exist on this machine.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{
    censored,
    stores::{self, Kind, Store},
};
use crate::{
    files::{Resolved, is_within, links_in, resolve},
    git,
};

/// The user's credential stores, as seen from one working directory.
#[derive(Debug, Default)]
pub(crate) struct LocalStores {
    pub(crate) found: Vec<FoundStore>,
    /// The files in stores that the workspace's repository tracks.
    ///
    /// These are never hidden or censored, because git would take that for a change and commit it.
    /// Their secrets are masked instead.
    pub(crate) tracked: BTreeSet<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct FoundStore {
    /// The path under which programs look for the store.
    pub(crate) path: PathBuf,
    pub(crate) resolved: Resolved,
    pub(crate) kind: Kind,
}

impl LocalStores {
    pub(crate) fn find(home: Option<&Path>, cwd: &Path) -> Self {
        let mut candidates = stores::on_this_machine(home);
        let git_configs = git::users_configs_in(cwd, home).into_iter();
        candidates.extend(git_configs.map(|path| Store::new(path, Kind::Settings)));

        let mut found = Vec::new();
        for Store { path, kind, .. } in candidates {
            // A `~/.env` that is a folder is a Python environment.
            if !(if kind == Kind::Secrets { path.exists() } else { path.is_file() }) {
                continue;
            }
            for path in links_in(&path).filter(|link| link.is_file()).chain([path]) {
                found.extend(resolve(&path).ok().map(|resolved| FoundStore {
                    path,
                    resolved,
                    kind,
                }));
            }
        }
        // A user who works inside a store has asked for its files to be seen.
        found.retain(|store| !cwd.starts_with(&store.resolved.real));
        let tracked = tracked_files(&found, cwd);
        Self { found, tracked }
    }

    /// Returns the stores under their resolved paths.
    pub(crate) fn resolved(&self) -> Vec<Store> {
        self.found.iter().map(|store| Store::new(store.resolved.real.clone(), store.kind)).collect()
    }

    /// Returns whether commands see something else in place of the file at `real`, which has these
    /// `contents`.
    pub(crate) fn hides(&self, real: &Path, contents: &[u8]) -> bool {
        let holders = self.found.iter().filter(|store| is_within(real, &store.resolved.real));
        let kind = holders.map(|store| store.kind).min().filter(|_| !self.tracked.contains(real));
        kind.is_some_and(|kind| kind == Kind::Secrets || censored(contents, kind).is_some())
    }

    /// Returns whether `real` is among the [`files_to_mask`](Self::files_to_mask).
    pub(crate) fn is_masked(&self, real: &Path) -> bool {
        self.files_to_mask().any(|path| path.as_os_str() == real.as_os_str())
    }

    /// Returns the files whose secrets a command could still print: tracked files, and settings that
    /// some other repository may track.
    pub(crate) fn files_to_mask(&self) -> impl Iterator<Item = &PathBuf> {
        let settings = self.found.iter().filter(|store| store.kind != Kind::Secrets);
        settings.map(|store| &store.resolved.real).chain(&self.tracked)
    }
}

/// Asks the user's repositories around and below `cwd` which files of the stores they track.
fn tracked_files(stores: &[FoundStore], cwd: &Path) -> BTreeSet<PathBuf> {
    let paths = stores.iter().map(|store| store.resolved.real.as_path());
    let paths: Vec<&Path> = paths.filter(|path| !path.iter().any(|name| name == ".git")).collect();
    let inside = paths.iter().copied().filter(|path| path.starts_with(cwd));
    let repositories = git::around(inside.chain([cwd]));
    let work_trees: BTreeSet<&Path> = (repositories.iter())
        .filter(|repository| !repository.is_made_in_sandbox())
        .filter_map(|repository| repository.entry.parent())
        .collect();

    let mut tracked = BTreeSet::new();
    for work_tree in work_trees {
        let inside: Vec<_> =
            paths.iter().copied().filter(|path| path.starts_with(work_tree)).collect();
        if !inside.is_empty() {
            tracked.extend(git::tracked_files(work_tree, &inside));
        }
    }
    tracked
}
