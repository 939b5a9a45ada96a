//! Applies recorded changes to the workspace without losing anything.
//!
//! A path is changed only if it still has the version that the change starts from, and only once that
//! version is safely in the store. This runs outside the sandbox, so it never follows a link.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::{ffi::OsStringExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::{self, AtFlags, FileType, Mode};

use super::{objects::Objects, report::SkipReason};
use crate::{
    files::{
        attributes,
        folder::{self, Folder},
    },
    watcher::{Change, MAX_FILE_BYTES, StoredPath, Version},
};

/// Applies `changes`, which are sorted by path. Returns the reason for each one that was not applied.
///
/// A path that already has its new version counts as done, so an interrupted run can be repeated.
pub(super) fn restore(
    workspace: &Path,
    objects: &Objects,
    changes: &[Change],
) -> BTreeMap<PathBuf, SkipReason> {
    let mut skipped = BTreeMap::new();
    let mut run = |phase: Phase, changes: &mut dyn Iterator<Item = &Change>| {
        for Change { path, before, after } in changes {
            let entry = Entry { path: workspace.join(&path.0), before, after, objects };
            if !skipped.contains_key(&path.0)
                && let Err(reason) = phase(&entry)
            {
                skipped.insert(path.0.clone(), reason);
            }
        }
    };
    // A folder is emptied before it is removed, and created before it is filled.
    run(|entry| entry.unlock_folder(), &mut changes.iter());
    run(|entry| entry.remove(), &mut changes.iter().rev());
    run(|entry| entry.write(), &mut changes.iter());
    run(|entry| entry.set_folder_mode(), &mut changes.iter().rev());
    skipped
}

type Phase = fn(&Entry<'_>) -> Result<(), SkipReason>;

/// One path, and the change to apply to it.
struct Entry<'a> {
    path: PathBuf,
    before: &'a Option<Version>,
    after: &'a Option<Version>,
    objects: &'a Objects,
}

impl Entry<'_> {
    /// Makes a folder writable, if it is about to be removed or get a new mode anyway.
    fn unlock_folder(&self) -> Result<(), SkipReason> {
        if let Some(Version::Folder { mode }) = self.before
            && mode & 0o700 != 0o700
            && read_version(&self.path)?.0 == *self.before
        {
            set_mode_of_folder(&self.path, mode | 0o700)?;
        }
        Ok(())
    }

    /// Removes what is there, unless a rename can replace it.
    fn remove(&self) -> Result<(), SkipReason> {
        if !self.needs_removal() {
            return Ok(());
        }
        let (current, contents) = read_version(&self.path)?;
        if current.is_none() || is_same(&current, self.after) {
            return Ok(());
        }
        // Nothing is removed unless its replacement can be read.
        self.new_contents()?;
        self.keep_current(&current, &contents)?;
        self.check_still(&current)?;
        let flags = if is_folder(&current) { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        folder::remove(&self.path, flags).map_err(|error| match error.kind() {
            io::ErrorKind::DirectoryNotEmpty => SkipReason::ChangedSince,
            _ => error.into(),
        })
    }

    fn write(&self) -> Result<(), SkipReason> {
        let Some(after) = self.after else { return Ok(()) };
        let (current, contents) = read_version(&self.path)?;
        if is_same(&current, self.after) {
            return Ok(());
        }
        let new_contents = self.new_contents()?;
        if current.is_some() || !self.needs_removal() {
            self.keep_current(&current, &contents)?;
        }
        let (parent, name) =
            Folder::make_around(&self.path).map_err(|error| match error.kind() {
                io::ErrorKind::NotADirectory => SkipReason::ChangedSince,
                _ => error.into(),
            })?;
        if after.is_folder() {
            return Ok(fs::mkdirat(parent, name, Mode::RWXU).map_err(io::Error::from)?);
        }
        let staged = folder::temp_name_beside(&self.path);
        let replace = || {
            self.stage(&staged, after, &new_contents)?;
            // Syncing takes long enough for someone to save the file meanwhile.
            self.check_still(&current)?;
            Ok(folder::rename(&staged, &self.path)?)
        };
        replace().inspect_err(|_| _ = folder::remove(&staged, AtFlags::empty()))
    }

    fn set_folder_mode(&self) -> Result<(), SkipReason> {
        if let Some(Version::Folder { mode }) = self.after {
            set_mode_of_folder(&self.path, *mode)?;
        }
        Ok(())
    }

    fn needs_removal(&self) -> bool {
        self.before.is_some()
            && (self.after.is_none() || is_folder(self.before) != is_folder(self.after))
    }

    /// Checks that `current` is the expected version, and makes sure that it can be brought back.
    fn keep_current(&self, current: &Option<Version>, contents: &[u8]) -> Result<(), SkipReason> {
        match current {
            _ if matches!(self.before, Some(Version::Unread { .. })) => Err(SkipReason::NotKept),
            _ if !is_same(current, self.before) => Err(SkipReason::ChangedSince),
            Some(Version::File { sha256, .. }) => {
                Ok(self.objects.write_durably(*sha256, contents)?)
            }
            _ => Ok(()),
        }
    }

    fn check_still(&self, version: &Option<Version>) -> Result<(), SkipReason> {
        if read_version(&self.path)?.0 == *version { Ok(()) } else { Err(SkipReason::ChangedSince) }
    }

    fn new_contents(&self) -> Result<Vec<u8>, SkipReason> {
        match self.after {
            Some(Version::Unread { .. } | Version::BuildFolder) => Err(SkipReason::NotKept),
            Some(Version::File { sha256, .. }) => self.objects.read(*sha256).map_err(|error| {
                SkipReason::Failed(format!("its stored copy cannot be read: {error}"))
            }),
            _ => Ok(Vec::new()),
        }
    }

    /// Creates the new file or link under a temporary name.
    fn stage(&self, staged: &Path, version: &Version, contents: &[u8]) -> io::Result<()> {
        let (parent, name) = Folder::around(staged)?;
        match version {
            Version::Link { target } => Ok(fs::symlinkat(&target.0, parent, name)?),
            Version::File { mode, .. } => {
                let mut file = parent.create(name)?;
                if let Ok(Some(replaced)) = folder::open(&self.path) {
                    attributes::copy(&replaced, &file)?;
                }
                // The setuid and setgid bits are dropped, because the file may have a new owner.
                file.set_permissions(Permissions::from_mode(mode & 0o777))?;
                file.write_all(contents)?;
                file.sync_all()
            }
            Version::Unread { .. } | Version::Folder { .. } | Version::BuildFolder => Ok(()),
        }
    }
}

