//! Applies a batch of writes completely or not at all, even if this process is killed partway
//! through.
//!
//! Each new file is staged next to its destination, and each old file is kept under a temporary
//! name until all the new files are in place. A [`Note`] records how far the batch has come, so
//! that a process that finds the batch unfinished can undo it.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Write as _},
    path::{Path, PathBuf},
};

use rustix::fs::{Access, AtFlags, accessat};
use turn_core::{FileWrite, MachineError};

use super::sha256;
use super::{
    attributes,
    folder::{self, Folder, exists, link, remove, rename},
    unfinished::{Abandoned, Note, Unfinished},
};
use crate::failure::cannot_write;

/// The first field of a batch's note, which distinguishes it from other kinds of note.
pub(crate) const KIND: &str = "edit";

/// The first stage of a batch, in which the new files are written under temporary names.
const STAGING: usize = 0;
/// The stage in which the new files are moved into place.
const SWAPPING: usize = 1;
/// The stage in which every new file is in place, and only cleaning up remains.
const DONE: usize = 2;

/// The most that is read of a file to check its digest. No tool writes a larger file, so a larger
/// one has been changed by someone else.
const MAX_FILE_BYTES: usize = 1 << 30;

/// A write whose path has been resolved.
pub(crate) struct ResolvedWrite {
    /// The write as it was requested.
    pub(crate) asked: FileWrite,
    /// The file that the path leads to, after following symbolic links.
    pub(crate) holder: PathBuf,
    /// The directory entry that is replaced or removed. This is the same as `holder`, unless the
    /// write acts on a symbolic link itself.
    pub(crate) entry: PathBuf,
}

/// Applies all of `writes` or none of them, and keeps a note in `unfinished` while it works.
pub(crate) fn commit(
    writes: &[ResolvedWrite],
    unfinished: &Unfinished,
) -> Result<(), MachineError> {
    let Some(first) = writes.first() else { return Ok(()) };
    let failed = |error| cannot_write(&first.asked.path, error);
    let batch = Batch::plan(writes);
    let note = unfinished.begin(batch.fields()).map_err(failed)?;
    let mut stage = STAGING;
    let outcome = batch.apply(writes, &note, &mut stage);
    // If cleaning up fails, the note is kept so that recovery can try again.
    batch.clean_up(stage).map_err(|error| {
        MachineError::Unknown(format!("the edit failed, and was not undone: {error}"))
    })?;
    note.finish();
    outcome
}

/// Cleans up after a batch whose process died, and undoes the batch if it was partly applied.
/// Returns a message if there is something that the user should know.
pub(crate) fn recover(Abandoned { note, fields, stage }: Abandoned) -> Option<String> {
    let batch = Batch::from_fields(&fields);
    let first = batch.swaps.first().map_or(Path::new(""), |swap| &swap.entry).display();
    if let Err(error) = batch.clean_up(stage) {
        return Some(format!("A patch of {first} was cut short, and cannot be undone: {error}."));
    }
    note.finish();
    (stage == SWAPPING).then(|| {
        format!(
            "A patch of {first} was cut short, and has been undone. Beside any file that you have \
             saved since, `.orig` holds the text from before it."
        )
    })
}

/// The plan for a batch of writes. The note stores it as a list of fields.
struct Batch {
    swaps: Vec<Swap>,
    /// The folders that must be created, outermost first.
    folders: BTreeSet<PathBuf>,
}

/// The plan for one file of a batch.
struct Swap {
    /// The directory entry that is created, replaced or removed.
    entry: PathBuf,
    /// Where the new file is staged.
    new: PathBuf,
    /// Where the old file is kept until the batch is done.
    old: PathBuf,
    /// One of `create`, `replace` and `remove`.
    action: OsString,
    /// The digest of the new file.
    sha256: OsString,
}

