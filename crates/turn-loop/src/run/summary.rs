//! Gets the model's summary of the history. The request repeats the last one, so that it reads the
//! cache. Only if that fails is the history written out anew, and cut down until it is taken.

use std::borrow::Cow;

use turn_core::{Capabilities, Item, ModelErrorKind, Reply};

use super::{Run, judge, summary_prompt};
use crate::{
    TurnError, mask,
    record::{Record, Suspect, now},
    state::{History, Remedy, State, estimate},
};

/// How often the request is made smaller, or the summary asked for shorter, before we give up.
const MOST_TRIES: usize = 6;

const SHORT_RECORD: usize = 2_000;

impl Run<'_> {
    /// Its request may take `window` tokens. If the history `was_cut`, it cannot go as it is.
    pub(super) async fn summary(
        &mut self,
        window: usize,
        was_cut: bool,
    ) -> Result<String, TurnError> {
        let words = (window / 40).clamp(50, 1_500);
        let is_cached = {
            let state = self.state.get();
            // A request with a schema for the answer would give no words.
            !was_cut
                && self.native_schema().is_none()
                && state.cache.is_warm(self.turn.model(), now())
                && state.on_trial.set_aside.is_empty()
        };
        if is_cached && let Some(summary) = self.summary_from_the_cache(window, words).await? {
            return Ok(summary);
        }
        self.summary_of_a_record(window, words).await
    }

    async fn summary_from_the_cache(
        &mut self,
        window: usize,
        words: usize,
    ) -> Result<Option<String>, TurnError> {
        use ModelErrorKind::*;
        let mut room = Some(room_for_new_results(&self.state.get().history, window, words));
        while let Some(bytes) = room {
            let (history, taken) = summary_prompt::appended(&self.state.get(), bytes, words);
            let error = match self.ask_for_summary(history).await {
                Err(TurnError::Model { error, .. }) => error,
                outcome => return outcome.map(Some),
            };
            self.note_lapse(&error.message, error.usage, None);
            room = match error.kind {
                // A refusal costs nothing.
                ContextOverflow if error.usage.tokens() == 0 => {
                    Some(taken / 2).filter(|it| *it >= SHORT_RECORD)
                }
                _ if error.may_be_about_content => None,
                Unreachable | Unavailable | BrokenStream | Unauthorized | QuotaSpent
                | Malformed => {
                    return Err(TurnError::Compaction(error));
                }
                _ => None,
            };
        }
        Ok(None)
    }

    async fn summary_of_a_record(
        &mut self,
        window: usize,
        mut words: usize,
    ) -> Result<String, TurnError> {
        use ModelErrorKind::*;
        // Two bytes a token leaves room for dense text, and for the summary itself.
        let mut bytes = window.saturating_mul(2);
        let (mut tries, mut left_out, mut untried) = (1, Vec::new(), None);
        loop {
            let prompt = summary_prompt::of_a_record(
                &to_summarise(&self.state.get(), &left_out),
                bytes,
                words,
            );
            // The real window may be far smaller than the configured one.
            bytes = bytes.min(prompt.len());
            let error = match self.ask_for_summary(History::of(Item::User(prompt))).await {
                Ok(summary) if left_out.is_empty() => return Ok(summary),
                Ok(summary) => {
                    let parts = Suspect::describe(&left_out, &self.state.get().history.items);
                    self.warn(format!(
                        "the summary leaves out {parts}, which the provider refused"
                    ));
                    return Ok(summary);
                }
                Err(TurnError::Model { error, .. }) => error,
                Err(error) => return Err(error),
            };
            self.note_lapse(&error.message, error.usage, None);
            match error.kind {
                Unfinished if tries < MOST_TRIES / 2 => {}
                ContextOverflow | TooLarge if tries < MOST_TRIES => bytes /= 2,
                Truncated | CallTruncated if tries < MOST_TRIES => {
                    // A long record may have left the reply no room. A short one has not.
                    (bytes, words) = ((bytes / 2).max(SHORT_RECORD), words.div_ceil(3));
                }
                Rejected | Filtered if error.may_be_about_content => {
                    let remedies = || self.state.get().remedies(&error, self.turn.capabilities());
                    let next =
                        untried.get_or_insert_with(|| remedies().into_iter()).find_map(of_text);
                    left_out = next.ok_or(TurnError::Compaction(error))?;
                    continue;
                }
                _ => return Err(TurnError::Compaction(error)),
            }
            tries += 1;
        }
    }

    async fn ask_for_summary(&mut self, history: History) -> Result<String, TurnError> {
        self.within_budget()?;
        let (record, request) = self.recorder.summary_step(&self.state.get(), &history);
        self.commit(record);
        let attempt = || async {
            let mut on_delta = |delta| _ = self.count(delta);
            let reply =
                self.traced(self.model.send(&request, &mut on_delta), |it: &Reply| it).await?;
            judge::summary(&reply, &history, self.turn.capabilities()).map(|()| reply)
        };
        let reply = mask::reply(&self.with_retries(attempt).await?, self.steps.secrets());
        let summary = reply.to_text().trim().to_owned();
        self.commit(Record::Reply { reply, at: now() });
        Ok(summary)
    }
}

/// How many bytes fit between the last reply and its summary. If few do, the provider may still
/// take more than the configured window.
fn room_for_new_results(history: &History, window: usize, words: usize) -> usize {
    let new: usize = history.unanswered().map(|(_, item)| estimate(item)).sum();
    let taken = history.tokens.saturating_sub(new).saturating_add(2 * words);
    window.saturating_sub(taken).saturating_mul(Capabilities::BYTES_PER_TOKEN).max(SHORT_RECORD)
}

/// Input with no reply yet is left out, since it may still be handed back.
fn to_summarise<'a>(state: &'a State, left_out: &[Suspect]) -> Vec<Cow<'a, Item>> {
    let mut items: Vec<_> = state.history.items.iter().map(Cow::Borrowed).collect();
    for suspect in left_out {
        if let Some((place, item)) = suspect.taken_from(&items) {
            items[place] = Cow::Owned(item);
        }
    }
    state.places_on_trial().for_each(|place| _ = items.remove(place));
    items
}

/// The request holds no image and no reasoning, so leaving those out would change nothing.
fn of_text(remedy: Remedy) -> Option<Vec<Suspect>> {
    let Remedy::SetAside(mut parts) = remedy else { return None };
    parts.retain(|part| {
        !matches!(
            part,
            Suspect::Images(..)
                | Suspect::Attachments(_)
                | Suspect::Reasoning(_)
                | Suspect::ToolChanges
        )
    });
    Some(parts).filter(|parts| !parts.is_empty())
}
