//! A journal in a file.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use turn_core::{ToolOutput, ToolResult, async_trait};

use super::{
    Journal, JournalError, Record, RecordReader, Records,
    lines::{End, Lines},
};
use crate::{
    record::{self, now},
    state::{Call, CallStatus, State},
};

/// The line buffer is shrunk to this size after each write.
const KEPT_BUFFER: usize = 16 * 1024;

/// A shorter line reaches the kernel's cache faster than it could be handed to another thread.
const LONG_LINE: usize = 1024 * 1024;

const READ_AT_ONCE: usize = 64 * 1024;

/// A journal in one append-only `.jsonl` file, which only its owner can read.
#[derive(Debug)]
pub struct FileJournal {
    path: PathBuf,
    file: Arc<File>,
    end: End,
    /// The end of each line so far.
    line_ends: Arc<Mutex<Vec<End>>>,
    /// Whether part of a line may follow `end`.
    is_torn: bool,
    /// Whether the folder's entry for the file is known to be on the disk.
    is_folder_synced: bool,
    line: Vec<u8>,
    set_aside: Option<PathBuf>,
}

impl FileJournal {
    /// Opens the journal at `path`, or creates it and its folders. The file stays locked until the
    /// journal is dropped.
    ///
    /// A last line that a crash has torn is dropped at the first append. If a power cut has spoiled the
    /// last turn, the spoiled part is [set aside](Self::set_aside).
    ///
    /// This reads the whole file, so in async code open a long one with `spawn_blocking`.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be opened, has any other damage, was written by a later release, or is
    /// locked by another session. Just after a `kill -9`, a child process that was being started may
    /// hold the lock for a moment longer.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, JournalError> {
        let path = path.into();
        let failed = |source| JournalError::Io { path: path.clone(), source };
        DirBuilder::new().recursive(true).mode(0o700).create(folder_of(&path)).map_err(failed)?;
        let mut options = File::options();
        let file =
            options.read(true).append(true).create(true).mode(0o600).open(&path).map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => JournalError::InUse(path.clone()),
            TryLockError::Error(source) => failed(source),
        })?;
        let mut lines = Lines::new(BufReader::with_capacity(READ_AT_ONCE, &file), &path);
        let mut line_ends = Vec::new();
        while lines.advance()? {
            line_ends.push(lines.end);
        }
        let Lines { end, has_holes, .. } = lines;
        let is_torn = file.metadata().map_err(failed)?.len() > end.byte;
        let mut journal = Self {
            path,
            file: Arc::new(file),
            end,
            line_ends: Arc::new(Mutex::new(line_ends)),
            is_torn,
            is_folder_synced: false,
            line: Vec::new(),
            set_aside: None,
        };
        if has_holes {
            let state = journal
                .stored()
                .read()
                .map(|it| Ok(it?.0))
                .collect::<Result<State, JournalError>>()?;
            journal.set_tail_aside(&state).map_err(|source| journal.failed(source))?;
        }
        Ok(journal)
    }

    /// Returns where the end of the file was copied to, if a power cut had spoiled it.
    pub fn set_aside(&self) -> Option<&Path> {
        self.set_aside.as_deref()
    }

    fn set_tail_aside(&mut self, state: &State) -> io::Result<()> {
        let path = self.path.with_added_extension(format!("{}.torn", now()));
        let mut copy = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        (&*self.file).seek(SeekFrom::Start(self.end.byte))?;
        io::copy(&mut &*self.file, &mut copy)?;
        copy.sync_all()?;
        self.set_aside = Some(path);
        self.file.set_len(self.end.byte)?;
        let mut records: Vec<_> = state.turn.calls.iter().filter_map(unknown_outcome).collect();
        // They may also have held whole Steps, which a continued turn would do again.
        if state.is_open() {
            let error = Some("its last records were lost".to_owned());
            records.push(record::Record::TurnEnded { error, was_cancelled: false, at: now() });
        }
        for record in records {
            self.end = self.end.encode(&Record(record), &mut self.line)?;
            (&*self.file).write_all(&self.line)?;
            self.line_ends.lock().push(self.end);
        }
        Ok(())
    }

    async fn write(&mut self, record: &Record) -> io::Result<()> {
        if self.is_torn {
            self.file.set_len(self.end.byte)?;
        }
        let end = self.end.encode(record, &mut self.line)?;
        self.is_torn = true;
        if self.line.len() < LONG_LINE {
            (&*self.file).write_all(&self.line)?;
        } else {
            let (file, line) = (self.file.clone(), std::mem::take(&mut self.line));
            spawn_blocking(move || (&*file).write_all(&line)).await??;
        }
        self.end = end;
        self.line_ends.lock().push(end);
        self.is_torn = false;
        self.line.clear();
        self.line.shrink_to(KEPT_BUFFER);
        Ok(())
    }

    fn stored(&self) -> Stored {
        Stored { path: self.path.clone(), file: self.file.clone(), length: self.end.byte }
    }

    fn failed(&self, source: io::Error) -> JournalError {
        JournalError::Io { path: self.path.clone(), source }
    }
}