impl Batch {
    fn plan(writes: &[ResolvedWrite]) -> Self {
        let swap = |ResolvedWrite { asked, entry, .. }: &ResolvedWrite| {
            let temp_path = folder::temp_name_beside(entry);
            let sha256 = sha256(asked.after.as_deref().unwrap_or_default()).into();
            let old = temp_path.with_extension("old");
            Swap {
                entry: entry.clone(),
                new: temp_path,
                old,
                action: action_of(asked).into(),
                sha256,
            }
        };
        let missing = writes
            .iter()
            .flat_map(|write| write.entry.ancestors().skip(1).take_while(|folder| !exists(folder)));
        let folders = missing.map(Path::to_owned).collect();
        Self { swaps: writes.iter().map(swap).collect(), folders }
    }

    /// Serializes the batch as the fields of its note: [`KIND`], two fields for each folder, and
    /// five for each swap.
    fn fields(&self) -> impl Iterator<Item = &OsStr> {
        let swaps = self.swaps.iter().flat_map(|Swap { entry, new, old, action, sha256 }| {
            [action, entry.as_os_str(), new.as_os_str(), old.as_os_str(), sha256]
        });
        let folders =
            self.folders.iter().flat_map(|folder| ["folder".as_ref(), folder.as_os_str()]);
        [KIND.as_ref()].into_iter().chain(folders).chain(swaps)
    }

    /// Parses the fields that [`fields`](Self::fields) returned.
    fn from_fields(fields: &[OsString]) -> Self {
        let mut rest = fields.get(1..).unwrap_or_default();
        let mut folders = BTreeSet::new();
        while let [tag, folder, after @ ..] = rest
            && tag == "folder"
        {
            folders.insert(folder.into());
            rest = after;
        }
        let swap = |[action, entry, new, old, sha256]: [OsString; 5]| Swap {
            entry: entry.into(),
            new: new.into(),
            old: old.into(),
            action,
            sha256,
        };
        Self { swaps: rest.as_chunks().0.iter().cloned().map(swap).collect(), folders }
    }

    /// Stages the new files and swaps them in. `stage` is updated at each stage that is reached, so
    /// that the caller can clean up after a failure.
    fn apply(
        &self,
        writes: &[ResolvedWrite],
        note: &Note,
        stage: &mut usize,
    ) -> Result<(), MachineError> {
        let mut old_files = HashMap::new();
        for write in writes {
            if let Some(old) = check_unchanged(write)? {
                old_files.insert(write.asked.path.as_path(), old);
            }
        }
        for (ResolvedWrite { asked, .. }, swap) in writes.iter().zip(&self.swaps) {
            let Some(bytes) = &asked.after else { continue };
            // The new file takes its attributes from the file that is moved or replaced.
            let replaced = if asked.replaces_link { None } else { Some(&asked.path) };
            let source = asked.moved_from.as_ref().or(replaced);
            let attributes_from = source.and_then(|path| old_files.get(path.as_path()));
            swap.stage(bytes, attributes_from).map_err(|error| cannot_write(&asked.path, error))?;
        }
        let mut advance = |next| {
            self.sync_folders();
            note.advance().map_err(|error| cannot_write(&writes[0].entry, error))?;
            *stage = next;
            Ok(())
        };
        advance(SWAPPING)?;
        // Syncing takes long enough for someone to save a file meanwhile, so the check is repeated.
        for write in writes {
            check_unchanged(write)?;
        }
        for (ResolvedWrite { asked, .. }, swap) in writes.iter().zip(&self.swaps) {
            swap.apply().map_err(|error| cannot_write(&asked.path, error))?;
        }
        advance(DONE)
    }

    /// Restores every old file unless the batch is done, and removes the temporary files. The
    /// folders that the batch created are kept only if it is done.
    fn clean_up(&self, stage: usize) -> io::Result<()> {
        if stage == SWAPPING {
            for swap in self.swaps.iter().rev() {
                swap.undo()?;
            }
        }
        for temp_path in self.swaps.iter().flat_map(|swap| [&swap.old, &swap.new]) {
            let _ = remove(temp_path, AtFlags::empty());
        }
        if stage != DONE {
            for folder in self.folders.iter().rev() {
                let _ = remove(folder, AtFlags::REMOVEDIR);
            }
        }
        Ok(())
    }

