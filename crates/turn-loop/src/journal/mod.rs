//! Stores a session, so that it can be resumed, inspected and replayed.

mod cache_miss;
#[cfg(feature = "testing")]
mod check;
mod compare;
mod edit;
mod file;
mod images;
mod lines;
mod memory;
mod message;
mod patch;
mod record;
mod recording;
mod rerun;
mod resume;
mod timeline;
mod transcript;
mod writer;

use std::{error::Error, io, path::PathBuf, sync::Arc, time::Duration};

use turn_core::async_trait;

#[cfg(feature = "testing")]
pub use self::check::{Breach, check};
pub use self::{
    cache_miss::CacheMiss,
    compare::Difference,
    file::FileJournal,
    lines::FORMAT,
    memory::MemoryJournal,
    message::{Message, MessageCall, MessagePart, MessageStatus, Role},
    record::{Record, RecordView},
    recording::Recording,
    rerun::{ReplyDifference, Rerun, RerunStep},
    timeline::{ApprovalSummary, CallSummary, StepSummary, TurnSummary},
    transcript::Transcript,
};
pub(crate) use self::{
    compare::text_diff,
    patch::{Differ, Frame, Rebuilder},
    resume::{LastRequests, resume, resume_nested},
    writer::Writer,
};
pub use crate::{
    record::{Fork, HookOutcome, HookPoint, Question},
    settings::{ModelSettings, TurnSettings},
};

/// A store for a session's [`Record`]s. Serialize them with `serde`, and read them back with
/// [`Record::from_json`].
///
/// One method runs at a time, and always to its end: cancelling a turn drops none of these futures.
/// Wrap your own errors with [`JournalError::store`].
#[async_trait]
pub trait Journal: Send + 'static {
    /// Returns every record that has been appended so far. This is called once, before any append.
    async fn load(&mut self) -> Result<Vec<Record>, JournalError>;

    /// Returns the same records, for a store that can read them one by one. A session calls this instead
    /// of `load`, so that it never holds more of a long journal than it needs.
    async fn load_lazily(&mut self) -> Result<Box<dyn Records>, JournalError> {
        Ok(Box::new(self.load().await?))
    }

    /// Adds one record, wholly or not at all. The record must survive this process once this returns,
    /// because the next request or call then goes ahead.
    ///
    /// After an error, the same record is offered again before any other. If your store can fail after
    /// it has taken a record, key each record by its position, so that it is not stored twice. After
    /// [`TakenOver`](JournalError::TakenOver), no more records are offered.
    async fn append(&mut self, record: &Record) -> Result<(), JournalError>;

    /// Adds as many of the first `records` as the store can take at once, and returns how many that is.
    /// A session calls this instead of `append`, always with at least one record.
    async fn append_some(&mut self, records: &[Record]) -> Result<usize, JournalError> {
        let Some(first) = records.first() else { return Ok(0) };
        self.append(first).await.map(|()| 1)
    }

    /// Returns how long a record may wait to be written together with later ones, which helps if each
    /// write is a round trip. The wait ends as soon as a request or a call needs the record stored.
    fn linger(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns a reader for single records, if the store has one. This is called once, after loading.
    ///
    /// A session reads the whole text of a long result through it. Without a reader, the session keeps
    /// the newest 64 MiB of those texts in memory, and the model cannot read older ones.
    fn reader(&self) -> Option<Arc<dyn RecordReader>> {
        None
    }

    /// Makes all records so far survive a power cut. This is called when a turn ends or pauses, and
    /// before each call of a reply that has waited for approval.
    async fn sync(&mut self) -> Result<(), JournalError> {
        Ok(())
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl<J: Journal + ?Sized> Journal for Box<J> {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        J::load(self).await
    }

    async fn load_lazily(&mut self) -> Result<Box<dyn Records>, JournalError> {
        J::load_lazily(self).await
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        J::append(self, record).await
    }

    async fn append_some(&mut self, records: &[Record]) -> Result<usize, JournalError> {
        J::append_some(self, records).await
    }

    fn linger(&self) -> Duration {
        J::linger(self)
    }

    fn reader(&self) -> Option<Arc<dyn RecordReader>> {
        J::reader(self)
    }

    async fn sync(&mut self) -> Result<(), JournalError> {
        J::sync(self).await
    }
}

/// Reads single records of a [`Journal`], while a session keeps appending to it.
#[async_trait]
pub trait RecordReader: Send + Sync {
    /// Returns the record at `index`, counted from 0, or `None` if there are not that many. This must
    /// find every record whose append has returned.
    async fn read(&self, index: u64) -> Result<Option<Record>, JournalError>;
}

/// The records that a [`Journal`] held when it was opened.
pub trait Records: Send {
    /// Iterates over the records from the first. This may block, and is called up to three times.
    fn read(&self) -> Box<dyn Iterator<Item = Result<Record, JournalError>> + '_>;
}

impl Records for Vec<Record> {
    fn read(&self) -> Box<dyn Iterator<Item = Result<Record, JournalError>> + '_> {
        Box::new(self.iter().cloned().map(Ok))
    }
}

/// Why a journal cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// A store other than a file failed.
    #[error("the journal's store failed")]
    Store(#[source] Box<dyn Error + Send + Sync>),
    /// Another writer has opened the session. This session sends and runs nothing more, so build a
    /// new one to carry on.
    #[error("another writer has taken over the session")]
    TakenOver,
    /// The file system failed.
    #[error("the journal {} cannot be used", path.display())]
    Io {
        /// Where the journal is.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// Another session is writing to the journal.
    #[error("the journal {} is in use by another session", .0.display())]
    InUse(PathBuf),
    /// A line differs from what was written. The file is left unchanged.
    #[error("the journal {} is damaged at line {line} (byte {byte}): {reason}", path.display())]
    Damaged {
        /// Where the journal is.
        path: PathBuf,
        /// The line's number, counted from 1.
        line: usize,
        /// The offset at which the line starts.
        byte: u64,
        /// What is wrong with the line.
        reason: String,
    },
    /// A later release wrote the journal.
    #[error("the journal {} has format {format}, which is newer than this release", path.display())]
    TooNew {
        /// Where the journal is.
        path: PathBuf,
        /// The journal's format version.
        format: u64,
    },
    /// A Step's request cannot be rebuilt to the bytes that were sent.
    #[error("request {0} does not match the digest that was recorded when it was sent")]
    Mismatch(u64),
    /// A fork was asked for more turns than there are.
    #[error("there is no turn {turn}: the session has {turns}")]
    NoSuchTurn {
        /// The number that was asked for.
        turn: usize,
        /// How many there are.
        turns: usize,
    },
    /// A fork was not copied completely.
    #[error("the journal is a fork that lacks some of its turns; fork the original again")]
    PartialFork,
    /// A fork was given a journal that holds a session already.
    #[error("the journal for the fork is not empty")]
    NotEmpty,
    /// The transcript has no message with this id.
    #[error("there is no message `{0}`")]
    NoSuchMessage(String),
    /// The message with this id cannot be replaced.
    #[error("the message `{0}` cannot be replaced, since it is not the prompt of a turn")]
    NotAPrompt(String),
    /// There is no Step of that number.
    #[error("there is no step {step}: the session has {steps}")]
    NoSuchStep {
        /// The number that was asked for.
        step: u64,
        /// How many there are.
        steps: usize,
    },
}

impl JournalError {
    /// Wraps an error of your own store, as in `.map_err(JournalError::store)`.
    pub fn store(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Store(error.into())
    }
}
