//! Writes out the versions that an undo or a redo does not put back, so that the user can get at them.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use turn_core::TurnKey;

use super::{
    history::TurnHistory,
    objects::Objects,
    store::{Store, open_private},
};
use crate::{
    files::sha256,
    watcher::{Change, Version},
};

/// How much is written out of the versions between a turn's calls.
const MAX_INTERMEDIATE_BYTES: u64 = 256 << 20;

/// The copies for one turn. Their paths are fixed, so undoing a turn again takes no more room.
pub(super) struct Copies {
    folder: PathBuf,
    objects: Objects,
}

impl Copies {
    pub(super) fn new(store: &Store, turn: &TurnKey) -> Self {
        let name = format!("{}-turn-{}", &sha256(turn.session.as_bytes())[..8], turn.number);
        Self { folder: store.folder.join("copies").join(name), objects: store.objects() }
    }

    /// Writes out the version that `change` replaced, and returns its path.
    pub(super) fn write_replaced(&self, change: &Change) -> io::Result<Option<PathBuf>> {
        let name = &sha256(&serde_json::to_vec(change)?)[..8];
        self.write(change, &self.folder.join(name))
    }

    /// Writes out the versions that one call of a turn left and a later one replaced, and returns
    /// their folder. One of them could be a save that the user made while a call was running.
    pub(super) fn write_intermediate(&self, turn: &TurnHistory) -> io::Result<Option<PathBuf>> {
        let folder = self.folder.join("between-calls");
        let mut room = MAX_INTERMEDIATE_BYTES;
        let mut has_written = false;
        for (index, change) in turn.overwrites() {
            if let Some(left) = room.checked_sub(change.before.as_ref().map_or(0, Version::size)) {
                room = left;
                has_written |= self.write(change, &folder.join(index.to_string()))?.is_some();
            }
        }
        Ok(has_written.then_some(folder))
    }

    /// Returns `None` if the version is not a file, or is not in the store.
    fn write(&self, change: &Change, folder: &Path) -> io::Result<Option<PathBuf>> {
        let digest = change.before.as_ref().and_then(Version::digest);
        let Some(contents) = digest.and_then(|digest| self.objects.read(digest).ok()) else {
            return Ok(None);
        };
        let path = folder.join(&change.path.0);
        open_private(&path, File::options().write(true).truncate(true))?.write_all(&contents)?;
        Ok(Some(path))
    }
}