    /// Flushes each folder whose entries the batch changes.
    fn sync_folders(&self) {
        let entries = self.swaps.iter().map(|swap| &swap.entry).chain(&self.folders);
        let folders: BTreeSet<&Path> = entries.filter_map(|entry| entry.parent()).collect();
        for folder in folders {
            let _ = folder::sync(folder);
        }
    }
}

/// Checks that the file has the content that the write expects, and returns the open file if it
/// exists.
fn check_unchanged(
    ResolvedWrite { asked, holder, .. }: &ResolvedWrite,
) -> Result<Option<File>, MachineError> {
    let failed = |error: io::Error| cannot_write(&asked.path, error);
    let file = folder::open(holder).map_err(failed)?;
    let expected = asked.before.as_deref();
    let read = |file: &File| folder::read_past(file, expected.map_or(0, <[u8]>::len));
    if file.as_ref().map(read).transpose().map_err(failed)?.as_deref() != expected {
        return Err(MachineError::Changed(asked.path.clone()));
    }
    if file.is_some() && asked.follows_link() {
        // A rename would succeed even if the file's mode forbids writing, so the mode is checked
        // here.
        let (folder, name) = Folder::around(holder).map_err(failed)?;
        accessat(folder, name, Access::WRITE_OK, AtFlags::empty())
            .map_err(|errno| failed(errno.into()))?;
    }
    Ok(file)
}

impl Swap {
    /// Writes and syncs the new file under its temporary name.
    fn stage(&self, bytes: &[u8], attributes_from: Option<&File>) -> io::Result<()> {
        let (folder, name) = Folder::make_around(&self.new)?;
        let mut file = folder.create(name)?;
        if let Some(source) = attributes_from {
            attributes::copy(source, &file)?;
        }
        file.write_all(bytes)?;
        file.sync_all()
    }

    /// Moves the old file aside, and the new file into place.
    fn apply(&self) -> io::Result<()> {
        if self.action == "remove" {
            return rename(&self.entry, &self.old);
        }
        if self.action == "replace" {
            // With a hard link, the file is never missing. Not every file system supports hard
            // links, so a rename is the fallback.
            link(&self.entry, &self.old).or_else(|_| rename(&self.entry, &self.old))?;
        }
        rename(&self.new, &self.entry)
    }

    /// Restores the old file.
    ///
    /// This may run long after a crash. A file that has been saved since is left as it is, and the
    /// old file is put next to it with the extension `.orig`.
    fn undo(&self) -> io::Result<()> {
        let is_swapped = self.action == "remove" || !exists(&self.new);
        let has_old = exists(&self.old);
        let holds_new_file = is_swapped && self.action != "remove" && self.has_new_content();
        if has_old && (holds_new_file || !exists(&self.entry)) {
            rename(&self.old, &self.entry)
        } else if has_old && is_swapped {
            rename(&self.old, &folder::free_name(&self.entry, "orig"))
        } else if holds_new_file && self.action == "create" {
            remove(&self.entry, AtFlags::empty())
        } else {
            Ok(())
        }
    }

    /// Returns whether the file at `entry` has the content that this swap writes.
    fn has_new_content(&self) -> bool {
        let file = folder::open(&self.entry).ok().flatten();
        let bytes = file.and_then(|file| folder::read_past(&file, MAX_FILE_BYTES).ok());
        bytes.is_some_and(|bytes| *sha256(&bytes) == self.sha256)
    }
}

/// Returns the name of what a write does, as both a remote's script and a local batch's note spell
/// it.
pub(crate) fn action_of(write: &FileWrite) -> &'static str {
    match (&write.before, &write.after) {
        (_, None) => "remove",
        (None, _) => "create",
        _ => "replace",
    }
}
