use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};
use url::Url;

use super::grant::Grant;

const VERSION: u32 = 1;

/// Longer than any process that is alive holds a lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(90);
const LOCK_POLL: Duration = Duration::from_millis(20);

/// A folder of logins, which any number of processes may share.
///
/// Each server has one JSON file, and an empty lock file beside it. A login belongs to the server's
/// whole URL, not to its name, so pointing a name elsewhere sends no token there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenStore {
    dir: PathBuf,
}

impl TokenStore {
    /// A store in `dir`, which should hold nothing else. The first write makes the folder, and
    /// every write leaves it to its owner alone.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    pub(super) fn entry(&self, url: Url) -> Entry {
        let name = hex::encode(Sha256::digest(url.as_str()));
        Entry { dir: self.dir.clone(), path: self.dir.join(name).with_extension("json"), url }
    }
}

/// One server's place in the store.
pub(super) struct Entry {
    pub(super) url: Url,
    dir: PathBuf,
    path: PathBuf,
}

/// What is kept about one server.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) grant: Option<Grant>,
    /// The `WWW-Authenticate` header with which it last turned us away, if it has since the login.
    pub(super) challenge: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<R> {
    version: u32,
    url: String,
    #[serde(flatten)]
    record: R,
}

impl Entry {
    /// Needs no lock, since a write replaces the file whole.
    pub(super) fn read(&self) -> io::Result<Record> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Record::default()),
            bytes => bytes?,
        };
        match serde_json::from_slice::<Envelope<Record>>(&bytes) {
            Ok(it) if it.version == VERSION && it.url == self.url.as_str() => Ok(it.record),
            // The parser's own words could quote a token.
            _ => {
                Err(io::Error::new(ErrorKind::InvalidData, "the file is of another format or URL"))
            }
        }
    }

    /// Waits until no other task or process is changing this entry.
    pub(super) async fn lock(&self) -> io::Result<Locked<'_>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        fs::set_permissions(&self.dir, Permissions::from_mode(0o700))?;
        let path = self.path.with_extension("lock");
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        // A thread that blocked on the lock could not be cancelled.
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    sleep(LOCK_POLL).await
                }
                Err(error) => return Err(error.into()),
                Ok(()) => return Ok(Locked { entry: self, _file: file }),
            }
        }
    }

    /// Says whether there was a login. The lock file stays, since others may be waiting on it.
    pub(super) async fn remove(&self) -> io::Result<bool> {
        if !self.path.try_exists()? {
            return Ok(false);
        }
        // Without the lock, a refresh that is under way would bring the login back.
        let _locked = self.lock().await?;
        let had_login = !self.read().is_ok_and(|record| record.grant.is_none());
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(had_login),
        }
    }
}

/// The right to write an [`Entry`].
pub(super) struct Locked<'a> {
    entry: &'a Entry,
    _file: File,
}

impl Locked<'_> {
    pub(super) fn write(&self, record: &Record) -> io::Result<()> {
        let Entry { url, dir, path } = self.entry;
        // Such a file is its owner's alone from the start.
        let mut file = NamedTempFile::new_in(dir)?;
        let envelope = Envelope { version: VERSION, url: url.to_string(), record };
        io::Write::write_all(&mut file, &serde_json::to_vec_pretty(&envelope)?)?;
        // The old refresh token may be spent, so the new one has to outlast a power cut.
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    }
}
