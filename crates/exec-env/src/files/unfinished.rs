//! Notes of work that has begun, from which a later process tidies up if this one is killed.
//!
//! A note is a file of fields that each end in NUL, then an empty field, then a byte for each stage
//! that was reached. Its writer holds a lock on it.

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

/// The folder of notes. Whoever can write there can have files renamed, so commands never may.
#[derive(Debug, Clone)]
pub(crate) struct Unfinished(pub(crate) PathBuf);

pub(crate) struct Note {
    pub(crate) file: File,
    path: PathBuf,
}

/// A note whose writer is gone.
pub(crate) struct Abandoned {
    pub(crate) note: Note,
    pub(crate) fields: Vec<OsString>,
    pub(crate) stage: usize,
}

impl Default for Unfinished {
    fn default() -> Self {
        Self(std::env::temp_dir().join(format!("turnstep-unfinished-{}", geteuid().as_raw())))
    }
}

impl Unfinished {
    /// No field may be empty.
    pub(crate) fn begin<'a>(
        &self,
        fields: impl IntoIterator<Item = &'a OsStr>,
    ) -> io::Result<Note> {
        let begin = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            self.check_owner()?;
            let path = self.0.join(format!("{:016x}", fastrand::u64(..)));
            let mut file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
            // Readers pass over an empty note, so none can take this one for abandoned.
            file.lock()?;
            let fields: Vec<&[u8]> = fields.into_iter().map(OsStr::as_bytes).collect();
            file.write_all(&[&fields.join(&0)[..], b"\0\0"].concat())?;
            io::Result::Ok(Note { file, path })
        };
        begin()
            .map_err(|why| io::Error::other(format!("{} cannot be used: {why}", self.0.display())))
    }

    pub(crate) fn is_empty(&self) -> bool {
        fs::read_dir(&self.0).map_or(true, |mut entries| entries.next().is_none())
    }

    pub(crate) fn abandoned(&self) -> impl Iterator<Item = Abandoned> {
        let entries = self.check_owner().and_then(|()| fs::read_dir(&self.0));
        entries.into_iter().flatten().flatten().filter_map(|entry| take_over(entry.path()))
    }

    /// The default lies in a folder that all users share.
    fn check_owner(&self) -> io::Result<()> {
        let metadata = fs::symlink_metadata(&self.0)?;
        if metadata.uid() == geteuid().as_raw() && metadata.is_dir() {
            Ok(())
        } else {
            Err(io::Error::other("it is not a folder of this user's"))
        }
    }
}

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
        // Nothing is done before the note is whole.
        note.finish();
        return None;
    };
    let fields = bytes[..end].split(|byte| *byte == 0).map(|it| OsStr::from_bytes(it).to_owned());
    let stage = bytes[end..].iter().filter(|byte| **byte == Note::STAGE).count();
    Some(Abandoned { note, fields: fields.collect(), stage })
}

impl Note {
    pub(crate) const STAGE: u8 = b'+';

    /// Notes the next stage such that it outlasts a power cut.
    pub(crate) fn advance(&self) -> io::Result<()> {
        (&self.file).write_all(&[Self::STAGE])?;
        self.file.sync_data()?;
        self.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }

    pub(crate) fn finish(self) {
        let _ = fs::remove_file(&self.path);
    }
}
