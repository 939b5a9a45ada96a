//! Folds a journal in no more memory than the session will need to go on.

use std::{collections::HashSet, sync::Arc};

use turn_core::{Bytes, Content, Item, Request, ToolResult};

use super::{JournalError, Rebuilder, Record, Records};
use crate::state::State;

/// The requests that a session goes on from, without their images. A new session's are empty.
#[derive(Default)]
pub(crate) struct LastRequests {
    pub(crate) sent: Bytes,
    /// The last that got a reply, or a later one that starts as it did.
    pub(crate) answered: Bytes,
    /// The last with its images, if it is owed a reply.
    pub(crate) unanswered: Option<Request>,
}

/// The state after these records.
///
/// Most of an old session's images have left its history. So a first pass loads none and finds those
/// that stay, and a second loads these. Each request is checked on the way, if its images are there.
pub(crate) fn resume(records: &dyn Records) -> Result<(State, LastRequests), JournalError> {
    let mut wanted = HashSet::new();
    loop {
        let (mut state, mut requests) = (State::default(), Rebuilder::default());
        let (mut stand_ins, mut answered) = (Vec::new(), None);
        for record in records.read() {
            let mut record = record?;
            for image in images_in(&mut record) {
                let stand_in = Arc::<str>::from("");
                if !wanted.contains(&stand_ins.len()) {
                    *image = stand_in.clone();
                }
                stand_ins.push(stand_in);
            }
            state.apply(&record);
            // It is copied only if a request is about to rewrite it.
            answered = match state.cache.is_rewritten() {
                true => answered.or_else(|| Some(requests.rest().to_vec())),
                false => None,
            };
            requests.follow(&record, &state)?;
        }
        if state.turns < state.forked_turns {
            return Err(JournalError::PartialFork);
        }
        let ((sent, whole), before) = (requests.into_last(state.awaits_a_reply()), wanted.len());
        wanted.extend((0..stand_ins.len()).filter(|&it| Arc::strong_count(&stand_ins[it]) > 1));
        if wanted.len() == before {
            let answered = answered.map_or_else(|| sent.clone(), Bytes::from);
            return Ok((state, LastRequests { sent, answered, unanswered: whole }));
        }
    }
}

fn images_in(record: &mut Record) -> Vec<&mut Arc<str>> {
    fn of_result(result: &mut ToolResult) -> impl Iterator<Item = &mut Arc<str>> {
        let contents = result.output.content.iter_mut();
        contents
            .filter_map(|it| if let Content::Image { data, .. } = it { Some(data) } else { None })
    }
    fn of_item(item: &mut Item) -> Vec<&mut Arc<str>> {
        match item {
            Item::Results(results) => results.iter_mut().flat_map(of_result).collect(),
            Item::Attachments(files) => files.iter_mut().map(|it| &mut it.data).collect(),
            _ => Vec::new(),
        }
    }
    match record {
        Record::Result { result, .. } => of_result(result).collect(),
        Record::Input { attachments, .. } => {
            attachments.iter_mut().map(|it| &mut it.data).collect()
        }
        Record::Session { history: items, .. } | Record::Compacted { items, .. } => {
            items.iter_mut().flat_map(of_item).collect()
        }
        _ => Vec::new(),
    }
}
