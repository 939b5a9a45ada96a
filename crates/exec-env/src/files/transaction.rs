//! Makes a batch of writes wholly or not at all, even if we are killed in the middle of it.
//!
//! Each new file is staged beside its place, and each old one is kept under a spare name until all
//! are in. A note says how far the batch has come, and whoever finds it unfinished undoes it.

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

/// The first field of a batch's note.
pub(crate) const KIND: &str = "edit";

/// The stages of a note, after that of staging.
const SWAPPING: usize = 1;
const DONE: usize = 2;

/// No tool writes a larger file, so one that is has been changed by someone else.
const LARGEST: usize = 1 << 30;

pub(crate) struct Write {
    pub(crate) asked: FileWrite,
    /// The file that the path leads to.
    pub(crate) holder: PathBuf,
    /// What gets replaced or removed. It is the holder, unless that is a link.
    pub(crate) entry: PathBuf,
}

pub(crate) fn commit(writes: &[Write], unfinished: &Unfinished) -> Result<(), MachineError> {
    let Some(first) = writes.first() else { return Ok(()) };
    let failed = |error| cannot_write(&first.asked.path, error);
    let batch = Batch::plan(writes);
    let note = unfinished.begin(batch.fields()).map_err(failed)?;
    let mut stage = 0;
    let outcome = batch.make(writes, &note, &mut stage);
    // If this fails, the note stays for another try.
    batch.settle(stage).map_err(|error| {
        MachineError::Unknown(format!("the edit failed, and was not undone: {error}"))
    })?;
    note.finish();
    outcome
}

