//! Folds a journal in no more memory than the session will need to go on.

use std::{collections::HashSet, sync::Arc};

use turn_core::{Bytes, Content, Item, ToolResult};

use super::{JournalError, Rebuilder, Record, Records};
use crate::state::State;

/// The requests that a session goes on from, without their images. A new session's are empty.
#[derive(Default)]
pub(crate) struct LastRequests {
    pub(crate) sent: Bytes,
    /// The last that got a reply, or a later one that starts as it did.
    pub(crate) answered: Bytes,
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
        let (sent, before) = (Bytes::from(requests.into_rest()), wanted.len());
        wanted.extend((0..stand_ins.len()).filter(|&it| Arc::strong_count(&stand_ins[it]) > 1));
        if wanted.len() == before {
            let answered = answered.map_or_else(|| sent.clone(), Bytes::from);
            return Ok((state, LastRequests { sent, answered }));
        }
    }
}

fn images_in(record: &mut Record) -> impl Iterator<Item = &mut Arc<str>> {
    fn results(item: &mut Item) -> &mut [ToolResult] {
        if let Item::Results(results) = item { results } else { &mut [] }
    }
    let (result, items) = match record {
        Record::Result { result, .. } => (Some(result), None),
        Record::Session { history: items, .. } | Record::Compacted { items, .. } => {
            (None, Some(items))
        }
        _ => (None, None),
    };
    let all = result.into_iter().chain(items.into_iter().flatten().flat_map(results));
    all.flat_map(|result| &mut result.output.content)
        .filter_map(|it| if let Content::Image { data, .. } = it { Some(data) } else { None })
}
