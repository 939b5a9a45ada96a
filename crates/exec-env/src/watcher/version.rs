//! The state of one path, in the form that checkpoints store.

use std::{
    ffi::OsString,
    fs::Metadata,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use turn_core::FileChange;

/// The largest file whose contents are read.
pub(crate) const MAX_FILE_BYTES: u64 = 64 << 20;

/// What is at a path. `mode` holds the permission bits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub(crate) enum Version {
    File {
        mode: u32,
        size: u64,
        sha256: Digest,
    },
    /// A file that is too large to read, that may not be read, or that must not be kept.
    Unread {
        size: u64,
        modified: (i64, i64),
    },
    Link {
        target: StoredPath,
    },
    Folder {
        mode: u32,
    },
    /// A dependency or build folder that a change has deleted. Its files were not followed.
    BuildFolder,
}

impl Version {
    pub(crate) fn of_file(metadata: &Metadata, contents: &[u8]) -> Self {
        let size = contents.len() as u64;
        Self::File { mode: metadata.mode() & 0o7777, size, sha256: Digest::of(contents) }
    }

    pub(crate) fn unread(metadata: &Metadata) -> Self {
        Self::Unread { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }

    pub(crate) fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// Returns the digest of a file whose contents were read.
    pub(crate) fn digest(&self) -> Option<Digest> {
        if let Self::File { sha256, .. } = self { Some(*sha256) } else { None }
    }

    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } | Self::Unread { size, .. } => *size,
            Self::Link { .. } | Self::Folder { .. } | Self::BuildFolder => 0,
        }
    }

    /// Returns whether both versions have the same contents, whatever their modes.
    pub(crate) fn has_contents_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { sha256: ours, .. }, Self::File { sha256: theirs, .. }) => ours == theirs,
            _ => self == other,
        }
    }
}

/// A change to one path, which is relative to the workspace. `None` means that nothing is there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) path: StoredPath,
    pub(crate) before: Option<Version>,
    pub(crate) after: Option<Version>,
}

impl Change {
    pub(crate) fn reversed(self) -> Self {
        Self { path: self.path, before: self.after, after: self.before }
    }

    /// Returns whether a file or a link is involved, as opposed to only a folder.
    pub(crate) fn affects_a_file(&self) -> bool {
        self.to_file_change().is_some()
    }

    /// Returns what happened to the file or link at this path.
    pub(crate) fn to_file_change(&self) -> Option<FileChange> {
        let is_file =
            |version: &Option<Version>| version.as_ref().is_some_and(|it| !it.is_folder());
        match (is_file(&self.before), is_file(&self.after)) {
            (false, true) => Some(FileChange::Created),
            (true, true) => Some(FileChange::Changed),
            (true, false) => Some(FileChange::Deleted),
            (false, false) => None,
        }
    }
}

/// A SHA-256 digest, which is stored in hex.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Digest(#[serde(with = "hex")] pub(crate) [u8; 32]);

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

/// A path that JSON can hold even if it is not UTF-8. Such a path is stored as a list of bytes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "TextOrBytes", into = "TextOrBytes")]
pub(crate) struct StoredPath(pub(crate) PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum TextOrBytes {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<TextOrBytes> for StoredPath {
    fn from(stored: TextOrBytes) -> Self {
        match stored {
            TextOrBytes::Text(text) => Self(text.into()),
            TextOrBytes::Bytes(bytes) => Self(OsString::from_vec(bytes).into()),
        }
    }
}

impl From<StoredPath> for TextOrBytes {
    fn from(StoredPath(path): StoredPath) -> Self {
        match path.into_os_string().into_string() {
            Ok(text) => Self::Text(text),
            Err(bytes) => Self::Bytes(bytes.into_vec()),
        }
    }
}
