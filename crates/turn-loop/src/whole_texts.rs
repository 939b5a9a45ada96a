//! Finds the whole text of a result that was too long to show.
//!
//! Each text is a record of its own, and is known by that record's index in the journal. The session's
//! state holds only those indexes.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    journal::{self, JournalError, RecordReader},
    record::Record,
};

/// How much text is kept in memory if it cannot be read from a journal.
const MAX_BYTES_IN_MEMORY: usize = 64 << 20;

pub(crate) enum WholeTexts {
    InJournal(Arc<dyn RecordReader>),
    /// The newest texts, by the indexes of their records.
    InMemory(Mutex<BTreeMap<u64, Arc<String>>>),
}

impl WholeTexts {
    pub(crate) fn new(reader: Option<Arc<dyn RecordReader>>) -> Self {
        reader.map_or_else(|| Self::InMemory(Mutex::default()), Self::InJournal)
    }

    /// Takes note of the text of the record at `index`.
    pub(crate) fn add(&self, index: u64, text: &Arc<String>) {
        let Self::InMemory(texts) = self else { return };
        let mut texts = texts.lock();
        texts.insert(index, text.clone());
        let mut bytes: usize = texts.values().map(|text| text.len()).sum();
        while bytes > MAX_BYTES_IN_MEMORY
            && let Some((_, oldest)) = texts.pop_first()
        {
            bytes -= oldest.len();
        }
    }

    /// Returns the text of the record at `index`, or `None` if it is no longer kept.
    pub(crate) async fn read(&self, index: u64) -> Result<Option<Arc<String>>, JournalError> {
        match self {
            Self::InMemory(texts) => Ok(texts.lock().get(&index).cloned()),
            Self::InJournal(reader) => match reader.read(index).await? {
                Some(journal::Record(Record::WholeText { text })) => Ok(Some(text)),
                _ => Ok(None),
            },
        }
    }
}
