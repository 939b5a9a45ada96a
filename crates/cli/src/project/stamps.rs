use std::path::{Path, PathBuf};

use turnstep::capture::FileStamp;

use super::Definition;

/// Tells without reading them whether the files that trust depends on may have changed.
#[derive(Clone)]
pub(crate) struct Stamps(Vec<(PathBuf, Stamp)>);

impl Stamps {
    pub(super) fn of(definitions: &[Definition], store: (PathBuf, Stamp)) -> Self {
        let files = definitions.iter().flat_map(|definition| &definition.files);
        let mut stamps: Vec<_> = files.map(|file| (file.path.clone(), file.stamp)).collect();
        stamps.extend((!definitions.is_empty()).then_some(store));
        Self(stamps)
    }

    pub(crate) fn still_hold(&self) -> bool {
        self.0.iter().all(|(path, stamp)| *stamp != Stamp::TooFresh && *stamp == Stamp::of(path))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stamp {
    NoFile,
    TooFresh,
    File(FileStamp),
}

impl Stamp {
    pub(super) fn of(path: &Path) -> Self {
        match path.metadata().ok().filter(|metadata| metadata.is_file()) {
            Some(metadata) => FileStamp::of(&metadata).map_or(Self::TooFresh, Self::File),
            None => Self::NoFile,
        }
    }
}
