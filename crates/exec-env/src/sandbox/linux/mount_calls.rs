//! Small wrappers around the mount system calls. Those that take a `CStr` can run after `fork`.

use std::{
    ffi::{CStr, CString},
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::CWD,
    mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree},
};

use super::sys::restrict_mounts;

/// A folder that every system has, and that commands get anew. A file system in memory is mounted
/// here to prepare other mounts.
pub(super) const STAGING: &CStr = c"/dev/pts";

pub(super) const INERT: MountFlags =
    MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

/// Returns a detached copy of the mounts at `path`, with more restrictions. A link is not followed.
pub(super) fn copy(path: &CStr, attributes: u64) -> io::Result<OwnedFd> {
    copy_at(CWD, path, attributes)
}

pub(super) fn copy_at(folder: BorrowedFd<'_>, path: &CStr, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let tree = open_tree(folder, path, flags)?;
    if attributes != 0 {
        restrict_mounts(tree.as_fd(), c"", attributes)?;
    }
    Ok(tree)
}

pub(super) fn attach(tree: &OwnedFd, path: &CStr) -> io::Result<()> {
    Ok(move_mount(tree, c"", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Mounts `path` onto itself with more restrictions, unless it is gone.
pub(super) fn bind_in_place(path: &CStr, attributes: u64) -> io::Result<()> {
    unless_gone(copy(path, attributes).and_then(|tree| attach(&tree, path)))
}

/// Ignores the error for a path that has been removed since the mounts were planned.
pub(super) fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// The options that combine a folder with another that takes its writes.
pub(super) struct Overlay {
    options: CString,
    /// The upper and the work folder.
    folders: [CString; 2],
}

impl Overlay {
    pub(super) fn new(lower: &Path, upper: &Path, work: &Path) -> io::Result<Self> {
        // Without `volatile`, unmounting would sync the whole disk.
        let mut options = b"userxattr,volatile,index=off".to_vec();
        for (name, path) in [("lowerdir", lower), ("upperdir", upper), ("workdir", work)] {
            write!(options, ",{name}=")?;
            for byte in path.as_os_str().as_bytes() {
                if b",:\\".contains(byte) {
                    options.push(b'\\');
                }
                options.push(*byte);
            }
        }
        Ok(Self { options: CString::new(options)?, folders: [c_string(upper)?, c_string(work)?] })
    }

    /// Returns an overlay whose writes go to the [`STAGING`] folder, under this number.
    pub(super) fn in_memory(lower: &Path, number: usize) -> io::Result<Self> {
        Self::new(lower, &staged(&format!("upper-{number}")), &staged(&format!("work-{number}")))
    }

    pub(super) fn mount(&self, path: &CStr) -> io::Result<()> {
        for folder in &self.folders {
            let _ = rustix::fs::mkdir(&**folder, rustix::fs::Mode::RWXU);
        }
        Ok(mount(c"overlay", path, c"overlay", MountFlags::NOSUID, &*self.options)?)
    }
}

pub(super) fn staged(name: &str) -> PathBuf {
    Path::new(&*STAGING.to_string_lossy()).join(name)
}

pub(super) fn c_strings<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
) -> io::Result<Vec<CString>> {
    paths.into_iter().map(|path| c_string(path)).collect()
}

pub(super) fn c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