/// Returns a record that makes a call's outcome unknown, since lost records may have said more about it.
fn unknown_outcome(call: &Call) -> Option<record::Record> {
    const SCRIPT_RECORDS_LOST: &str = "The session was interrupted, and its last records were lost. The \
        script's outcome is unknown: it may have made more calls than are listed. Check before you repeat any.";
    let (id, at) = (call.written.id.clone(), now());
    if let Some(script) = &call.script {
        let output = script.with_earlier_calls(ToolOutput::error(SCRIPT_RECORDS_LOST));
        let result = ToolResult::new(id, output);
        return Some(record::Record::Result { result, effects: Default::default(), at });
    }
    let needs_no_record =
        matches!(call.status, CallStatus::Finished { .. }) || call.outcome_would_be_unknown();
    (!needs_no_record).then_some(record::Record::Call {
        id,
        arguments: None,
        is_external: false,
        at,
    })
}

#[async_trait]
impl Journal for FileJournal {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        let stored = self.stored();
        spawn_blocking(move || stored.read().collect()).await.map_err(JournalError::store)?
    }

    async fn load_lazily(&mut self) -> Result<Box<dyn Records>, JournalError> {
        Ok(Box::new(self.stored()))
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        self.write(record).await.map_err(|source| self.failed(source))
    }

    fn reader(&self) -> Option<Arc<dyn RecordReader>> {
        let Self { path, file, line_ends, .. } = self;
        Some(Arc::new(LineReader {
            path: path.clone(),
            file: file.clone(),
            line_ends: line_ends.clone(),
        }))
    }

    async fn sync(&mut self) -> Result<(), JournalError> {
        let file = self.file.clone();
        // A file is safe only once its folder's entry for it is. The process that created the file may
        // not have got that far.
        let folder = (!self.is_folder_synced).then(|| folder_of(&self.path).to_owned());
        let syncing = spawn_blocking(move || {
            file.sync_data()?;
            folder.map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        });
        let synced = syncing.await.unwrap_or_else(|error| Err(error.into()));
        synced.map_err(|source| self.failed(source))?;
        self.is_folder_synced = true;
        Ok(())
    }
}

struct Stored {
    path: PathBuf,
    file: Arc<File>,
    length: u64,
}

impl Records for Stored {
    fn read(&self) -> Box<dyn Iterator<Item = Result<Record, JournalError>> + '_> {
        let section = Section { file: &self.file, position: 0 };
        let file = BufReader::with_capacity(READ_AT_ONCE, section.take(self.length));
        Box::new(Lines::new(file, &self.path))
    }
}

#[derive(Clone)]
struct LineReader {
    path: PathBuf,
    file: Arc<File>,
    line_ends: Arc<Mutex<Vec<End>>>,
}

impl LineReader {
    fn read_line(&self, index: usize) -> Result<Option<Record>, JournalError> {
        let end_of = |index| self.line_ends.lock().get(index).copied();
        let Some(end): Option<End> = end_of(index) else { return Ok(None) };
        let start = index.checked_sub(1).and_then(end_of).unwrap_or_default();
        let section = Section { file: &self.file, position: start.byte };
        let line = BufReader::with_capacity(READ_AT_ONCE, section.take(end.byte - start.byte));
        Lines::after(line, &self.path, index, start).next().transpose()
    }
}

#[async_trait]
impl RecordReader for LineReader {
    async fn read(&self, index: u64) -> Result<Option<Record>, JournalError> {
        let (reader, index) = (self.clone(), usize::try_from(index).unwrap_or(usize::MAX));
        spawn_blocking(move || reader.read_line(index)).await.map_err(JournalError::store)?
    }
}

/// Reads a file from a position of its own, so that several readers can share the file.
struct Section<'a> {
    file: &'a File,
    position: u64,
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Drop for FileJournal {
    fn drop(&mut self) {
        // A child that is between fork and exec shares the lock, so closing might not release it.
        let _ = self.file.unlock();
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
