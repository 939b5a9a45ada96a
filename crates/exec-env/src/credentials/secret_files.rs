//! Keeps the list of masked secrets up to date with the files that they come from.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use turn_core::{SecretList, Secrets};
use turnstep_text::decode_text;

use super::{LocalStores, values::find_secrets};
use crate::files::{FileStamp, folder};

/// The files that hold secrets, and all secrets that they have held so far.
#[derive(Debug, Default)]
pub(crate) struct SecretFiles {
    list: SecretList,
    /// Each file's stamp when it was last read. `None` means that it must be read again.
    stamps: Mutex<HashMap<PathBuf, Option<FileStamp>>>,
}

impl SecretFiles {
    /// Returns whether projects keep secrets in a file of this name.
    pub(crate) fn is_usual_name(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(".env.")
            || name.ends_with(".env")
            || [".envrc", ".dev.vars", ".mcp.json", "mcp.json", ".npmrc"].contains(&&*name)
    }

    /// Adds files, which the next [`refresh`](Self::refresh) reads.
    pub(crate) fn extend(&self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.stamps.lock().entry(path).or_default();
        }
    }

    /// Finds the user's credential stores, and reads those that commands can see.
    pub(crate) fn find_stores(&self, home: Option<&Path>, cwd: &Path) -> LocalStores {
        let stores = LocalStores::find(home, cwd);
        self.extend(stores.files_to_mask().cloned());
        self.refresh();
        stores
    }

    /// Adds the files with usual names in `folder`, and in the folders above it in its repository.
    pub(crate) fn add_around(&self, folder: &Path) {
        let root = folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(folder);
        for above in folder.ancestors().take_while(|above| above.starts_with(root)) {
            let paths =
                fs::read_dir(above).into_iter().flatten().flatten().map(|entry| entry.path());
            self.extend(paths.filter(|path| Self::is_usual_name(path)));
        }
    }

    /// Returns whether [`refresh`](Self::refresh) has nothing to read. This never waits.
    pub(crate) fn are_current(&self) -> bool {
        let Some(stamps) = self.stamps.try_lock() else { return false };
        stamps.iter().all(|(path, stamp)| stamp.is_some() && *stamp == stamp_of(path))
    }

    /// Reads the files that have changed, and forgets those that are gone. Their secrets stay.
    pub(crate) fn refresh(&self) {
        self.stamps.lock().retain(|path, known_stamp| {
            let stamp = stamp_of(path);
            if stamp.is_some() && stamp == *known_stamp {
                return true;
            }
            *known_stamp = stamp;
            folder::read_small(path).map(|bytes| self.add_contents(&bytes)).is_some()
        });
    }

    /// Adds the secrets in one version of such a file.
    pub(crate) fn add_contents(&self, bytes: &[u8]) {
        find_secrets(&decode_text(bytes), &self.list);
    }

    /// Returns the secrets, including those that are found later.
    pub(crate) fn secrets(&self) -> Secrets {
        self.list.secrets()
    }
}

fn stamp_of(path: &Path) -> Option<FileStamp> {
    FileStamp::of(&path.metadata().ok()?)
}
