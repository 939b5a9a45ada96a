//! The journals under `sessions/`: their ids, and how one is found again.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio::{task::spawn_blocking, time::sleep};
use turnstep::journal::{FileJournal, JournalError, Recording};

use crate::{ConfigError, ConfigErrorKind, Dirs, error::Result};

/// One session's journal in the home.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SessionFile {
    /// Give it to `SessionBuilder::id`.
    pub id: String,
    /// Where it is.
    pub path: PathBuf,
    /// When it was last written to.
    pub modified: SystemTime,
}

impl SessionFile {
    /// A new session, which has no file until it is opened.
    pub fn new(dirs: &Dirs) -> Self {
        Self::new_in(dirs, &dirs.cwd)
    }

    fn new_in(dirs: &Dirs, cwd: &Path) -> Self {
        // The tag lets `last` pass over other directories' files unread, and find one whose first
        // lines are damaged.
        let time = Timestamp::now().strftime("%Y%m%d-%H%M%S");
        let id = format!("{time}-{}-{:06x}", tag(cwd), fastrand::u32(..1 << 24));
        Self {
            path: dirs.home.join(format!("sessions/{id}.jsonl")),
            id,
            modified: SystemTime::now(),
        }
    }

    /// All sessions, the one last written to first.
    pub fn list(dirs: &Dirs) -> Vec<Self> {
        let entries = fs::read_dir(dirs.home.join("sessions")).into_iter().flatten().flatten();
        let mut all: Vec<_> = entries.filter_map(|entry| stored(entry.path())).collect();
        all.sort_by(|a, b| (b.modified, &b.id).cmp(&(a.modified, &a.id)));
        all
    }

    /// `id` is an id, a part that no other has, a file's path, or `last` for this directory's newest.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`NoSession`](ConfigErrorKind::NoSession) if `id` matches no
    /// session or more than one, or if it is `last` and no session was recorded in the working
    /// directory.
    pub fn find(dirs: &Dirs, id: &str) -> Result<Self> {
        let (mut all, none) =
            (Self::list(dirs), |why| ConfigError::new(ConfigErrorKind::NoSession, why));
        if id == "last" {
            let newest = all.into_iter().find(|session| session.was_used_in(&dirs.cwd));
            return newest
                .ok_or_else(|| none(format!("no session was recorded in {}", dirs.cwd.display())));
        }
        all.retain(|it| !id.is_empty() && it.id.contains(id));
        if all.iter().any(|it| it.id == id) {
            all.retain(|it| it.id == id);
        }
        match all.len() {
            0 | 1 => all
                .pop()
                .or_else(|| stored(id.into()))
                .ok_or_else(|| none(format!("there is no session `{id}`"))),
            count => Err(none(format!("{count} sessions have `{id}` in their id"))),
        }
    }

    /// Opens the journal to write to it, and waits up to a second for another writer to let go.
    /// If a process is killed while it starts a child, that child holds the lock until its `exec`.
    ///
    /// # Errors
    ///
    /// Returns [`JournalError::InUse`] if another writer still holds the journal after the wait.
    /// Returns [`JournalError::Io`] if the file cannot be created or read,
    /// [`JournalError::Damaged`] if it is corrupt, and [`JournalError::TooNew`] if a later release
    /// wrote it.
    pub async fn open(&self) -> Result<FileJournal, JournalError> {
        let mut tries = 0..50;
        loop {
            let path = self.path.clone();
            match spawn_blocking(|| FileJournal::open(path)).await.map_err(JournalError::store)? {
                Err(JournalError::InUse(_)) if tries.next().is_some() => {
                    sleep(Duration::from_millis(20)).await
                }
                opened => return opened,
            }
        }
    }

    /// Copies its first `turns`, or all, into a new session, as [`Recording::fork`] does.
    ///
    /// # Errors
    ///
    /// Returns [`JournalError::NoSuchTurn`] if the session has fewer than `turns` turns, and
    /// [`JournalError::Io`] if the original cannot be read or the copy cannot be written. Returns
    /// [`JournalError::Damaged`] if the original is corrupt, and [`JournalError::TooNew`] if a
    /// later release wrote it. A partly written copy is deleted.
    pub async fn fork(&self, dirs: &Dirs, turns: Option<usize>) -> Result<Self, JournalError> {
        let recording = Recording::open(&self.path)?;
        let fork = match recording.cwd() {
            Some(cwd) => Self::new_in(dirs, cwd.as_ref()),
            None => Self::new(dirs),
        };
        let written = recording.fork(turns, &fork.id, fork.open().await?).await;
        written.inspect_err(|_| _ = fs::remove_file(&fork.path)).map(|()| fork)
    }

    /// Deletes the file if it holds no turn, since such a session is not worth listing.
    pub fn discard_if_unused(&self) {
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
        match Recording::open_start(&self.path, 3) {
            Ok(start) => start.records().len() == 3 && start.cwd() == Some(&cwd.to_string_lossy()),
            Err(_) => own_tag.is_some(),
        }
    }
}

fn stored(path: PathBuf) -> Option<SessionFile> {
    let id = path.file_name()?.to_str()?.strip_suffix(".jsonl")?.to_owned();
    let modified = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?.modified().ok()?;
    Some(SessionFile { id, path, modified })
}

fn tag(cwd: &Path) -> String {
    let digest = Sha256::digest(cwd.as_os_str().as_encoded_bytes());
    hex::encode(&digest[..3])
}
