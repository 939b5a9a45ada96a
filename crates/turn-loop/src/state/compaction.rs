//! Replaces a long history with a shorter one, built around the model's [summary](super::summary).
//!
//! The new history has these parts, in this order:
//!
//! 1. the messages of earlier turns that fit, and a note that they are not new requests;
//! 2. this turn's messages that the model has replied to, with their files;
//! 3. the summary;
//! 4. the last reply and its results, if the model has not read those;
//! 5. the messages that the model has not replied to, with their files.
//!
//! The next Step then states the whole world again, so no rule or skill depends on the summary.

use std::ops::Range;

use turn_core::{Capabilities, Content, Item, ModelError, ToolResult, Usage};

use super::{
    Next, Phase, State,
    history::world_block,
    omit::{is_image, keep_only_call_names, remove_provider_tools, remove_reasoning},
    summary::{cut_middle, fair_share},
    tokens::{tokens_in, tokens_in_item, tokens_in_reply},
};
use crate::record::{ModelLimits, SummaryRequest};

const EARLIER_MESSAGES: &str = "The user's messages above are from earlier turns, and are kept only \
                                as background. They are not new requests, so do not act on them again.";
const LONG_REPLY: &str = "[Your reply and its arguments were too long to keep here.]";
const CUT_MARK: &str = "\n[… cut to fit the context window …]\n";

/// A summary is never cut to fewer tokens than this.
const SHORTEST_SUMMARY: usize = 500;

/// How many tokens each optional part of the new history may take.
#[derive(Clone, Copy)]
struct Allowance {
    /// For the messages of earlier turns.
    messages: usize,
    /// For the last reply and its unread results.
    results: usize,
}

/// The user's messages in the history. Each is a range of items, since its files come before its text.
#[derive(Default)]
struct Messages {
    earlier: Vec<Range<usize>>,
    own_answered: Vec<Range<usize>>,
    /// A process was killed before the model could reply to these.
    earlier_unanswered: Vec<Range<usize>>,
    own_unanswered: Vec<Range<usize>>,
}

impl State {
    pub(super) fn needs_compaction(&self, limits: &ModelLimits) -> bool {
        let new_tokens = self.input.unsent().map(|input| tokens_in(&input.text)).sum();
        self.history.is_due_for_compaction(new_tokens, limits.compaction_threshold())
            && !self.is_history_frozen()
            && self.turn.cut_answer.is_empty()
            && self.turn.repair.is_none()
            && self.can_summarize()
            && !self.input_fills(limits)
    }

    /// Whether the history has anything that a new summary could replace.
    pub(super) fn can_summarize(&self) -> bool {
        let is_conversation = |item: &&Item| !matches!(item, Item::World(_) | Item::Attachments(_));
        !self.history.is_freshly_compacted()
            && self.history.items().iter().filter(is_conversation).count() > self.turn.inputs_sent
    }

    /// Returns the action that makes the history smaller after the provider has refused it as too long.
    pub(super) fn compact_after_overflow(&self, error: &ModelError) -> Option<Next> {
        let limits = self.turn.limits.as_ref()?;
        if !limits.window_is_assumed && self.input_fills(limits) {
            None
        } else if self.can_summarize() {
            Some(Next::Summarize(self.first_summary_request(limits, Some(error))))
        } else {
            self.smaller_history().map(|items| Next::Compact { items, summary: None })
        }
    }

    /// Builds the new history around a `summary` that the model has just written.
    pub(super) fn compacted_history(&self, summary: &str, request: &SummaryRequest) -> Vec<Item> {
        let summary = world_block(
            "summary",
            &format!("Your summary of the work so far, which it replaces:\n{summary}"),
        );
        let messages = self.messages();
        let own_tokens = self.tokens_in_messages(&messages.own_answered)
            + self.tokens_in_messages(&messages.own_unanswered);
        let world_tokens: usize =
            self.last_step.world.sections().map(|it| tokens_in(&it.text)).sum();
        let fixed_tokens = self.history.head_bytes() / Capabilities::BYTES_PER_TOKEN
            + world_tokens
            + own_tokens
            + tokens_in(&summary);
        let room = (request.window / 5 * 4).saturating_sub(fixed_tokens);

        // Unread results come first. One result always fits, since it has at most a quarter of the window.
        let results = room.max(request.window / 3);
        // After an overflow, the real window is smaller than this history, whatever is configured.
        let window = if request.follows_overflow {
            request.window.min(self.history.tokens())
        } else {
            request.window
        };
        // Earlier messages must not fill the history up to its next compaction.
        let window = window.min(self.turn.limits.and_then(|it| it.compact_at).unwrap_or(window));
        let room_left = room.saturating_sub(self.unread_tokens());
        let allowance =
            Allowance { results, messages: (window / 2).saturating_sub(own_tokens).min(room_left) };
        self.build_history(&messages, summary, allowance)
    }

