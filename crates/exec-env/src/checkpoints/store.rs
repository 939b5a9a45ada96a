//! The folder that holds one workspace's checkpoints.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant, SystemTime},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::objects::Objects;
use crate::{files::sha256, watcher::Digest};

const FORMAT: &str = "1";

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// The location of a store, which need not exist yet.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    pub(super) folder: PathBuf,
}

/// A store that no other process can write until this is dropped.
pub(crate) struct LockedStore {
    pub(super) store: Store,
    pub(super) objects: Objects,
    pub(super) usage: Usage,
    usage_file: File,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Usage {
    pub(super) bytes: u64,
    pub(super) pruned_at: Option<SystemTime>,
}

impl Store {
    /// Returns the store of `workspace` among those in `parent`.
    pub(crate) fn new(parent: &Path, workspace: &Path) -> Self {
        Self { folder: parent.join(file_name_for(workspace.as_os_str().as_encoded_bytes())) }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.folder
    }

    /// Waits for the store's lock. This creates the store if there is none.
    pub(crate) fn lock(&self) -> io::Result<LockedStore> {
        let path = self.folder.join("usage");
        let usage_file = open_private(&path, File::options().read(true).write(true))?;
        wait_for_lock(&usage_file)?;
        self.check_format()?;
        let usage = Usage::read(&self.folder);
        Ok(LockedStore { store: self.clone(), objects: self.objects(), usage, usage_file })
    }

    pub(super) fn objects(&self) -> Objects {
        Objects::new(self.folder.join("objects"))
    }

    pub(super) fn session_folder(&self, session: &str) -> PathBuf {
        self.folder.join("sessions").join(file_name_for(session.as_bytes()))
    }

    /// Returns the contents of every stored version of a file with secrets, such as `.env`.
    pub(crate) fn secret_files(&self) -> impl Iterator<Item = Vec<u8>> + use<> {
        let digests = read_lines::<Digest>(&self.folder.join("secret-files")).unwrap_or_default();
        let objects = self.objects();
        digests.into_iter().filter_map(move |digest| objects.read(digest).ok())
    }

    fn check_format(&self) -> io::Result<()> {
        let path = self.folder.join("format");
        match fs::read_to_string(&path) {
            Ok(format) if format.trim() == FORMAT => Ok(()),
            Ok(format) if !format.is_empty() => Err(io::Error::other(format!(
                "it has format {:?}, and this release reads only format {FORMAT}",
                format.trim()
            ))),
            _ => replace_file(&path, format!("{FORMAT}\n").as_bytes()),
        }
    }
}

impl LockedStore {
    /// Keeps the contents of a file. If the file `has_secrets`, later processes learn to mask them.
    pub(crate) fn keep(
        &mut self,
        digest: Digest,
        contents: &[u8],
        has_secrets: bool,
    ) -> io::Result<()> {
        let written = self.objects.write(digest, contents)?;
        self.usage.bytes += written;
        let index = self.store.folder.join("secret-files");
        if has_secrets && !read_lines::<Digest>(&index)?.contains(&digest) {
            self.append(&index, [digest])?;
        }
        Ok(())
    }

    /// Appends one line of JSON for each value.
    pub(super) fn append<T: Serialize>(
        &mut self,
        path: &Path,
        values: impl IntoIterator<Item = T>,
    ) -> io::Result<()> {
        // The empty line ends any line that a killed process left unfinished.
        let text = [b"\n".to_vec(), to_lines(values)?].concat();
        self.usage.bytes += text.len() as u64;
        open_private(path, File::options().append(true))?.write_all(&text)
    }
}

impl Drop for LockedStore {
    fn drop(&mut self) {
        // The padding overwrites a longer, earlier text. If this fails, pruning counts again.
        let text = format!("{:<127}\n", serde_json::to_string(&self.usage).unwrap_or_default());
        let _ = self.usage_file.write_all_at(text.as_bytes(), 0);
        // A child process that is just starting has a copy of the descriptor, and would keep the lock.
        let _ = self.usage_file.unlock();
    }
}

impl Usage {
    pub(super) fn read(store: &Path) -> Self {
        let bytes = fs::read(store.join("usage")).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }
}

/// The other process may have been suspended, so the wait has a limit.
fn wait_for_lock(file: &File) -> io::Result<()> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(2));
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("another process keeps it locked"));
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// Opens or creates a file that only its owner can read, with any folders that it needs.
pub(super) fn open_private(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    options.create(true).mode(0o600);
    options.open(path).or_else(|_| {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        options.open(path)
    })
}

/// Replaces a file of a locked store in one step.
pub(super) fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let staged = path.with_file_name("staged");
    open_private(&staged, File::options().write(true).truncate(true))?.write_all(contents)?;
    fs::rename(staged, path)
}

pub(super) fn to_lines<T: Serialize>(values: impl IntoIterator<Item = T>) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for value in values {
        serde_json::to_writer(&mut text, &value)?;
        text.push(b'\n');
    }
    Ok(text)
}

/// Reads a file of JSON lines, and skips any that were left unfinished. A missing file has no lines.
pub(super) fn read_lines<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened?,
    };
    let mut values = Vec::new();
    for line in BufReader::new(file).split(b'\n') {
        values.extend(serde_json::from_slice(&line?).ok());
    }
    Ok(values)
}

/// Returns the paths in a folder. A missing folder is empty.
pub(super) fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

fn file_name_for(bytes: &[u8]) -> String {
    sha256(bytes)[..32].to_owned()
}
