//! Works out why a request missed the provider's cache.
//!
//! The bytes show whether a request repeats the last one that was answered, and the records between
//! the two show why it does not.

use std::fmt;

use serde::Serialize;
use turn_core::Usage;

use crate::{
    record::{Record, ReplyEnding, StepRecord},
    settings::{MODEL_SETTINGS_KEY, SYSTEM_PROMPT_KEY},
    state::{Phase, State},
};

/// Every provider keeps a request in its cache for at least this many milliseconds.
const SHORTEST_LIFETIME_MS: u64 = 5 * 60 * 1000;

/// Why a Step paid again for what an earlier one had sent. If several causes apply, the first is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CacheMiss {
    /// Another model was asked.
    Model,
    /// A message was edited or regenerated.
    Edit,
    /// A summary replaced the history.
    Compaction,
    /// The provider refused a request, and a repair left out a part of it.
    Repair,
    /// The system prompt changed.
    SystemPrompt,
    /// The model's settings changed.
    Settings,
    /// The tools changed, and the change was not appended.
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
            Self::Edit => "rewritten from an edited message on",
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

/// Follows a session's requests, and compares each with the last one that was answered.
#[derive(Default)]
pub(super) struct CacheTracker {
    /// The last request that was not for a summary.
    sent: SentRequest,
    /// The last such request that was answered, and the provider's count of it.
    answered: Option<(SentRequest, Usage)>,
    /// The shortest prefix that any request since then has shared with its predecessor.
    least_shared: Option<usize>,
    /// The first cause of a rewrite that has come up since then.
    cause: Option<CacheMiss>,
    /// When the last Step was sent.
    step_at: u64,
    /// Why the last Step missed the cache.
    miss: Option<CacheMiss>,
}

#[derive(Default)]
struct SentRequest {
    /// Its size without the tail and the images.
    bytes: usize,
    at: u64,
    model: String,
}

impl CacheTracker {
    /// Takes a record and the state before it, and returns why the last Step missed the cache.
    pub(super) fn follow(&mut self, record: &Record, state: &State) -> Option<CacheMiss> {
        match record {
            Record::Step(step) => {
                self.step_at = step.at;
                self.miss = self.send(step, state);
            }
            Record::Reply { reply, ending, .. } => {
                if *ending != ReplyEnding::Interrupted {
                    self.miss = self.confirm_miss(reply.usage);
                }
                if state.turn.phase == Phase::AwaitingReply {
                    self.answered = Some((std::mem::take(&mut self.sent), reply.usage));
                    self.least_shared = None;
                    self.cause = None;
                }
            }
            Record::Turn { rewind: Some(_), .. } => self.add_cause(CacheMiss::Edit),
            Record::HandedBack { .. } if state.has_provisional_rewind() => self.cause = None,
            Record::Compacted { .. } => self.add_cause(CacheMiss::Compaction),
            Record::HandedBack { was_refused: true } if state.has_provisional_compaction() => {
                self.cause.take_if(|cause| *cause == CacheMiss::Compaction);
            }
            _ => {}
        }
        self.miss
    }

    fn add_cause(&mut self, cause: CacheMiss) {
        self.cause = Some(self.cause.map_or(cause, |earlier| earlier.min(cause)));
    }

    /// Returns why the Step's request rewrites the last one that was answered, if it does.
    fn send(&mut self, step: &StepRecord, state: &State) -> Option<CacheMiss> {
        if step.setup.contains_key(SYSTEM_PROMPT_KEY) {
            self.add_cause(CacheMiss::SystemPrompt);
        }
        if step.setup.contains_key(MODEL_SETTINGS_KEY) {
            self.add_cause(CacheMiss::Settings);
        }
        if step.world.changes_the_tools() && !step.appends_tools {
            self.add_cause(CacheMiss::Tools);
        }
        if step.summary.is_none() {
            let tail_bytes = step.tail_bytes.unwrap_or(state.last_step.tail_bytes());
            let bytes = step.request_bytes().saturating_sub(tail_bytes);
            self.sent = SentRequest { bytes, at: step.at, model: state.model.clone() };
        }
        let follows_the_reply = self.least_shared.is_none();
        let shared = self.least_shared.unwrap_or(usize::MAX).min(step.shared_bytes());
        self.least_shared = Some(shared);

        let (answered, _) =
            self.answered.as_ref().filter(|(answered, _)| shared < answered.bytes)?;
        let last_reply = state.history.last_reply_index();
        let omits_the_past =
            state.history.omitted().iter().any(|part| Some(part.index()) < last_reply);
        let causes = [
            (answered.model != state.model, CacheMiss::Model),
            (omits_the_past, CacheMiss::Repair),
            (step.summary.is_some() && step.head_bytes.is_none(), CacheMiss::Summary),
            // After a request that had no reply, this one may have put the old bytes back.
            (follows_the_reply, CacheMiss::Encoding),
        ];
        let causes = causes.into_iter().filter_map(|(applies, cause)| applies.then_some(cause));
        causes.chain(self.cause).min()
    }

    /// Returns why the last Step missed the cache, now that the provider has counted its tokens.
    fn confirm_miss(&self, usage: Usage) -> Option<CacheMiss> {
        let (answered, earlier_usage) = self.answered.as_ref()?;
        let is_hit = usage.cached_tokens > earlier_usage.input_tokens / 2;
        // Many servers have no cache, or do not report it.
        let reports_its_cache = usage.input_tokens > 0
            && (earlier_usage.cached_tokens > 0 || earlier_usage.cache_write_tokens > 0);
        let is_late = self.step_at.saturating_sub(answered.at) > SHORTEST_LIFETIME_MS;
        match self.miss {
            // Such bytes may not be part of the prompt. A temperature, for example, is not.
            Some(CacheMiss::Settings | CacheMiss::Encoding) if is_hit => None,
            Some(rewrite) => Some(rewrite),
            None if is_hit || !reports_its_cache => None,
            None if is_late => Some(CacheMiss::Expired),
            None => Some(CacheMiss::Provider),
        }
    }
}
