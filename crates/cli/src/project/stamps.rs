use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::TrustStore;
use crate::config::Loaded;

/// Tells without reading them whether the files that trust depends on may have changed.
pub(crate) struct Stamps(Vec<(PathBuf, Stamp)>);

impl Stamps {
    pub(crate) fn of(loaded: &Loaded) -> Self {
        let files = loaded.definitions.iter().flat_map(|definition| &definition.files);
        let mut stamps: Vec<_> = files.map(|file| (file.path.clone(), file.stamp)).collect();
        if !loaded.definitions.is_empty() {
            let store = TrustStore::new(&loaded.dirs).path;
            stamps.push((store.clone(), Stamp::of(&store)));
        }
        Self(stamps)
    }

    pub(crate) fn still_hold(&self) -> bool {
        self.0.iter().all(|(path, stamp)| *stamp != Stamp::TooFresh && *stamp == Stamp::of(path))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stamp {
    NoFile,
    /// Another write within the same tick of the file system's clock would not show.
    TooFresh,
    File {
        inode: u64,
        size: u64,
        changed: (i64, i64),
    },
}

impl Stamp {
    pub(super) fn of(path: &Path) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64);
        match path.metadata().ok().filter(|metadata| metadata.is_file()) {
            None => Self::NoFile,
            Some(it) if it.ctime() + 2 >= now => Self::TooFresh,
            Some(it) => Self::File {
                inode: it.ino(),
                size: it.len(),
                changed: (it.ctime(), it.ctime_nsec()),
            },
        }
    }
}
