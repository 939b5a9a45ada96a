//! The journals under `sessions/`: their ids, and how one is found again.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use turnstep::journal::{FileJournal, JournalError, Record, Recording};

use crate::{
    error::{Error, Result},
    home::Dirs,
    ui,
};

pub(crate) struct Stored {
    pub(crate) id: String,
    pub(crate) path: PathBuf,
    pub(crate) modified: SystemTime,
}

/// The session that `--resume` names, or else a new one, which has no file yet.
pub(crate) fn choose(dirs: &Dirs, resume: Option<&str>) -> Result<Stored> {
    resume.map_or_else(|| Ok(create(dirs)), |id| find(dirs, id))
}

/// An id holds the time, a tag for the directory and something random. The tag lets `last` pass
/// over other directories' files unread, and find one whose first lines are damaged.
fn create(dirs: &Dirs) -> Stored {
    let time = Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let id = format!("{time}-{}-{:06x}", tag(&dirs.cwd), fastrand::u32(..1 << 24));
    Stored { path: dirs.home.join(format!("sessions/{id}.jsonl")), id, modified: SystemTime::now() }
}

/// All sessions, the one last written to first.
pub(crate) fn list(dirs: &Dirs) -> Vec<Stored> {
    let entries = fs::read_dir(dirs.home.join("sessions")).into_iter().flatten().flatten();
    let mut all: Vec<_> = entries.filter_map(|entry| stored(entry.path())).collect();
    all.sort_by(|a, b| (b.modified, &b.id).cmp(&(a.modified, &a.id)));
    all
}

/// `id` is `last`, an id, the start of one, or a file's path.
pub(crate) fn find(dirs: &Dirs, id: &str) -> Result<Stored> {
    let listed = |message: String| Error::usage(message).hint("`turnstep sessions` lists them");
    if id == "last" {
        let newest = list(dirs).into_iter().find(|session| session.was_used_in(&dirs.cwd));
        return newest
            .ok_or_else(|| listed(format!("no session was recorded in {}", dirs.cwd.display())));
    }
    let mut matching: Vec<_> = list(dirs).into_iter().filter(|it| it.id.starts_with(id)).collect();
    if matching.iter().any(|session| session.id == id) {
        matching.retain(|session| session.id == id);
    }
    match matching.len() {
        0 | 1 => matching
            .pop()
            .or_else(|| stored(id.into()))
            .ok_or_else(|| listed(format!("there is no session `{id}`"))),
        count => Err(listed(format!("{count} sessions start with `{id}`"))),
    }
}

impl Stored {
    /// Opens the journal to write to it, and waits up to a second for another writer to let go.
    /// If a process is killed while it starts a child, that child holds the lock until its `exec`.
    pub(crate) async fn open(&self) -> Result<FileJournal> {
        let mut opened = FileJournal::open(&self.path);
        for _ in 0..50 {
            if !matches!(opened, Err(JournalError::InUse(_))) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            opened = FileJournal::open(&self.path);
        }
        let journal = opened?;
        if let Some(path) = journal.set_aside() {
            ui::warn(format!(
                "the end of the last turn never reached the disk, so the session goes on from \
                 before that; what is left of it is in {}",
                path.display()
            ));
        }
        Ok(journal)
    }

    /// A conversation that was left before its first turn is not worth listing.
    pub(crate) fn discard_if_unused(&self) {
        if Recording::open_start(&self.path, 2).is_ok_and(|start| start.records().len() < 2) {
            let _ = fs::remove_file(&self.path);
        }
    }

    /// A crash can leave a file with no input in it, which must not hide the session before.
    fn was_used_in(&self, cwd: &Path) -> bool {
        let own_tag = self.id.split('-').nth(2).filter(|_| self.id.len() == 29);
        if own_tag.is_some_and(|own| own != tag(cwd)) {
            return false;
        }
        match Recording::open_start(&self.path, 3).as_ref().map(Recording::records) {
            Ok([Record::Session { cwd: recorded, .. }, _, _]) => {
                recorded.as_deref() == Some(&cwd.to_string_lossy())
            }
            Ok(_) => false,
            Err(_) => own_tag.is_some(),
        }
    }
}

fn stored(path: PathBuf) -> Option<Stored> {
    let id = path.file_name()?.to_str()?.strip_suffix(".jsonl")?.to_owned();
    let modified = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?.modified().ok()?;
    Some(Stored { id, path, modified })
}

fn tag(cwd: &Path) -> String {
    let digest = Sha256::digest(cwd.as_os_str().as_encoded_bytes());
    hex::encode(&digest[..3])
}
