use std::path::{Path, PathBuf};

use turnstep::exec::FileStamp;

use super::program::Program;

/// Tells without reading them whether the files that trust depends on may have changed.
#[derive(Clone)]
pub(crate) struct Stamps(Vec<(PathBuf, Stamp)>);

impl Stamps {
    /// Take it before the store is read, so that a write during the reading shows as a change.
    pub(crate) fn of_store(path: PathBuf) -> Self {
        let stamp = Stamp::of(&path);
        Self(vec![(path, stamp)])
    }

    /// A file that was written while it was being checked is too fresh to have a stamp.
    pub(crate) fn add(&mut self, program: &Program) {
        self.0.extend(program.watched.iter().map(|path| (path.clone(), Stamp::of(path))));
    }

    pub(crate) fn still_hold(&self) -> bool {
        self.0.iter().all(|(path, stamp)| *stamp != Stamp::TooFresh && *stamp == Stamp::of(path))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stamp {
    NoFile,
    TooFresh,
    File(FileStamp),
}

impl Stamp {
    fn of(path: &Path) -> Self {
        match path.metadata().ok().filter(|metadata| metadata.is_file()) {
            Some(metadata) => FileStamp::of(&metadata).map_or(Self::TooFresh, Self::File),
            None => Self::NoFile,
        }
    }
}
