//! Stores OAuth tokens in files that several processes can share.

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

const VERSION: u32 = 1;

/// How long to wait for a lock. No working process holds one for this long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(90);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A folder of logins, which any number of processes may share.
///
/// Each server has one JSON file, and an empty lock file beside it. A login is keyed by the
/// server's whole URL, so changing the URL of a named server never sends the old token to the new
/// address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenStore {
    dir: PathBuf,
}

impl TokenStore {
    /// Creates a store in `dir`, which should contain nothing else. The first write creates the
    /// folder, and every write makes it accessible only to its owner.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    pub(crate) fn entry(&self, url: Url) -> Entry {
        let name = hex::encode(Sha256::digest(url.as_str()));
        Entry { dir: self.dir.clone(), path: self.dir.join(name).with_extension("json"), url }
    }
}

/// The file of one server in the store.
pub(crate) struct Entry {
    pub(crate) url: Url,
    dir: PathBuf,
    path: PathBuf,
}

/// The stored data for one server.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) grant: Option<Grant>,
    /// The `WWW-Authenticate` header of the server's latest rejection since the last login.
    pub(crate) challenge: Option<String>,
}

/// The tokens from a login, and what is needed to refresh them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) access_token: String,
    pub(crate) refresh_token: Option<String>,
    /// When to refresh the access token, in seconds since the Unix epoch.
    pub(crate) refresh_at: Option<u64>,
    pub(crate) scopes: Vec<String>,
    /// The authorization server. The refresh token and the client's secret are sent to no other.
    pub(crate) issuer: Option<String>,
    /// The client that logged in. A secret that comes from the server's definition is not stored.
    pub(crate) client: Client,
    /// The challenge that led to the authorization server.
    pub(crate) found_by: Option<String>,
}

/// The credentials of an OAuth client.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Client {
    pub(crate) id: String,
    pub(crate) secret: Option<String>,
}

/// The contents of a server's file.
#[derive(Serialize, Deserialize)]
struct Envelope<R> {
    version: u32,
    url: String,
    #[serde(flatten)]
    record: R,
}

impl Entry {
    /// Reads the record. This needs no lock, because a write replaces the file atomically.
    pub(crate) fn read(&self) -> io::Result<Record> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Record::default()),
            bytes => bytes?,
        };
        match serde_json::from_slice::<Envelope<Record>>(&bytes) {
            Ok(it) if it.version == VERSION && it.url == self.url.as_str() => Ok(it.record),
            // The parser's message is not used, because it could quote a token.
            _ => Err(io::Error::new(
                ErrorKind::InvalidData,
                "the file has another format or belongs to another URL",
            )),
        }
    }

    /// Locks this entry, waiting for any other task or process that is changing it.
    pub(crate) async fn lock(&self) -> io::Result<Locked<'_>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        fs::set_permissions(&self.dir, Permissions::from_mode(0o700))?;
        let path = self.path.with_extension("lock");
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        // The lock is polled, because a thread that blocked on it could not be cancelled.
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    sleep(LOCK_POLL_INTERVAL).await
                }
                Err(error) => return Err(error.into()),
                Ok(()) => return Ok(Locked { entry: self, file }),
            }
        }
    }

    /// Deletes the record, and returns whether it contained a login. The lock file is kept, because
    /// other processes may be waiting on it.
    pub(crate) async fn remove(&self) -> io::Result<bool> {
        if !self.path.try_exists()? {
            return Ok(false);
        }
        // Without the lock, a refresh in progress would restore the login.
        let _locked = self.lock().await?;
        let had_login = !self.read().is_ok_and(|record| record.grant.is_none());
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(had_login),
        }
    }
}

/// An [`Entry`] that is locked for writing.
pub(crate) struct Locked<'a> {
    entry: &'a Entry,
    file: File,
}

impl Locked<'_> {
    /// Replaces the record. The write completes under the lock even if this future is dropped.
    pub(crate) async fn write(self, record: &Record) -> io::Result<()> {
        let url = self.entry.url.to_string();
        let dir = self.entry.dir.clone();
        let path = self.entry.path.clone();
        let bytes = serde_json::to_vec_pretty(&Envelope { version: VERSION, url, record })?;
        let writing = move || {
            let _lock = self.file;
            // A temporary file is created with permissions for its owner only.
            let mut file = NamedTempFile::new_in(dir)?;
            io::Write::write_all(&mut file, &bytes)?;
            // The old refresh token may no longer be valid, so the new one must survive a power
            // failure.
            file.as_file().sync_data()?;
            file.persist(path)?;
            Ok(())
        };
        tokio::task::spawn_blocking(writing).await?
    }
}
