//! Folds a journal, in no more memory than the session needs in order to carry on.

use std::{collections::HashSet, sync::Arc};

use turn_core::{Bytes, Content, Item, Request, ToolResult};

use super::{JournalError, Rebuilder, Records};
use crate::{
    journal,
    record::Record,
    state::{Phase, State},
    whole_texts::WholeTexts,
};

/// The requests that a session carries on from. A new session's are empty.
#[derive(Default)]
pub(crate) struct LastRequests {
    /// The last request, without its images.
    pub(crate) sent: Bytes,
    /// The last request that was answered, or a later one that starts with the same bytes.
    pub(crate) answered: Bytes,
    /// The last request with its images, if it is still waiting for a reply.
    pub(crate) unanswered: Option<Request>,
}

/// Returns the state after these records, and checks each request whose images are loaded.
///
/// Most of an old session's images have left its history. So a first pass loads no image and finds out
/// which ones are still in use, and a second pass loads only those.
pub(crate) fn resume(
    records: &dyn Records,
    whole_texts: &WholeTexts,
) -> Result<(State, LastRequests), JournalError> {
    let mut wanted_images = HashSet::new();
    loop {
        let mut fold = Fold::default();
        let mut placeholders = Vec::new();
        for record in records.read() {
            let journal::Record(mut record) = record?;
            if let Record::WholeText { text } = &record {
                whole_texts.add(fold.state.record_count, text);
            }
            for image in images_in(&mut record) {
                let placeholder = Arc::<str>::from("");
                if !wanted_images.contains(&placeholders.len()) {
                    *image = placeholder.clone();
                }
                placeholders.push(placeholder);
            }
            fold.apply(&record)?;
        }
        let resumed = fold.finish()?;
        let mut in_use =
            (0..placeholders.len()).filter(|&n| Arc::strong_count(&placeholders[n]) > 1).peekable();
        if in_use.peek().is_none() {
            return Ok(resumed);
        }
        wanted_images.extend(in_use);
    }
}

/// Returns the state of a session that runs as a tool, whose records are in memory already.
pub(crate) fn resume_nested(records: &[Record]) -> Result<(State, LastRequests), JournalError> {
    let mut fold = Fold::default();
    for record in records {
        fold.apply(record)?;
    }
    fold.finish()
}

#[derive(Default)]
struct Fold {
    state: State,
    requests: Rebuilder,
    /// The size of the last request that was answered, without its tail.
    answered_size: usize,
    /// A copy of that request, made only if a later one has rewritten it.
    answered: Option<Bytes>,
}

impl Fold {
    fn apply(&mut self, record: &Record) -> Result<(), JournalError> {
        match record {
            Record::Reply { .. } if self.state.turn.phase == Phase::AwaitingReply => {
                let size = self.requests.without_images().len();
                self.answered_size = size.saturating_sub(self.state.last_step.tail_bytes());
                self.answered = None;
            }
            Record::Step(step)
                if self.answered.is_none() && step.shared_bytes() < self.answered_size =>
            {
                self.answered = Some(Bytes::copy_from_slice(self.requests.without_images()));
            }
            _ => {}
        }
        self.state.apply(record);
        self.requests.follow(record, &self.state)
    }

    fn finish(self) -> Result<(State, LastRequests), JournalError> {
        let Self { state, requests, answered, .. } = self;
        if state.turn.number < state.forked_turns {
            return Err(JournalError::PartialFork);
        }
        let is_unanswered =
            matches!(state.turn.phase, Phase::AwaitingReply | Phase::AwaitingSummary(_));
        let (sent, unanswered) = requests.into_last(is_unanswered);
        let answered = answered.unwrap_or_else(|| sent.clone());
        Ok((state, LastRequests { sent, answered, unanswered }))
    }
}

/// Returns the images that are worth loading lazily. Those of any other record are always loaded.
fn images_in(record: &mut Record) -> Vec<&mut Arc<str>> {
    fn in_result(result: &mut ToolResult) -> impl Iterator<Item = &mut Arc<str>> {
        result.output.content.iter_mut().filter_map(|content| match content {
            Content::Image { data, .. } => Some(data),
            _ => None,
        })
    }
    fn in_item(item: &mut Item) -> Vec<&mut Arc<str>> {
        match item {
            Item::Results(results) => results.iter_mut().flat_map(in_result).collect(),
            Item::Attachments(files) => files.iter_mut().map(|file| &mut file.data).collect(),
            _ => Vec::new(),
        }
    }
    match record {
        Record::Result { result, .. } => in_result(result).collect(),
        Record::Input { attachments, .. } => {
            attachments.iter_mut().map(|file| &mut file.data).collect()
        }
        Record::Session { history: items, .. } | Record::Compacted { items, .. } => {
            items.iter_mut().flat_map(in_item).collect()
        }
        _ => Vec::new(),
    }
}