    pub(super) fn compact(&mut self, items: &[Item]) {
        self.end_repair();
        self.save_history();
        let keeps_results_whole = items.iter().any(|item| match item {
            Item::Results(results) => results.iter().all(|it| it.output.content.is_empty()),
            _ => false,
        });
        self.forget_file_text(keeps_results_whole);
        self.history.replace_with_compacted(self.fill_in_from_history(items));
        self.input.remove_sent_before(self.turn.number);
        self.last_step.forget_world();
        self.restart_cut_answer();
        self.turn.enter(Phase::BetweenSteps);
    }

    /// The index of the first item that belongs to one of this turn's inputs.
    pub(super) fn own_input_start(&self) -> usize {
        self.start_of_last_messages(self.turn.inputs_sent)
    }

    /// The index at which the user's last `count` messages begin.
    pub(super) fn start_of_last_messages(&self, count: usize) -> usize {
        match self.history.user_messages().rev().take(count).last() {
            Some((index, _)) => self.history.message_start(index),
            None => self.history.items().len(),
        }
    }

    /// Whether this turn's unanswered input is too long by itself, so that no summary could help.
    fn input_fills(&self, limits: &ModelLimits) -> bool {
        self.unanswered_input().map(tokens_in).sum::<usize>() >= limits.input_limit
    }

    /// Builds a history that keeps less than the last compaction did, unless that is impossible. It
    /// drops earlier messages first, and only then cuts the unread results and the summary.
    fn smaller_history(&self) -> Option<Vec<Item>> {
        let (_, summary) = self.history.summary()?;
        let messages = self.messages();
        let earlier_tokens = self.tokens_in_messages(&messages.earlier)
            + self.tokens_in_messages(&messages.earlier_unanswered);
        if earlier_tokens > 0 {
            let allowance = Allowance { messages: earlier_tokens / 4, results: usize::MAX };
            return Some(self.build_history(&messages, summary.to_owned(), allowance));
        }
        let summary_tokens = (tokens_in(summary) / 2).max(SHORTEST_SUMMARY);
        let shorter = cut_middle(summary, summary_tokens * Capabilities::BYTES_PER_TOKEN, CUT_MARK);
        let saved_on_summary = tokens_in(summary).saturating_sub(tokens_in(&shorter));
        let allowance = Allowance { messages: 0, results: self.unread_tokens() / 2 };
        let kept = self.fill_in_from_history(&self.unread_exchange(allowance.results));
        let saved_on_results =
            self.unread_tokens().saturating_sub(kept.iter().map(tokens_in_item).sum());
        (saved_on_summary + saved_on_results > 0)
            .then(|| self.build_history(&messages, shorter.into_owned(), allowance))
    }

    fn build_history(
        &self,
        messages: &Messages,
        summary: String,
        allowance: Allowance,
    ) -> Vec<Item> {
        let mut tokens_left = allowance.messages;
        let mut unanswered = Vec::new();
        for message in messages.earlier_unanswered.iter().rev() {
            let tokens = self.tokens_in_messages(std::slice::from_ref(message));
            let Some(rest) = tokens_left.checked_sub(tokens) else { break };
            tokens_left = rest;
            unanswered.insert(0, message.clone());
        }
        unanswered.extend(messages.own_unanswered.iter().cloned());

        let mut items = self.earlier_messages(&messages.earlier, tokens_left);
        if !items.is_empty() {
            items.push(Item::World(world_block("notice", EARLIER_MESSAGES)));
        }
        items.extend(self.copy_messages(&messages.own_answered));
        items.push(Item::World(summary));
        items.extend(self.unread_exchange(allowance.results));
        items.extend(self.copy_messages(&unanswered));
        items
    }

    /// Picks the earlier messages to keep, without their files. The first and the latest are the most
    /// likely to state the task. The others are kept, the latest first, only within a smaller share.
    fn earlier_messages(&self, messages: &[Range<usize>], allowance: usize) -> Vec<Item> {
        let texts: Vec<_> = messages.iter().map(|it| &self.history.items()[it.end - 1]).collect();
        let by_priority = (0..texts.len().min(1)).chain((1..texts.len()).rev());
        let (mut kept, mut tokens) = (Vec::new(), 0);
        for (rank, index) in by_priority.enumerate() {
            let limit = if rank < 2 { allowance } else { allowance / 5 * 2 };
            if tokens + tokens_in_item(texts[index]) <= limit {
                tokens += tokens_in_item(texts[index]);
                kept.push(index);
            }
        }
        kept.sort_unstable();
        kept.into_iter().map(|index| texts[index].clone()).collect()
    }

