//! Lets a command set a branch's upstream, although the repository's config is read-only.
//!
//! In the command's view, the config is a link to a private copy, which git edits. Afterwards, only
//! the upstreams are copied back.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{
    bounds::Bounds,
    covers::{Cover, Covers},
};
use crate::{files::folder, git};

/// The words of git commands that set, move or remove an upstream.
const SETS_UPSTREAM: [&str; 6] =
    ["branch", "checkout", "push", "switch", "worktree", "--set-upstream"];

pub(super) struct ConfigCopy {
    real: PathBuf,
    /// The text that the command started with.
    original: String,
    folder: TempDir,
}

impl ConfigCopy {
    /// Covers the config with a copy, if the script may set an upstream and may write the history.
    pub(super) fn new(
        script: &str,
        cwd: &Path,
        bounds: &Bounds,
        covers: &mut Covers,
    ) -> Option<Self> {
        script.split_whitespace().find(|word| SETS_UPSTREAM.contains(word))?;
        let history = git::history_around(cwd).filter(|history| bounds.is_opened(history))?;
        let real = history.join("config");
        if !bounds.policy.is_sealed(&real) || real.is_symlink() {
            return None;
        }
        let original = match covers.files.get(&real) {
            Some(Cover::Text(without_secrets)) => without_secrets.clone(),
            _ => String::from_utf8(folder::read_small(&real)?).ok()?,
        };
        let folder = tempfile::tempdir_in(bounds.policy.temp.as_ref()?).ok()?;
        let copy = folder.path().join("config");
        fs::write(&copy, &original).ok()?;
        covers.files.insert(real.clone(), Cover::Link(copy));
        Some(Self { real, original, folder })
    }

    /// Stores the upstreams. Returns a message for the model if any change was not stored.
    pub(super) fn copy_back(self) -> Option<String> {
        let copy = folder::open(&self.folder.path().join("config")).ok()??;
        let edited = folder::read_past(&copy, folder::MAX_SETTINGS_BYTES).ok()?;
        let config = &self.real;
        match git::copy_upstreams(config, &self.original, &String::from_utf8_lossy(&edited)) {
            Ok(dropped) if dropped.is_empty() => None,
            Ok(dropped) => Some(format!(
                "The sandbox stores only upstreams on existing remotes in {config:?}, so these \
                 settings were not stored: {dropped:?}."
            )),
            Err(error) => {
                Some(format!("The sandbox could not store settings in {config:?}: {error}."))
            }
        }
    }
}
