//! Keeps typed lines between runs, in a file with one JSON string on each line.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use tempfile::NamedTempFile;
use turnstep::Secrets;

use super::output::sanitize;

pub(super) const MAX_ENTRIES: usize = 1_000;
const MAX_ENTRY_BYTES: usize = 16 * 1024;
const MAX_FILE_BYTES: usize = 1024 * 1024;

/// How long to wait for another run that is saving a line.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The saved input of all conversations. Any number of runs can use the same file at once.
pub(super) struct InputHistory {
    path: PathBuf,
    /// The secrets of the environment and the project, in addition to those that output masks.
    secrets: Secrets,
}

impl InputHistory {
    pub(super) fn new(path: PathBuf, secrets: Secrets) -> Self {
        Self { path, secrets }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the saved entries, oldest first. It skips damaged lines, and entries that hold a secret
    /// which was not known when they were saved.
    pub(super) fn load(&self) -> io::Result<Vec<String>> {
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?,
        };
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
        let lines = bytes.split(|&byte| byte == b'\n');
        let entries = lines.filter_map(|line| serde_json::from_slice::<String>(line).ok());
        Ok(entries.filter(|entry| self.may_keep(entry)).collect())
    }

    /// Saves a line as it was typed. As in a shell, a line that starts with a space is not saved.
    pub(super) fn add(&self, line: &str) -> io::Result<()> {
        let entry = line.trim();
        if line.starts_with(' ') || !self.may_keep(entry) {
            return Ok(());
        }
        let folder = self.path.parent().unwrap_or(Path::new("."));
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let _lock = lock(&self.path.with_extension("lock"))?;

        let mut entries = self.load()?;
        entries.retain(|older| older != entry);
        entries.push(entry.to_owned());

        // Only the user can read a temporary file, and the rename means that a reader needs no lock.
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(encode_newest(&entries)?.as_bytes())?;
        file.persist(&self.path)?;
        Ok(())
    }

    fn may_keep(&self, entry: &str) -> bool {
        // The editor prints a recalled entry as it is, so it must not need sanitizing.
        !entry.is_empty()
            && entry.len() <= MAX_ENTRY_BYTES
            && sanitize(entry) == entry
            && !self.secrets.appear_in(entry)
    }
}

/// Returns the file's content for as many of the newest entries as the limits allow.
fn encode_newest(entries: &[String]) -> io::Result<String> {
    let mut lines = Vec::new();
    let mut size = 0;
    for entry in entries.iter().rev().take(MAX_ENTRIES) {
        let line = serde_json::to_string(entry)? + "\n";
        size += line.len();
        if size > MAX_FILE_BYTES {
            break;
        }
        lines.push(line);
    }
    lines.reverse();
    Ok(lines.concat())
}

/// Takes an exclusive lock on `path`, which lasts until the returned file is dropped.
fn lock(path: &Path) -> io::Result<File> {
    let file = File::options().create(true).append(true).mode(0o600).open(path)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                return Err(io::Error::other("another turnstep has locked it"));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(2)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn history_in(folder: &Path) -> InputHistory {
        InputHistory::new(folder.join("history.jsonl"), Secrets::default())
    }

    #[test]
    fn concurrent_writers_lose_no_entry() {
        let folder = tempfile::tempdir().unwrap();
        thread::scope(|scope| {
            for writer in 0..4 {
                let history = history_in(folder.path());
                scope.spawn(move || {
                    for number in 0..10 {
                        history.add(&format!("{writer} {number}")).unwrap();
                    }
                });
            }
        });
        assert_eq!(history_in(folder.path()).load().unwrap().len(), 40);
    }

    #[test]
    fn the_oldest_entries_are_dropped_at_either_limit() {
        for (count, width, expected) in [(MAX_ENTRIES, 4, MAX_ENTRIES), (65, 16_000, 65)] {
            let folder = tempfile::tempdir().unwrap();
            let history = history_in(folder.path());
            let entry = |number: usize| format!("{number:0width$}");
            let lines: String = (0..count).map(|number| format!("{:?}\n", entry(number))).collect();
            fs::write(history.path(), lines).unwrap();

            history.add(&entry(count)).unwrap();
            let entries = history.load().unwrap();
            assert_eq!(entries.len(), expected);
            assert!(entries[0] == entry(1) && entries[expected - 1] == entry(count));
        }
    }

    #[test]
    fn damaged_oversized_and_unprintable_entries_are_skipped() {
        let folder = tempfile::tempdir().unwrap();
        let history = history_in(folder.path());
        fs::write(history.path(), b"\"one\"\n\xff\0\n\"\\u001b[2J\"\n\"torn").unwrap();
        history.add(&"x".repeat(MAX_ENTRY_BYTES + 1)).unwrap();
        history.add("two\nlines").unwrap();
        assert_eq!(history.load().unwrap(), ["one", "two\nlines"]);
    }
}