pub(super) fn has_version(path: &Path, version: &Option<Version>) -> bool {
    read_version(path).is_ok_and(|(current, _)| current == *version)
}

/// Returns the version that is at `path` now, and its contents if it is a file. If a link has
/// replaced a folder on the way, nothing is there.
fn read_version(path: &Path) -> Result<(Option<Version>, Vec<u8>), SkipReason> {
    let found = Folder::around(path).and_then(|(parent, name)| {
        Ok((fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?, parent, name))
    });
    let (stat, parent, name) = match found.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok((None, Vec::new()));
        }
        _ => found?,
    };
    let version = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => {
            Version::Folder { mode: Mode::from_raw_mode(stat.st_mode).bits() as _ }
        }
        FileType::Symlink => {
            let target = fs::readlinkat(parent, name, Vec::new()).map_err(io::Error::from)?;
            Version::Link { target: StoredPath(OsString::from_vec(target.into_bytes()).into()) }
        }
        FileType::RegularFile => {
            let file = folder::open(path)?.ok_or(SkipReason::ChangedSince)?;
            return Ok(read_file(&file)?);
        }
        _ => return Err(SkipReason::ChangedSince),
    };
    Ok((Some(version), Vec::new()))
}

fn read_file(file: &File) -> io::Result<(Option<Version>, Vec<u8>)> {
    let metadata = file.metadata()?;
    if metadata.len() > MAX_FILE_BYTES {
        return Ok((Some(Version::unread(&metadata)), Vec::new()));
    }
    let contents = folder::read_past(file, MAX_FILE_BYTES as usize)?;
    Ok((Some(Version::of_file(&metadata, &contents)), contents))
}

fn is_folder(version: &Option<Version>) -> bool {
    version.as_ref().is_some_and(Version::is_folder)
}

/// Folders count as the same whatever their modes, which are set separately.
fn is_same(one: &Option<Version>, other: &Option<Version>) -> bool {
    one == other || is_folder(one) && is_folder(other)
}

fn set_mode_of_folder(path: &Path, mode: u32) -> io::Result<()> {
    folder::open_checked(path)?.set_permissions(Permissions::from_mode(mode))
}
