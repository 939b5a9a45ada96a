//! Makes a batch of writes wholly or not at all: check, stage beside each file, then rename.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{File, Metadata},
    io::{self, Write as _},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

use rustix::fs::{Access, AtFlags, accessat, renameat, unlinkat};
use turn_core::{FileWrite, MachineError};

use super::folder::{self, Folder};
use crate::failure::cannot_write;

pub(super) struct Write {
    pub(super) asked: FileWrite,
    /// The file that the path leads to.
    pub(super) holder: PathBuf,
    /// What gets replaced or removed. It is the holder, unless a link is being removed.
    pub(super) entry: PathBuf,
}

pub(super) fn commit(writes: &[Write]) -> Result<(), MachineError> {
    let mut olds = HashMap::new();
    for write in writes {
        olds.extend(check(write)?.map(|old| (write.asked.path.as_path(), old)));
    }
    let mut litter = Litter::default();
    let mut spares = Vec::new();
    for Write { asked, entry, .. } in writes {
        let like = olds.get(asked.moved_from.as_deref().unwrap_or(&asked.path));
        let spare = litter.stage(entry, asked.after.as_deref(), like);
        spares.push(spare.map_err(|error| cannot_write(&asked.path, error))?);
    }
    for (done, (write, spare)) in writes.iter().zip(&spares).enumerate() {
        let Err(error) = write.swap(spare) else { continue };
        for (write, spare) in writes.iter().zip(&spares).take(done).rev() {
            let old = olds.get(write.asked.path.as_path());
            write.undo(spare, old, &mut litter).map_err(|error| {
                let path = write.asked.path.display();
                MachineError::Unknown(format!(
                    "the edit failed and {path} is not restored: {error}"
                ))
            })?;
        }
        return Err(cannot_write(&write.asked.path, error));
    }
    litter.folders.clear();
    Ok(())
}

/// Checks that the file is as the write expects, and gives its mode and owner if it exists.
fn check(Write { asked, holder, .. }: &Write) -> Result<Option<Metadata>, MachineError> {
    let failed = |error: io::Error| cannot_write(&asked.path, error);
    let file = folder::open(holder).map_err(failed)?;
    let expected = asked.before.as_deref();
    let read = |file: &File| folder::read_past(file, expected.map_or(0, <[u8]>::len));
    if file.as_ref().map(read).transpose().map_err(failed)?.as_deref() != expected {
        return Err(MachineError::Changed(asked.path.clone()));
    }
    let Some(file) = file else { return Ok(None) };
    if asked.after.is_some() {
        // A rename would get past a mode that forbids writing.
        let (folder, name) = Folder::around(holder).map_err(failed)?;
        accessat(folder, name, Access::WRITE_OK, AtFlags::empty())
            .map_err(|it| failed(it.into()))?;
    }
    file.metadata().map(Some).map_err(failed)
}

impl Write {
    fn swap(&self, spare: &Path) -> io::Result<()> {
        match self.asked.after {
            Some(_) => rename(spare, &self.entry),
            None => rename(&self.entry, spare),
        }
    }

    fn undo(&self, spare: &Path, old: Option<&Metadata>, litter: &mut Litter) -> io::Result<()> {
        match (&self.asked.before, &self.asked.after) {
            (_, None) => rename(spare, &self.entry),
            (None, _) => remove(&self.entry, AtFlags::empty()),
            (before, _) => rename(&litter.stage(&self.entry, before.as_deref(), old)?, &self.entry),
        }
    }
}

/// What the batch has made on the side. Dropping this removes it.
#[derive(Default)]
struct Litter {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Litter {
    /// Picks a spare name beside `entry`, and puts `bytes` there if there are any.
    fn stage(
        &mut self,
        entry: &Path,
        bytes: Option<&[u8]>,
        like: Option<&Metadata>,
    ) -> io::Result<PathBuf> {
        let name = OsString::from(format!(".turnstep-{:016x}", fastrand::u64(..)));
        let spare = entry.with_file_name(&name);
        self.files.push(spare.clone());
        if let Some(bytes) = bytes {
            let mut file = Folder::make_around(&spare, &mut self.folders)?.0.create(&name)?;
            if let Some(like) = like {
                // Only root may give a file away, but anyone may keep it in a group of their own.
                let _ = fchown(&file, Some(like.uid()), None);
                let _ = fchown(&file, None, Some(like.gid()));
                file.set_permissions(like.permissions())?;
            }
            file.write_all(bytes)?;
        }
        Ok(spare)
    }
}

impl Drop for Litter {
    fn drop(&mut self) {
        for file in &self.files {
            let _ = remove(file, AtFlags::empty());
        }
        for folder in self.folders.iter().rev() {
            let _ = remove(folder, AtFlags::REMOVEDIR);
        }
    }
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let ((from_folder, from), (to_folder, to)) = (Folder::around(from)?, Folder::around(to)?);
    Ok(renameat(from_folder, from, to_folder, to)?)
}

fn remove(path: &Path, flags: AtFlags) -> io::Result<()> {
    let (folder, name) = Folder::around(path)?;
    Ok(unlinkat(folder, name, flags)?)
}