    /// Copies messages for the record, in which an empty list stands for their files.
    fn copy_messages(&self, messages: &[Range<usize>]) -> impl Iterator<Item = Item> {
        let items = messages.iter().flat_map(|message| &self.history.items()[message.clone()]);
        items.map(|item| match item {
            Item::Attachments(_) => Item::Attachments(Vec::new()),
            text => text.clone(),
        })
    }

    /// Copies the last reply and its results for the record, cut to about `allowance` tokens. A result
    /// that is not cut has no content there.
    fn unread_exchange(&self, allowance: usize) -> Vec<Item> {
        let (Some(reply), Some((_, results))) =
            (self.history.last_reply(), self.history.unread_results())
        else {
            return Vec::new();
        };
        // The reply's usage counted the history that is being replaced.
        let mut reply = reply.clone().with_usage(Usage::default());
        remove_provider_tools(&mut reply);
        if self.turn.limits.is_some_and(|limits| limits.binds_reasoning) {
            remove_reasoning(&mut reply);
        }
        if self.unread_tokens() > allowance && tokens_in_reply(&reply) > (allowance / 2).max(100) {
            keep_only_call_names(&mut reply, LONG_REPLY);
        }
        let tokens = allowance.saturating_sub(tokens_in_reply(&reply));
        let texts: Vec<_> = results.iter().map(|result| result.output.to_text()).collect();
        let longest = fair_share(&texts, tokens.saturating_mul(Capabilities::BYTES_PER_TOKEN));
        let kept = results.iter().zip(&texts).map(|(result, text)| {
            let mut result = result.clone();
            result.output.content.clear();
            if text.len() > longest {
                result.output.content.push(Content::text(cut_middle(text, longest, CUT_MARK)));
            }
            result
        });
        vec![Item::Reply(reply), Item::Results(kept.collect())]
    }

    /// Puts back what the record of a compaction leaves out, so that the journal stores it only once.
    fn fill_in_from_history(&self, items: &[Item]) -> Vec<Item> {
        let old_results = self.history.unread_results().map_or(&[][..], |(_, results)| results);
        // The files that a compaction keeps are always the last ones in the history.
        let mut old_files =
            self.history.items().iter().filter(|it| matches!(it, Item::Attachments(_)));
        let mut items = items.to_vec();
        for item in items.iter_mut().rev() {
            match item {
                Item::Attachments(_) => {
                    if let Some(files) = old_files.next_back() {
                        item.clone_from(files);
                    }
                }
                Item::Results(results) => {
                    for (result, old) in results.iter_mut().zip(old_results) {
                        fill_in_result(result, old);
                    }
                }
                _ => {}
            }
        }
        items
    }

    /// The model no longer has the text of any file, except from the unread results if they stay whole.
    fn forget_file_text(&mut self, keeps_results_whole: bool) {
        self.files.forget_text();
        for (_, effects) in &mut self.effects {
            let read = effects.files_read.iter_mut().filter(|_| !keeps_results_whole);
            for file in read.chain(&mut effects.files_written) {
                file.view.forget_text();
            }
        }
    }

    fn messages(&self) -> Messages {
        let summary_index = self.history.summary().map(|(index, _)| index);
        let last_answered = self.history.last_reply_index().max(summary_index);
        let own_start = self.own_input_start();
        let mut messages = Messages::default();
        for (index, _) in self.history.user_messages() {
            let group = match (index >= own_start, Some(index) < last_answered) {
                (false, true) => &mut messages.earlier,
                (true, true) => &mut messages.own_answered,
                (false, false) => &mut messages.earlier_unanswered,
                (true, false) => &mut messages.own_unanswered,
            };
            group.push(self.history.message_start(index)..index + 1);
        }
        messages
    }

    fn tokens_in_messages(&self, messages: &[Range<usize>]) -> usize {
        let items = messages.iter().flat_map(|message| &self.history.items()[message.clone()]);
        items.map(tokens_in_item).sum()
    }

    /// The tokens of the last reply and its results, if the model has not read those.
    fn unread_tokens(&self) -> usize {
        let Some((index, _)) = self.history.unread_results() else { return 0 };
        self.history.items()[index.saturating_sub(1)..=index].iter().map(tokens_in_item).sum()
    }
}

fn fill_in_result(result: &mut ToolResult, old: &ToolResult) {
    if result.output.content.is_empty() {
        result.clone_from(old);
    } else {
        result.output.content.extend(old.output.content.iter().filter(|it| is_image(it)).cloned());
    }
}
