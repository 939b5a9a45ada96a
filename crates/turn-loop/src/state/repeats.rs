//! Notices a model that only repeats calls, and gets the same results again.
//!
//! A new call or a new result is progress, and resets the score. So a test may fail between any number
//! of edits, and polling goes on for as long as its result changes.

use std::{collections::HashSet, hash::Hash};

use turn_core::{Content, ToolOutput};

use super::{Call, CallStatus, State};
use crate::TurnError;

/// The model is warned at this score.
const WARNING_SCORE: usize = 10;
/// The turn ends at this score.
const FINAL_SCORE: usize = 50;

/// A call that takes this long is probably waiting for something.
const WAIT_MS: u64 = 1_000;

const WARNING: &str = "You keep repeating calls that give the same result. Do something else, or \
                       tell the user what stands in the way. To wait for something, use one call \
                       that waits until it is ready. If this goes on, the turn is ended.";

const TIME_UNITS: [&str; 16] = [
    "ns",
    "us",
    "µs",
    "ms",
    "millisecond",
    "milliseconds",
    "s",
    "sec",
    "secs",
    "second",
    "seconds",
    "m",
    "min",
    "minute",
    "minutes",
    "h",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Repeats {
    /// A digest of each call in this turn, together with its result.
    seen: HashSet<u32>,
    score: usize,
    previous: StepCalls,
}

/// What the calls of one Step were like.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct StepCalls {
    any_failed: bool,
    any_succeeded: bool,
    any_waited: bool,
}

impl State {
    /// Scores the calls of the last reply, which have all finished.
    pub(super) fn count_repeats(&mut self) {
        let Some((_, results)) = self.history.unread_results() else { return };
        let repeats = &mut self.turn.repeats;
        let (mut step, mut made_progress) = (StepCalls::default(), false);
        for (call, result) in self.turn.calls.iter().zip(results) {
            made_progress |= repeats.seen.insert(digest(call, &result.output));
            step.any_failed |= result.output.is_error;
            step.any_succeeded |= !result.output.is_error;
            step.any_waited |=
                matches!(call.status, CallStatus::Finished { duration_ms: WAIT_MS.. });
        }
        let score_before = repeats.score;
        repeats.score = if made_progress { 1 } else { score_before + step.score(repeats.previous) };
        repeats.previous = step;
        if score_before < WARNING_SCORE && repeats.score >= WARNING_SCORE {
            self.turn.notice = Some(WARNING.to_owned());
        }
    }

    /// Returns the error that ends the turn, if the model has repeated itself for too long.
    pub(super) fn stuck(&self) -> Option<TurnError> {
        if self.turn.repeats.score < FINAL_SCORE {
            return None;
        }
        let (_, results) = self.history.unread_results()?;
        let pairs = self.turn.calls.iter().zip(results);
        let (call, result) = pairs.max_by_key(|(_, result)| result.output.is_error)?;
        let text = result.output.to_text();
        let output =
            text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(200).collect();
        Some(TurnError::Stuck { tool: call.written.name.clone(), output })
    }
}

impl StepCalls {
    /// Scores a Step that brought nothing new.
    fn score(self, previous: Self) -> usize {
        // A poll takes its time, or alternates a check that fails with a pause that succeeds.
        let alternates = (self.any_failed || previous.any_failed)
            && (self.any_succeeded || previous.any_succeeded);
        let may_be_polling = self.any_waited || previous.any_waited || alternates;
        match (self.any_failed, may_be_polling) {
            (true, false) => 5,
            (true, true) | (false, false) => 1,
            (false, true) => 0,
        }
    }
}

/// A checksum is enough, since a collision only makes one Step count as a repeat.
fn digest(call: &Call, output: &ToolOutput) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    // Parsing makes the order of the keys and the spaces between them irrelevant.
    let arguments = serde_json::from_str::<serde_json::Value>(call.arguments());
    (&call.written.name, arguments.map_err(|_| call.arguments())).hash(&mut hasher);
    for content in &output.content {
        match content {
            Content::Text { text } if output.is_error => without_timings(text).hash(&mut hasher),
            Content::Text { text } => text.hash(&mut hasher),
            Content::Image { data, .. } => data.hash(&mut hasher),
            _ => {}
        }
    }
    hasher.finalize()
}

/// Removes durations such as `0.12s` and times of day such as `12:30:05`, since the same failure has
/// other ones each time.
fn without_timings(mut text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    while let Some(start) = text.find(|c: char| c.is_ascii_digit()) {
        kept.push_str(&text[..start]);
        let is_in_number = |c: char| c.is_ascii_digit() || matches!(c, '.' | ',' | ':');
        let rest = text[start..].trim_start_matches(is_in_number);
        let number = &text[start..text.len() - rest.len()];
        if !is_timing(&kept, number, rest) {
            kept.push_str(number);
        }
        text = rest;
    }
    kept + text
}

fn is_timing(before: &str, number: &str, after: &str) -> bool {
    let mut next_word =
        after.strip_prefix(' ').unwrap_or(after).split(|c: char| !c.is_alphabetic());
    let has_unit = next_word.next().is_some_and(|word| TIME_UNITS.contains(&word));
    // Some reports name the unit first, as in `duration_ms: 12.5`.
    let label = before.trim_end_matches([' ', ':', '=', '"']);
    let is_labelled = ["_ms", "duration", "elapsed", "time"].iter().any(|it| label.ends_with(it));
    let clock: Vec<_> = number
        .trim_end_matches([':', ',', '.'])
        .split(['.', ','])
        .take(1)
        .flat_map(|it| it.split(':'))
        .collect();
    let is_clock = clock.len() == 3 && clock[1..].iter().all(|field| field.len() == 2);
    has_unit || is_labelled || is_clock
}
