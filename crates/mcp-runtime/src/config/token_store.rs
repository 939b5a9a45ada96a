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

/// Longer than any process that is alive holds a lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(90);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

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

    pub(crate) fn entry(&self, url: Url) -> Entry {
        let name = hex::encode(Sha256::digest(url.as_str()));
        Entry { dir: self.dir.clone(), path: self.dir.join(name).with_extension("json"), url }
    }
}

/// One server's place in the store.
pub(crate) struct Entry {
    pub(crate) url: Url,
    dir: PathBuf,
    path: PathBuf,
}

/// What is kept about one server.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) grant: Option<Grant>,
    /// The `WWW-Authenticate` header with which it last turned us away, if it has since the login.
    pub(crate) challenge: Option<String>,
}

/// What a login gave us.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) access_token: String,
    pub(crate) refresh_token: Option<String>,
    /// In seconds since 1970.
    pub(crate) refresh_at: Option<u64>,
    pub(crate) scopes: Vec<String>,
    /// The authorization server. No other is ever shown the refresh token or the client's secret.
    pub(crate) issuer: Option<String>,
    /// A secret from the server's definition is not kept here.
    pub(crate) client: Client,
    /// The challenge that led to the authorization server.
    pub(crate) found_by: Option<String>,
}

/// Who we are to an authorization server.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Client {
    pub(crate) id: String,
    pub(crate) secret: Option<String>,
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
    pub(crate) fn read(&self) -> io::Result<Record> {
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
    pub(crate) async fn lock(&self) -> io::Result<Locked<'_>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        fs::set_permissions(&self.dir, Permissions::from_mode(0o700))?;
        let path = self.path.with_extension("lock");
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        // A thread that blocked on the lock could not be cancelled.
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

    /// Says whether there was a login. The lock file stays, since others may be waiting on it.
    pub(crate) async fn remove(&self) -> io::Result<bool> {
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
pub(crate) struct Locked<'a> {
    entry: &'a Entry,
    file: File,
}

impl Locked<'_> {
    /// The write ends, and holds the lock, even if this future is dropped.
    pub(crate) async fn write(self, record: &Record) -> io::Result<()> {
        let (url, dir, path) =
            (self.entry.url.to_string(), self.entry.dir.clone(), self.entry.path.clone());
        let bytes = serde_json::to_vec_pretty(&Envelope { version: VERSION, url, record })?;
        let writing = move || {
            // Such a file is its owner's alone from the start.
            let (_lock, mut file) = (self.file, NamedTempFile::new_in(dir)?);
            io::Write::write_all(&mut file, &bytes)?;
            // The old refresh token may be spent, so the new one has to outlast a power cut.
            file.as_file().sync_data()?;
            Ok(file.persist(path).map(drop)?)
        };
        tokio::task::spawn_blocking(writing).await?
    }
}
