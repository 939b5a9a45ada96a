//! Adds folders to a command's view of a read-only folder, without creating them for the user.
//!
//! A layer needs a folder to be mounted on, and the user's home may lack it. So the nearest folder
//! that exists is covered with a file system in memory, into which all its entries are mounted again.

use std::{
    collections::BTreeSet,
    ffi::CString,
    fs, io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use libc::MOUNT_ATTR_RDONLY;
use rustix::{
    fs::{CWD, Mode, OFlags, mkdir, open, symlink},
    mount::mount,
};

use super::{
    mount_calls::{INERT, attach, c_string, c_strings, copy_at, unless_gone},
    sys::restrict_mounts,
};

/// Each entry costs every command a mount, so a larger folder is not mirrored.
const MAX_ENTRIES: usize = 1000;

pub(super) struct Mirror {
    folder: CString,
    options: CString,
    entries: Vec<Entry>,
    /// The folders to add, outermost first.
    added: Vec<CString>,
}

struct Entry {
    name: CString,
    path: CString,
    kind: Kind,
}

enum Kind {
    Folder,
    Link { target: CString },
    Other,
}

impl Mirror {
    pub(super) fn new(folder: &Path, added: &BTreeSet<PathBuf>) -> io::Result<Self> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entries.len() == MAX_ENTRIES {
                return Err(io::Error::other("the folder has too many entries"));
            }
            let kind = match entry.file_type()? {
                kind if kind.is_dir() => Kind::Folder,
                kind if kind.is_symlink() => {
                    Kind::Link { target: c_string(&entry.path().read_link()?)? }
                }
                _ => Kind::Other,
            };
            let name = c_string(entry.file_name().as_ref())?;
            entries.push(Entry { name, path: c_string(&entry.path())?, kind });
        }
        let options =
            CString::new(format!("mode={:o}", folder.metadata()?.mode() & 0o777 | 0o700))?;
        Ok(Self { folder: c_string(folder)?, options, entries, added: c_strings(added)? })
    }

    /// This runs after `fork`.
    pub(super) fn apply(&self) -> io::Result<()> {
        let original = open(&*self.folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        mount(c"tmpfs", &*self.folder, c"tmpfs", INERT, &*self.options)?;
        for Entry { name, path, kind } in &self.entries {
            if let Kind::Link { target } = kind {
                symlink(&**target, &**path)?;
                continue;
            }
            unless_gone(copy_at(original.as_fd(), name, 0).and_then(|tree| {
                match kind {
                    Kind::Folder => mkdir(&**path, Mode::RWXU)?,
                    _ => drop(open(&**path, OFlags::CREATE | OFlags::CLOEXEC, Mode::empty())?),
                }
                attach(&tree, path)
            }))?;
        }
        for folder in &self.added {
            // This fails only if the user has just created it, and then it has been mounted above.
            let _ = mkdir(&**folder, Mode::RWXU);
        }
        restrict_mounts(CWD, &self.folder, MOUNT_ATTR_RDONLY)
    }
}