/// Gives what the user should know.
pub(crate) fn recover(Abandoned { note, fields, stage }: Abandoned) -> Option<String> {
    let batch = Batch::of_fields(&fields);
    let first = batch.swaps.first().map_or(Path::new(""), |swap| &swap.entry).display();
    if let Err(error) = batch.settle(stage) {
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

struct Batch {
    swaps: Vec<Swap>,
    /// Those that have to be made, the outermost first.
    folders: BTreeSet<PathBuf>,
}

struct Swap {
    entry: PathBuf,
    /// Where the new file waits.
    new: PathBuf,
    /// Where the old file is kept.
    old: PathBuf,
    /// One of `create`, `replace` and `remove`.
    action: OsString,
    /// The digest of the new file.
    sha256: OsString,
}

impl Batch {
    fn plan(writes: &[Write]) -> Self {
        let swap = |Write { asked, entry, .. }: &Write| {
            let spare = entry.with_file_name(format!(".turnstep-{:016x}", fastrand::u64(..)));
            let sha256 = sha256(asked.after.as_deref().unwrap_or_default()).into();
            let (entry, old) = (entry.clone(), spare.with_extension("old"));
            Swap { entry, new: spare, old, action: action_of(asked).into(), sha256 }
        };
        let missing = writes
            .iter()
            .flat_map(|write| write.entry.ancestors().skip(1).take_while(|folder| !exists(folder)));
        let folders = missing.map(Path::to_owned).collect();
        Self { swaps: writes.iter().map(swap).collect(), folders }
    }

    fn fields(&self) -> impl Iterator<Item = &OsStr> {
        let swaps = self.swaps.iter().flat_map(|Swap { entry, new, old, action, sha256 }| {
            [action, entry.as_os_str(), new.as_os_str(), old.as_os_str(), sha256]
        });
        let folders = self.folders.iter().flat_map(|it| ["folder".as_ref(), it.as_os_str()]);
        [KIND.as_ref()].into_iter().chain(folders).chain(swaps)
    }

    fn of_fields(fields: &[OsString]) -> Self {
        let (mut rest, mut folders) = (fields.get(1..).unwrap_or_default(), BTreeSet::new());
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

    fn make(&self, writes: &[Write], note: &Note, stage: &mut usize) -> Result<(), MachineError> {
        let mut olds = HashMap::new();
        for write in writes {
            olds.extend(check(write)?.map(|old| (write.asked.path.as_path(), old)));
        }
        let each = |act: &dyn Fn(&FileWrite, &Swap) -> io::Result<()>| {
            writes.iter().zip(&self.swaps).try_for_each(|(Write { asked, .. }, swap)| {
                act(asked, swap).map_err(|error| cannot_write(&asked.path, error))
            })
        };
        each(&|asked, swap| {
            let own = (!asked.replaces_link).then_some(&asked.path);
            let like = asked.moved_from.as_ref().or(own).and_then(|it| olds.get(it.as_path()));
            asked.after.as_ref().map_or(Ok(()), |bytes| swap.stage(bytes, like))
        })?;
        let mut advance = |next| {
            self.sync_folders();
            note.advance().map(|()| *stage = next).map_err(|it| cannot_write(&writes[0].entry, it))
        };
        advance(SWAPPING)?;
        // The syncs took long enough for someone to save a file meanwhile.
        writes.iter().try_for_each(|write| check(write).map(drop))?;
        each(&|_, swap| swap.make())?;
        advance(DONE)
    }

    /// Leaves every file old, or every file new if the batch is done, and nothing beside them.
    fn settle(&self, stage: usize) -> io::Result<()> {
        if stage == SWAPPING {
            self.swaps.iter().rev().try_for_each(Swap::undo)?;
        }
        for spare in self.swaps.iter().flat_map(|swap| [&swap.old, &swap.new]) {
            let _ = remove(spare, AtFlags::empty());
        }
        for folder in self.folders.iter().rev().filter(|_| stage != DONE) {
            let _ = remove(folder, AtFlags::REMOVEDIR);
        }
        Ok(())
    }

    fn sync_folders(&self) {
        let entries = self.swaps.iter().map(|swap| &swap.entry).chain(&self.folders);
        let folders: BTreeSet<&Path> = entries.filter_map(|entry| entry.parent()).collect();
        for folder in folders {
            let _ = folder::sync(folder);
        }
    }
}

/// Checks that the file is as the write expects, and gives it if it exists.
fn check(Write { asked, holder, .. }: &Write) -> Result<Option<File>, MachineError> {
    let failed = |error: io::Error| cannot_write(&asked.path, error);
    let file = folder::open(holder).map_err(failed)?;
    let expected = asked.before.as_deref();
    let read = |file: &File| folder::read_past(file, expected.map_or(0, <[u8]>::len));
    if file.as_ref().map(read).transpose().map_err(failed)?.as_deref() != expected {
        return Err(MachineError::Changed(asked.path.clone()));
    }
    if file.is_some() && asked.follows_link() {
        // A rename would get past a mode that forbids writing.
        let (folder, name) = Folder::around(holder).map_err(failed)?;
        accessat(folder, name, Access::WRITE_OK, AtFlags::empty())
            .map_err(|it| failed(it.into()))?;
    }
    Ok(file)
}

impl Swap {
    fn stage(&self, bytes: &[u8], like: Option<&File>) -> io::Result<()> {
        let (folder, name) = Folder::make_around(&self.new)?;
        let mut file = folder.create(name)?;
        like.map_or(Ok(()), |like| attributes::copy(like, &file))?;
        file.write_all(bytes)?;
        file.sync_all()
    }

    fn make(&self) -> io::Result<()> {
        if self.action == "remove" {
            return rename(&self.entry, &self.old);
        }
        if self.action == "replace" {
            // With a second name, the file is never missing. Not every file system has those.
            link(&self.entry, &self.old).or_else(|_| rename(&self.entry, &self.old))?;
        }
        rename(&self.new, &self.entry)
    }

    /// This may come long after a crash, and what has been saved since stays as it is.
    fn undo(&self) -> io::Result<()> {
        let (is_swapped, has_old) =
            (self.action == "remove" || !exists(&self.new), exists(&self.old));
        let is_ours = is_swapped && self.action != "remove" && self.holds_the_new_file();
        if has_old && (is_ours || !exists(&self.entry)) {
            rename(&self.old, &self.entry)
        } else if has_old && is_swapped {
            rename(&self.old, &folder::free_name(&self.entry, "orig"))
        } else if is_ours && self.action == "create" {
            remove(&self.entry, AtFlags::empty())
        } else {
            Ok(())
        }
    }

    fn holds_the_new_file(&self) -> bool {
        let file = folder::open(&self.entry).ok().flatten();
        let bytes = file.and_then(|file| folder::read_past(&file, LARGEST).ok());
        bytes.is_some_and(|bytes| *sha256(&bytes) == self.sha256)
    }
}

/// What a write does, as a remote's script and a local batch's note both spell it.
pub(crate) fn action_of(write: &FileWrite) -> &'static str {
    match (&write.before, &write.after) {
        (_, None) => "remove",
        (None, _) => "create",
        _ => "replace",
    }
}
