//! Folds a journal in no more memory than the session will need to go on.

use std::{collections::HashSet, sync::Arc};

use turn_core::{Bytes, Content, Item, ToolResult};

use super::{JournalError, Rebuilder, Record, Records};
use crate::state::State;

/// The state after these records, and their last request without its images.
///
/// Most of an old session's images have left its history. So a first pass loads none and finds those
/// that stay, and a second loads these. Each request is checked on the way, if its images are there.
pub(crate) fn resume(records: &dyn Records) -> Result<(State, Bytes), JournalError> {
    let mut wanted = HashSet::new();
    loop {
        let (mut state, mut requests) = (State::default(), Rebuilder::default());
        let mut stand_ins = Vec::new();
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
            requests.follow(&record, &state)?;
        }
        let (last_request, before) = (requests.into_rest(), wanted.len());
        wanted.extend((0..stand_ins.len()).filter(|&it| Arc::strong_count(&stand_ins[it]) > 1));
        if wanted.len() == before {
            return Ok((state, last_request.into()));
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
