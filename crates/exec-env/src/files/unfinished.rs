//! Notes that record work in progress, so that a later process can clean up if this one is killed.
//!
//! A note is a file. It holds fields that each end in a NUL, then an empty field, and then one byte
//! for each stage that the work has reached. The process that writes a note holds a lock on it.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    },
    path::PathBuf,
};

use rustix::process::geteuid;

/// The folder that holds the notes. Anyone who can write a note can make recovery rename files, so
/// commands must never be able to write to this folder.
#[derive(Debug, Clone)]
pub(crate) struct Unfinished(pub(crate) PathBuf);

/// An open note that this process has locked.
pub(crate) struct Note {
    pub(crate) file: File,
    path: PathBuf,
}

/// A note whose writer has gone without finishing it.
pub(crate) struct Abandoned {
    pub(crate) note: Note,
    pub(crate) fields: Vec<OsString>,
    /// How many stages the work had reached.
    pub(crate) stage: usize,
}

impl Default for Unfinished {
    fn default() -> Self {
        Self(std::env::temp_dir().join(format!("turnstep-unfinished-{}", geteuid().as_raw())))
    }
}

impl Unfinished {
    /// Creates and locks a note with these fields. No field may be empty.
    pub(crate) fn begin<'a>(
        &self,
        fields: impl IntoIterator<Item = &'a OsStr>,
    ) -> io::Result<Note> {
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            self.check_owner()?;
            let path = self.0.join(format!("{:016x}", fastrand::u64(..)));
            let mut file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
            // Readers skip an empty note, so none can mistake this one for abandoned before it is
            // locked.
            file.lock()?;
            let fields: Vec<&[u8]> = fields.into_iter().map(OsStr::as_bytes).collect();
            file.write_all(&[&fields.join(&0)[..], b"\0\0"].concat())?;
            io::Result::Ok(Note { file, path })
        };
        create()
            .map_err(|why| io::Error::other(format!("{} cannot be used: {why}", self.0.display())))
    }

    pub(crate) fn is_empty(&self) -> bool {
        fs::read_dir(&self.0).map_or(true, |mut entries| entries.next().is_none())
    }

    /// Locks and returns each note that no running process holds.
    pub(crate) fn abandoned(&self) -> impl Iterator<Item = Abandoned> {
        let entries = self.check_owner().and_then(|()| fs::read_dir(&self.0));
        entries.into_iter().flatten().flatten().filter_map(|entry| take_over(entry.path()))
    }

    /// Checks that the folder belongs to this user, because its default location is in a folder
    /// that all users share.
    fn check_owner(&self) -> io::Result<()> {
        let metadata = fs::symlink_metadata(&self.0)?;
        if metadata.uid() == geteuid().as_raw() && metadata.is_dir() {
            Ok(())
        } else {
            Err(io::Error::other("it is not a folder of this user's"))
        }
    }
}

/// Locks and parses the note at `path`. Returns `None` if the note is still in use, is empty or
/// incomplete, or has been removed.
fn take_over(path: PathBuf) -> Option<Abandoned> {
    let mut file = File::options().read(true).append(true).open(&path).ok()?;
    file.try_lock().ok()?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    if bytes.is_empty() || file.metadata().ok()?.nlink() == 0 {
        return None;
    }
    let note = Note { file, path };
    let Some(end) = memchr::memmem::find(&bytes, b"\0\0") else {
        // No work starts until its note is complete, so there is nothing to clean up.
        note.finish();
        return None;
    };
    let fields =
        bytes[..end].split(|byte| *byte == 0).map(|field| OsStr::from_bytes(field).to_owned());
    let stage = bytes[end..].iter().filter(|byte| **byte == Note::STAGE).count();
    Some(Abandoned { note, fields: fields.collect(), stage })
}

impl Note {
    /// The byte that is appended to a note for each stage.
    pub(crate) const STAGE: u8 = b'+';

    /// Records that the next stage has been reached, and syncs the note so that it survives a power
    /// cut.
    pub(crate) fn advance(&self) -> io::Result<()> {
        (&self.file).write_all(&[Self::STAGE])?;
        self.file.sync_data()?;
        self.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }

    /// Removes the note, because its work needs no more cleaning up.
    pub(crate) fn finish(self) {
        let _ = fs::remove_file(&self.path);
    }
}
