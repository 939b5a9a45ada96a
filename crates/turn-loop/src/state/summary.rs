//! Asks the model for the summary that a [compaction](super::compaction) needs.
//!
//! The first request repeats the history, so that the provider serves it from its cache. If that
//! fails, the history is written out as a transcript, which is shortened until it is accepted.

use std::borrow::Cow;

use step_capture::escape_world_tags;
use turn_core::{Content, Item, ModelError, ModelErrorKind, Part};

use super::{History, State, tokens::SMALLEST_WINDOW};
use crate::record::{ModelLimits, SummaryRequest};

/// How often a request that is too large is followed by a smaller one.
const MAX_SMALLER_REQUESTS: usize = 6;
/// How often a request is repeated if the summary is empty.
const MAX_REPEATS: usize = 3;

/// Most providers keep a request in their cache for at most this many milliseconds.
const CACHE_LIFETIME_MS: u64 = 60 * 60 * 1000;

/// A transcript of this many bytes leaves any model room for its reply.
const SHORT_TRANSCRIPT: usize = 2_000;
/// No text is cut to fewer bytes than this.
const SHORTEST_TEXT: usize = 200;

const CUT_MARK: &str = " […] ";
const UNREAD_RESULT: &str = "[You will be shown this result after your summary.]";

impl State {
    /// Returns the first request of a compaction. `overflow` is the error that made it necessary.
    pub(super) fn first_summary_request(
        &self,
        limits: &ModelLimits,
        overflow: Option<&ModelError>,
    ) -> SummaryRequest {
        // A server that cut the prompt or the reply has shown by its count how much it takes.
        let counted =
            overflow.map(|error| error.usage.tokens() as usize).filter(|count| *count > 0);
        let window = counted.map_or(usize::MAX, |count| count.max(SMALLEST_WINDOW));
        let window = window.min(limits.input_limit);
        // A request that carries a schema for the answer would get no plain text.
        let can_use_cache = self.is_cached() && counted.is_none() && !self.enforces_schema();
        SummaryRequest {
            attempt: 0,
            window,
            follows_overflow: overflow.is_some(),
            words: (window / 40).clamp(50, 1_500),
            transcript_bytes: (!can_use_cache).then_some(transcript_bytes_for(window)),
        }
    }

    /// Returns the request to try after `failed` has brought `error`, if another could succeed.
    pub(super) fn summary_request_after(
        &self,
        failed: &SummaryRequest,
        error: &ModelError,
    ) -> Option<SummaryRequest> {
        use ModelErrorKind::*;
        let mut request = SummaryRequest { attempt: failed.attempt + 1, ..*failed };
        let Some(bytes) = failed.transcript_bytes else {
            let would_fail_again = crate::error::is_external(error) || error.kind == Malformed;
            request.transcript_bytes = Some(transcript_bytes_for(failed.window));
            return (error.may_be_about_content || !would_fail_again).then_some(request);
        };
        // The real window may be far smaller than the configured one, so halve what was really sent.
        let half = bytes.min(self.transcript_prompt(bytes, failed.words).len()) / 2;
        let may_shrink = failed.attempt < MAX_SMALLER_REQUESTS;
        match error.kind {
            Unfinished if failed.attempt < MAX_REPEATS => {}
            ContextOverflow | TooLarge if may_shrink => request.transcript_bytes = Some(half),
            Truncated | CallTruncated if may_shrink => {
                request.transcript_bytes = Some(half.max(SHORT_TRANSCRIPT));
                request.words = failed.words.div_ceil(3);
            }
            _ => return None,
        }
        Some(request)
    }

    /// Returns the conversation that `request` sends. It leaves out the unread results, which the
    /// compaction keeps, and this turn's unanswered input, which may still be handed back.
    pub(crate) fn history_to_summarize(&self, request: &SummaryRequest) -> History {
        if let Some(bytes) = request.transcript_bytes {
            return History::imported(&[Item::User(self.transcript_prompt(bytes, request.words))]);
        }
        let mut rest = Vec::new();
        if let Some((_, results)) = self.history.unread_results() {
            let mut results = results.to_vec();
            for result in &mut results {
                result.output.content = vec![Content::text(UNREAD_RESULT)];
            }
            rest.push(Item::Results(results));
        }
        let left_by_a_kill = self
            .settled_items()
            .iter()
            .skip(self.history.items().len() - self.history.unanswered().len());
        rest.extend(left_by_a_kill.filter(|item| matches!(item, Item::User(_))).cloned());
        rest.push(Item::User(format!(
            "Pause the task and call no tool. All of the above will be replaced by your summary of \
             it, though the world blocks will be stated again. {}",
            instructions(request.words)
        )));
        self.history.up_to_last_reply_and(rest)
    }

