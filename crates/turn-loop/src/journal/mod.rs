//! The record of a session: to resume it, to see what the model saw, and to replay it.

#[cfg(feature = "testing")]
mod check;
mod compare;
mod file;
mod images;
mod lines;
mod memory;
mod patch;
mod recording;
mod resume;
mod writer;

use std::{error::Error, io, path::PathBuf, time::Duration};

use turn_core::async_trait;

#[cfg(feature = "testing")]
pub use self::check::{Breach, check};
pub use self::{
    compare::Difference, file::FileJournal, lines::FORMAT, memory::MemoryJournal,
    recording::Recording,
};
pub(crate) use self::{
    compare::text_diff,
    patch::{Differ, Frame, Rebuilder},
    resume::{LastRequests, resume},
    writer::Writer,
};
pub use crate::{
    record::{Choice, Fork, HookPoint, Learnt, Question, Record, Ruled, StepRecord, Suspect},
    state::{ApprovalSummary, CacheMiss, CallSummary, StepSummary, TurnSummary},
    terms::{ModelTerms, Terms},
};

/// Where a session's [`Record`]s are kept. They serialise with `serde`, and
/// [`Record::from_json`] reads any of them back.
///
/// One method runs at a time, and always to its end: cancelling a turn drops none of these futures.
/// Wrap your own errors with [`JournalError::store`].
#[async_trait]
pub trait Journal: Send + 'static {
    /// All that has been appended so far. It is called once, before any append.
    async fn load(&mut self) -> Result<Vec<Record>, JournalError>;

    /// The same, for a store that can give them one by one. A session calls this in the place of
    /// `load`, and then never holds more of a long journal than it needs to go on.
    async fn load_lazily(&mut self) -> Result<Box<dyn Records>, JournalError> {
        Ok(Box::new(self.load().await?))
    }

    /// Adds one record, wholly or not at all. No request is sent and no call runs until the records
    /// before it were added, so a record should outlast this process once this returns.
    ///
    /// After an error the same record comes again, ahead of any other. If a store can fail after it
    /// has taken a record, key each by its place, so that it is not there twice. After
    /// [`TakenOver`](JournalError::TakenOver), nothing more comes.
    async fn append(&mut self, record: &Record) -> Result<(), JournalError>;

    /// Adds the first of `records` and as many of the next as the store can take at once, and gives
    /// how many that is. A session calls this in the place of `append`, and never with none.
    async fn append_some(&mut self, records: &[Record]) -> Result<usize, JournalError> {
        let Some(first) = records.first() else { return Ok(0) };
        self.append(first).await.map(|()| 1)
    }

    /// How long a record may wait for others to be added with, if each write is a round trip. The
    /// wait ends once a request or a call needs it stored.
    fn linger(&self) -> Duration {
        Duration::ZERO
    }

    /// Makes all records so far outlast the machine. It is called when a turn ends or pauses, and
    /// before a call of a continued turn that waited.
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

    async fn sync(&mut self) -> Result<(), JournalError> {
        J::sync(self).await
    }
}

/// The records that a [`Journal`] held when it was opened.
pub trait Records: Send {
    /// Goes through them from the first, and may block. It is called up to three times.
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
    /// Another writer has opened the session since. This one sends and runs nothing more, so build
    /// a new session to go on.
    #[error("another writer has taken over the session")]
    TakenOver,
    /// The file system failed.
    #[error("the journal {} cannot be used", path.display())]
    Io {
        /// Where the journal is.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// Another session is writing to it.
    #[error("the journal {} is in use by another session", .0.display())]
    InUse(PathBuf),
    /// A line is not what was written. The file is left as it is.
    #[error("the journal {} is damaged at line {line} (byte {byte}): {reason}", path.display())]
    Damaged {
        /// Where the journal is.
        path: PathBuf,
        /// The line, from 1.
        line: usize,
        /// Where the line starts, from 0.
        byte: u64,
        /// What is wrong with it.
        reason: String,
    },
    /// A later release wrote it.
    #[error("the journal {} has format {format}, which is newer than this release", path.display())]
    TooNew {
        /// Where the journal is.
        path: PathBuf,
        /// Its format version.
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
    /// A fork was not written to its end.
    #[error("the journal is a fork that lacks some of its turns; fork the original again")]
    PartialFork,
    /// A fork was given a journal that holds a session already.
    #[error("the journal for the fork is not empty")]
    NotEmpty,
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
    /// The error of a store of your own, as in `.map_err(JournalError::store)`.
    pub fn store(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Store(error.into())
    }
}
