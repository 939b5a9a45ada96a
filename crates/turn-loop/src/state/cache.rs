//! Whether each request repeats the last that was answered, so that the provider's cache serves it.
//!
//! The bytes say whether it does, and the records between the two say why not.

use std::fmt;

use serde::Serialize;
use turn_core::Usage;

use crate::{record::StepRecord, setup};

/// How long a provider keeps a cache at least, and how long most do at most, in milliseconds.
const SHORTEST_LIFE: u64 = 5 * 60 * 1000;
const USUAL_LIFE: u64 = 60 * 60 * 1000;

/// The tail of each of our own wires, unless a Step says otherwise.
const USUAL_TAIL: usize = "]}".len();

/// Why a Step paid again for what an earlier one had sent. Of several causes, it is the first here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CacheMiss {
    /// Another model was asked.
    Model,
    /// A summary took the place of the history.
    Compaction,
    /// The provider refused a request, and a part of it was set aside.
    Repair,
    /// The system prompt changed.
    SystemPrompt,
    /// The model's settings changed.
    Settings,
    /// The tools changed, and that was not appended.
    Tools,
    /// The history was written out as text, to ask for its summary.
    Summary,
    /// Nothing else explains the new bytes, so an upgrade or the server changed their form.
    Encoding,
    /// The bytes were the same, but came more than five minutes later.
    Expired,
    /// The bytes were the same and came soon, but the provider did not find them.
    Provider,
}

impl fmt::Display for CacheMiss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Model => "rewritten for another model",
            Self::Compaction => "rewritten by a compaction",
            Self::Repair => "rewritten by a repair",
            Self::SystemPrompt => "rewritten, as the system prompt changed",
            Self::Settings => "rewritten, as the model's settings changed",
            Self::Tools => "rewritten, as the tools changed and that was not appended",
            Self::Summary => {
                "rewritten as plain text, since the history as it was could give no summary"
            }
            Self::Encoding => "rewritten in another form, as after an upgrade",
            Self::Expired => "missed, as it had expired since the last request",
            Self::Provider => "missed by the provider, though the request repeats the last",
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Cache {
    tail_bytes: Option<usize>,
    /// The last request of a Step that was no summary, and the last such that got a reply.
    sent: Sent,
    answered: Option<(Sent, Usage)>,
    /// How many requests have followed that one, and the fewest bytes that one shared with its last.
    since: (usize, usize),
    cause: Option<CacheMiss>,
    /// Whether `sent` got its reply.
    pub(crate) is_answered: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Sent {
    /// Without the tail and the images.
    bytes: usize,
    at: u64,
    model: String,
}

impl Cache {
    pub(crate) fn tail_bytes(&self) -> usize {
        self.tail_bytes.unwrap_or(USUAL_TAIL)
    }

    /// Whether a request that repeats the history `now` is likely to find it in the cache of `model`.
    pub(crate) fn is_warm(&self, model: &str, now: u64) -> bool {
        let is_fresh =
            |sent: &Sent| sent.model == model && now.saturating_sub(sent.at) <= USUAL_LIFE;
        self.cause != Some(CacheMiss::Compaction)
            && self.answered.as_ref().is_some_and(|it| is_fresh(&it.0))
    }

    /// Whether any request since the last that was answered has failed to repeat it.
    pub(crate) fn is_rewritten(&self) -> bool {
        let (requests, least_shared) = self.since;
        requests > 0 && self.answered.as_ref().is_some_and(|(sent, _)| least_shared < sent.bytes)
    }

    pub(super) fn note(&mut self, cause: CacheMiss) {
        self.cause = self.cause.into_iter().chain([cause]).min();
    }

    pub(super) fn undo_compaction(&mut self) {
        self.cause.take_if(|cause| *cause == CacheMiss::Compaction);
    }

    /// Gives why the Step's request is a rewrite, if it is one.
    pub(super) fn send(
        &mut self,
        step: &StepRecord,
        model: &str,
        repairs_the_past: bool,
    ) -> Option<CacheMiss> {
        let changes_tools = !step.tools.is_empty() || !step.removed_tools.is_empty();
        let causes = [
            (step.setup.contains_key(setup::SYSTEM), CacheMiss::SystemPrompt),
            (step.setup.contains_key(setup::SETTINGS), CacheMiss::Settings),
            (changes_tools && !step.appends_tools, CacheMiss::Tools),
        ];
        causes.into_iter().filter(|it| it.0).for_each(|(_, cause)| self.note(cause));
        self.tail_bytes = step.tail_bytes.or(self.tail_bytes);
        let (shared, size) = step.shared_and_size();
        let (earlier, least_shared) = self.since;
        self.since = (earlier + 1, if earlier == 0 { shared } else { shared.min(least_shared) });
        if !step.is_summary {
            let bytes = size.saturating_sub(self.tail_bytes());
            (self.sent, self.is_answered) =
                (Sent { bytes, at: step.at, model: model.to_owned() }, false);
        }
        let (answered, _) = self.answered.as_ref().filter(|_| self.is_rewritten())?;
        // After a request that got no reply, this one may have put the old bytes back.
        let of_this_step = [
            (answered.model != model, CacheMiss::Model),
            (repairs_the_past, CacheMiss::Repair),
            (step.is_summary && step.head_bytes.is_none(), CacheMiss::Summary),
            (earlier == 0, CacheMiss::Encoding),
        ];
        of_this_step.into_iter().filter(|it| it.0).map(|it| it.1).chain(self.cause).min()
    }

    /// Gives why a request that was sent `at` that time missed, now that the provider has counted it.
    pub(super) fn missed(
        &self,
        rewrite: Option<CacheMiss>,
        at: u64,
        usage: Usage,
    ) -> Option<CacheMiss> {
        let (sent, before) = self.answered.as_ref()?;
        let has_hit = usage.cached_tokens > before.input_tokens / 2;
        // Many servers have no cache, or do not tell of it.
        let is_told =
            usage.input_tokens > 0 && (before.cached_tokens > 0 || before.cache_write_tokens > 0);
        match rewrite {
            // Such bytes may be no part of the prompt, as a temperature is not.
            Some(CacheMiss::Settings | CacheMiss::Encoding) if has_hit => None,
            None if has_hit || !is_told => None,
            None if at.saturating_sub(sent.at) > SHORTEST_LIFE => Some(CacheMiss::Expired),
            _ => rewrite.or(Some(CacheMiss::Provider)),
        }
    }

    pub(super) fn answer(&mut self, usage: Usage) {
        self.answered = Some((std::mem::take(&mut self.sent), usage));
        (self.since, self.cause, self.is_answered) = ((0, 0), None, true);
    }
}