    /// Whether the provider probably still has the history in its cache.
    fn is_cached(&self) -> bool {
        self.history.cached.as_ref().is_some_and(|cached| {
            cached.model == self.model
                && self.turn.now.saturating_sub(cached.at) <= CACHE_LIFETIME_MS
        })
    }

    /// The history up to the first input of this turn that has no reply.
    fn settled_items(&self) -> &[Item] {
        &self.history.items()[..self.start_of_last_messages(self.own_unanswered_in_history())]
    }

    fn transcript_prompt(&self, bytes: usize, words: usize) -> String {
        // An earlier summary stands for everything before it, so it gets up to half of the room.
        let earlier = self.history.summary().map_or("", |(_, summary)| summary);
        let earlier = cut_middle(earlier, bytes / 2, CUT_MARK);
        let bytes = bytes.saturating_sub(earlier.len());

        let unread = self.history.unread_results().map(|(index, _)| index);
        let items = self.settled_items().iter().enumerate();
        let items = items.filter(|(index, _)| Some(*index) != unread);
        // A transcript has no marker, so a forged world block would look genuine in it. Escaping the
        // tag is safe here, because the model edits no file from a transcript.
        let entries = items.flat_map(|(_, item)| transcript_entries(item));
        let entries: Vec<_> = entries.map(|entry| escape_world_tags(&entry)).collect();
        let longest = fair_share(&entries, bytes);
        let entries: Vec<_> = entries.iter().map(|it| cut_middle(it, longest, CUT_MARK)).collect();
        format!(
            "This is a record of your work so far.\n{earlier}\n{}\n\nThe record ends here, and will \
             be replaced by your summary of it. {}",
            cut_middle(&entries.join("\n\n"), bytes, CUT_MARK),
            instructions(words)
        )
    }
}

/// Two bytes for each token leaves room for dense text, and for the summary itself.
fn transcript_bytes_for(window: usize) -> usize {
    window.saturating_mul(2)
}

fn instructions(words: usize) -> String {
    format!(
        "Say what has been done and found, what was decided, and what remains. Keep exact names, \
         paths and numbers. Write only the summary, in at most {words} words."
    )
}

/// World blocks have no entry, because the world is stated afresh after the summary.
fn transcript_entries(item: &Item) -> Vec<String> {
    match item {
        Item::User(text) => vec![format!("The user said: {text}")],
        Item::Attachments(files) => {
            files.iter().map(|file| format!("The user attached {:?}.", file.name)).collect()
        }
        Item::Reply(reply) => {
            let entry = |part: &Part| match part {
                Part::Text { text, .. } => Some(format!("You said: {text}")),
                Part::Call { call, .. } => {
                    Some(format!("You called {} with {}", call.name, call.arguments))
                }
                _ => None,
            };
            reply.parts.iter().filter_map(entry).collect()
        }
        Item::Results(results) => {
            let entries = results.iter().map(|result| {
                let verb = if result.output.is_error { "failed with" } else { "gave" };
                // Quoting keeps a tool's text from passing for the user's.
                format!("The call {verb}: {:?}", result.output.to_text())
            });
            entries.collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the length to cut the longest `texts` to, so that all of them together fit in `bytes`.
pub(super) fn fair_share(texts: &[String], bytes: usize) -> usize {
    let mut lengths: Vec<_> = texts.iter().map(String::len).collect();
    lengths.sort_unstable();
    let mut bytes_left = bytes.saturating_sub(2 * texts.len());
    for (index, &length) in lengths.iter().enumerate() {
        let share = bytes_left / (lengths.len() - index);
        if length > share {
            return share.max(SHORTEST_TEXT);
        }
        bytes_left -= length;
    }
    usize::MAX
}

/// Shortens `text` to at most `limit` bytes, by replacing its middle with `mark`.
pub(super) fn cut_middle<'a>(text: &'a str, limit: usize, mark: &str) -> Cow<'a, str> {
    if text.len() <= limit {
        return text.into();
    }
    let half = limit.saturating_sub(mark.len()) / 2;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}{mark}{}", &text[..start], &text[end..]).into()
}
