//! File operations that never follow a symbolic link in a path that has already been resolved.
//!
//! A background job can swap a link into a path after the path has been checked. Opening each
//! folder through its parent's descriptor turns that into an error, whereas using the whole path
//! would follow the link out of the workspace.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags},
    io::Errno,
};

use super::resolve;
use crate::failure::NOT_A_FILE;

/// The size of the largest settings file that is read. Git applies the same limit to a `.git` file.
pub(crate) const MAX_SETTINGS_BYTES: usize = 1 << 20;

/// The flags for opening a folder only to pass through it. With `O_PATH`, that needs search
/// permission but not read permission.
#[cfg(target_os = "linux")]
const TRAVERSE: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const TRAVERSE: OFlags = OFlags::RDONLY;

const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// An open folder that was reached without following a symbolic link.
pub(crate) struct Folder(OwnedFd);

impl Folder {
    /// Opens the parent folder of the resolved path `real`, and returns it with the file's name.
    pub(crate) fn around(real: &Path) -> io::Result<(Self, &OsStr)> {
        Self::walk(real, false)
    }

    /// Like [`around`](Self::around), but creates any missing folders.
    pub(crate) fn make_around(real: &Path) -> io::Result<(Self, &OsStr)> {
        Self::walk(real, true)
    }

    fn walk(real: &Path, create_missing: bool) -> io::Result<(Self, &OsStr)> {
        let (parent, name) = real.parent().zip(real.file_name()).ok_or_else(not_a_file)?;
        let flags = TRAVERSE | OFlags::DIRECTORY | NO_FOLLOW;
        let root = root_of(parent);
        let mut folder = fs::open(root, flags - OFlags::NOFOLLOW, Mode::empty())?;
        for component in parent.iter().skip(root.iter().count()) {
            let enter = || fs::openat(&folder, component, flags, Mode::empty());
            folder = match enter() {
                Err(Errno::NOENT) if create_missing => {
                    fs::mkdirat(&folder, component, Mode::from_raw_mode(0o777))?;
                    enter()?
                }
                entered => entered?,
            };
        }
        Ok((Self(folder), name))
    }

    /// Creates a file in this folder. Fails if the name is already taken.
    pub(crate) fn create(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | NO_FOLLOW;
        Ok(fs::openat(self, name, flags, Mode::from_raw_mode(0o666))?.into())
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Returns `/`, or `/proc/PID/root` if `path` starts with that. This link is the only one that is
/// followed, because it leads to the files that the sandbox has mounted, and no command can change it.
fn root_of(path: &Path) -> &Path {
    let is_root = |above: &&Path| {
        above.ends_with("root") && above.ancestors().nth(2) == Some(Path::new("/proc"))
    };
    path.ancestors().find(is_root).unwrap_or(Path::new("/"))
}

/// Opens a regular file for reading. Returns `None` if the path does not exist.
pub(crate) fn open(real: &Path) -> io::Result<Option<File>> {
    let opened = Folder::around(real).and_then(|(folder, name)| {
        // Merely opening a device can have an effect, so its type is checked before and after.
        let stat = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(not_a_file());
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | NO_FOLLOW;
        let file = File::from(fs::openat(&folder, name, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(not_a_file()) }
    });
    match opened.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        _ => opened.map(Some),
    }
}

/// Opens a path that was already checked, and fails if a link has been put into it since. This needs
/// fewer system calls than [`open`], but does not check the file's type.
pub(crate) fn open_checked(real: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | NO_FOLLOW;
    #[cfg(target_os = "linux")]
    match fs::openat2(fs::CWD, real, flags, Mode::empty(), fs::ResolveFlags::NO_SYMLINKS) {
        // Old kernels and some containers lack this call.
        Err(Errno::NOSYS | Errno::PERM) => {}
        opened => return Ok(opened?.into()),
    }
    let (folder, name) = Folder::around(real)?;
    Ok(fs::openat(folder, name, flags, Mode::empty())?.into())
}

/// Reads a file of settings, following links. If the file is too large, the result is longer than
/// [`MAX_SETTINGS_BYTES`].
pub(crate) fn read_small(path: &Path) -> Option<Vec<u8>> {
    // Most such files do not exist, and this finds that out with one system call.
    path.metadata().ok()?;
    read_past(&open(&resolve(path).ok()?.real).ok()??, MAX_SETTINGS_BYTES).ok()
}

/// Reads up to `limit + 1` bytes, so that the caller can tell whether the file exceeds `limit`.
pub(crate) fn read_past(file: &File, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns whether there is an entry at `path`, even if it is a dangling link.
pub(crate) fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Returns an unused path made of `path` and the extension `ending`, followed by a number if that
/// is needed to make it unique.
pub(crate) fn free_name(path: &Path, ending: &str) -> PathBuf {
    let plain = path.with_added_extension(ending);
    let numbered = (2..).map(|number: u64| plain.with_added_extension(number.to_string()));
    [plain.clone()].into_iter().chain(numbered).find(|name| !exists(name)).unwrap_or_default()
}

/// Returns a random name in the folder of `path`, for a file that will be renamed to `path`.
pub(crate) fn temp_name_beside(path: &Path) -> PathBuf {
    path.with_file_name(format!(".turnstep-{:016x}", fastrand::u64(..)))
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let (from_folder, from) = Folder::around(from)?;
    let (to_folder, to) = Folder::around(to)?;
    Ok(fs::renameat(from_folder, from, to_folder, to)?)
}

/// Creates a hard link at `to` for the file at `from`.
pub(crate) fn link(from: &Path, to: &Path) -> io::Result<()> {
    let (from_folder, from) = Folder::around(from)?;
    let (to_folder, to) = Folder::around(to)?;
    Ok(fs::linkat(from_folder, from, to_folder, to, AtFlags::empty())?)
}

pub(crate) fn remove(path: &Path, flags: AtFlags) -> io::Result<()> {
    let (folder, name) = Folder::around(path)?;
    Ok(fs::unlinkat(folder, name, flags)?)
}

/// Flushes a folder's entries to disk. Unlike the other operations, this follows links.
pub(crate) fn sync(folder: &Path) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(fs::fsync(fs::open(folder, flags, Mode::empty())?)?)
}

fn not_a_file() -> io::Error {
    io::Error::other(NOT_A_FILE)
}
