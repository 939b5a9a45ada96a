//! An open folder, reached through no link.
//!
//! A background job can swap a link into a path after we have checked it. Going by handles makes
//! that an error, where going by names would follow the link out of the workspace.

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

use crate::failure::NOT_A_FILE;

/// With `O_PATH`, a folder on the way need only be searchable.
#[cfg(target_os = "linux")]
const PASSING: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASSING: OFlags = OFlags::RDONLY;

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

pub(super) struct Folder(OwnedFd);

impl Folder {
    /// The folder that holds `real`, and the name that it has there.
    pub(super) fn around(real: &Path) -> io::Result<(Self, &OsStr)> {
        Self::walk(real, None)
    }

    /// Also makes the missing folders, and notes each in `made`.
    pub(super) fn make_around<'a>(
        real: &'a Path,
        made: &mut Vec<PathBuf>,
    ) -> io::Result<(Self, &'a OsStr)> {
        Self::walk(real, Some(made))
    }

    fn walk<'a>(
        real: &'a Path,
        mut made: Option<&mut Vec<PathBuf>>,
    ) -> io::Result<(Self, &'a OsStr)> {
        let (parent, name) = real.parent().zip(real.file_name()).ok_or_else(not_a_file)?;
        let flags = PASSING | OFlags::DIRECTORY | NO_LINK;
        let (mut folder, mut path) = (fs::open("/", flags, Mode::empty())?, PathBuf::from("/"));
        for step in parent.iter().skip(1) {
            path.push(step);
            let enter = || fs::openat(&folder, step, flags, Mode::empty());
            folder = match (enter(), &mut made) {
                (Err(Errno::NOENT), Some(made)) => {
                    fs::mkdirat(&folder, step, Mode::from_raw_mode(0o777))?;
                    made.push(path.clone());
                    enter()?
                }
                (entered, _) => entered?,
            };
        }
        Ok((Self(folder), name))
    }

    pub(super) fn create(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | NO_LINK;
        Ok(fs::openat(self, name, flags, Mode::from_raw_mode(0o666))?.into())
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Opens a regular file to read it, or gives `None` if nothing is there.
pub(super) fn open(real: &Path) -> io::Result<Option<File>> {
    let opened = Folder::around(real).and_then(|(folder, name)| {
        // Merely opening a device can have an effect, so its type is checked before and after.
        let stat = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(not_a_file());
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | NO_LINK;
        let file = File::from(fs::openat(&folder, name, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(not_a_file()) }
    });
    match opened.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        _ => opened.map(Some),
    }
}

/// Reads one byte more than `limit`, if there is one, so that the caller can tell.
pub(super) fn read_past(file: &File, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn not_a_file() -> io::Error {
    io::Error::other(NOT_A_FILE)
}
