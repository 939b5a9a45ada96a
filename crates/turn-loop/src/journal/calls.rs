//! Gives every call exactly one result, however the session was cut off.

use turn_core::{Item, Reply, ToolOutput, ToolResult};

use super::Record;

const UNKNOWN: &str = "The session was interrupted during this call. Its outcome is unknown: it may \
                       have run. Check before you repeat it.";
const NOT_RUN: &str = "The call was not run: the session was interrupted before it started.";

/// The calls of one reply, each with the result that it gets if no other comes.
#[derive(Default)]
pub(crate) struct OpenCalls(Vec<ToolResult>);

impl OpenCalls {
    pub(crate) fn of(reply: &Reply) -> Self {
        Self::saying(reply, NOT_RUN)
    }

    /// Takes in a record about a call, and says whether it was one.
    pub(crate) fn note(&mut self, record: &Record) -> bool {
        match record {
            Record::Call { id, .. } => self.set(id, ToolOutput::error(UNKNOWN)),
            Record::Result { result, .. } => self.set(&result.call_id, result.output.clone()),
            _ => return false,
        }
        true
    }

    pub(crate) fn close(self) -> Option<Item> {
        (!self.0.is_empty()).then_some(Item::Results(self.0))
    }

    fn saying(reply: &Reply, text: &str) -> Self {
        let result =
            |id: &String| ToolResult { call_id: id.clone(), output: ToolOutput::error(text) };
        Self(reply.calls().map(|call| result(&call.id)).collect())
    }

    fn set(&mut self, id: &str, output: ToolOutput) {
        if let Some(result) = self.0.iter_mut().find(|result| result.call_id == id) {
            result.output = output;
        }
    }
}

/// The ids of the last reply's calls that no record mentions.
pub(super) fn not_started(records: &[Record]) -> Vec<String> {
    let mut ids = Vec::new();
    for record in records {
        match record {
            Record::Reply { reply, .. } => ids = reply.calls().map(|it| it.id.clone()).collect(),
            Record::Call { id, .. } => ids.retain(|it| it != id),
            Record::Result { result, .. } => ids.retain(|it| *it != result.call_id),
            Record::Input { .. } => {}
            _ => ids.clear(),
        }
    }
    ids
}

/// Mends a history from elsewhere, which a provider would otherwise reject.
pub(crate) fn answer_every_call(history: impl IntoIterator<Item = Item>) -> Vec<Item> {
    let (mut mended, mut open) = (Vec::new(), OpenCalls::default());
    for item in history {
        if let Item::Results(results) = item {
            results.into_iter().for_each(|result| open.set(&result.call_id, result.output));
            continue;
        }
        mended.extend(std::mem::take(&mut open).close());
        if let Item::Reply(reply) = &item {
            open = OpenCalls::saying(reply, UNKNOWN);
        }
        mended.push(item);
    }
    mended.extend(open.close());
    mended
}
