//! What the model has been sent and has said, and how much of its window that fills.

use std::{collections::HashSet, sync::Arc};

use turn_core::{Capabilities, Item, Part, Reply, ToolOutput, ToolResult, ToolSpec, Usage};

use super::size::{self, estimate, estimate_output};

pub(crate) const UNKNOWN: &str = "The session was interrupted during this call. Its outcome is \
                                  unknown: it may have run. Check before you repeat it.";
pub(super) const NOT_RUN: &str =
    "The call was not run: the session was interrupted before it started.";

/// No server has a smaller window.
pub(crate) const SMALLEST_WINDOW: usize = 2_048;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct History {
    pub(crate) items: Vec<Item>,
    /// While changes to the tools are appended: each set of them, with the place of its first reply.
    pub(crate) offers: Vec<(usize, Arc<[ToolSpec]>)>,
    /// Counts the times that items were rewritten, so that their encoded form is known to be stale.
    pub(crate) revision: u64,
    /// The provider's last count, plus an estimate of what came after.
    pub(crate) tokens: usize,
    /// The size of the system prompt and the tools, as far as `tokens` has them.
    pub(crate) head_bytes: usize,
    /// Whether the model has not replied since the last compaction, so another would gain nothing.
    pub(super) is_compacted: bool,
    /// The tokens that were left after the last compaction, which another would leave too.
    floor: usize,
    call_ids: HashSet<String>,
}

impl History {
    /// A history of one item, as a request for a summary has.
    pub(crate) fn of(item: Item) -> Self {
        let mut history = Self::default();
        history.push(item);
        history
    }

    /// The same up to the last reply, and then `rest`.
    pub(crate) fn answered_and(&self, rest: impl IntoIterator<Item = Item>) -> Self {
        let mut history = self.clone();
        self.unanswered().rev().for_each(|(place, _)| _ = history.remove(place));
        rest.into_iter().for_each(|item| history.push(item));
        history
    }

    pub(super) fn replace(&mut self, items: &[Item]) {
        *self = Self { revision: self.revision + 1, ..Self::default() };
        items.iter().for_each(|item| self.push(item.clone()));
    }

    /// Gives the history that it replaces.
    pub(super) fn compact(&mut self, items: &[Item]) -> Self {
        let before = std::mem::replace(self, Self { revision: self.revision, ..Self::default() });
        let mut items = items.to_vec();
        if let (Some(Item::Results(kept)), Some((_, Item::Results(old)))) =
            (items.last_mut(), before.unanswered().next())
        {
            let pairs = kept.iter_mut().zip(old).filter(|(kept, _)| kept.output.content.is_empty());
            pairs.for_each(|(kept, old)| kept.clone_from(old));
        }
        let is_of_files = |item: &Item| matches!(item, Item::Attachments(_));
        let old_files = before.unanswered().map(|it| it.1).filter(|it| is_of_files(it));
        let kept_files = items.iter_mut().filter(|it| is_of_files(it));
        kept_files.zip(old_files).for_each(|(kept, old)| kept.clone_from(old));
        self.replace(&items);
        self.is_compacted = true;
        // An approval goes by its call's id, so no later call may have that.
        self.call_ids.extend(before.call_ids.iter().cloned());
        before
    }

    pub(super) fn go_back_to(&mut self, earlier: Self) {
        *self = Self { revision: self.revision + 1, ..earlier };
    }

    /// Gives the item that was there.
    pub(super) fn swap(&mut self, place: usize, item: Item) -> Item {
        self.tokens = self.tokens.saturating_add(estimate(&item));
        let old = std::mem::replace(&mut self.items[place], item);
        self.discount(old)
    }

    pub(super) fn remove(&mut self, place: usize) -> Item {
        let old = self.items.remove(place);
        self.discount(old)
    }

    fn discount(&mut self, gone: Item) -> Item {
        (self.tokens, self.revision) =
            (self.tokens.saturating_sub(estimate(&gone)), self.revision + 1);
        gone
    }

    pub(crate) fn last_reply(&self) -> Option<usize> {
        self.items.iter().rposition(|item| matches!(item, Item::Reply(_)))
    }

    /// The items that the model has not replied to, with their places.
    pub(crate) fn unanswered(&self) -> impl DoubleEndedIterator<Item = (usize, &Item)> {
        self.items.iter().enumerate().skip(self.last_reply().map_or(0, |place| place + 1))
    }

    /// The user's messages, with their places.
    pub(crate) fn inputs(&self) -> impl DoubleEndedIterator<Item = (usize, &str)> {
        let items = self.items.iter().enumerate();
        items.filter_map(
            |(place, it)| if let Item::User(text) = it { Some((place, &**text)) } else { None },
        )
    }

    /// The place of the files that came with the user's message at `place`, if any did.
    pub(crate) fn files_before(&self, place: usize) -> Option<usize> {
        place.checked_sub(1).filter(|&before| matches!(self.items[before], Item::Attachments(_)))
    }

    pub(super) fn push(&mut self, item: Item) {
        self.tokens = match &item {
            Item::Reply(Reply { usage, .. }) if usage.input_tokens > 0 => {
                usage.input_tokens.saturating_add(usage.output_tokens) as usize
            }
            item => self.tokens.saturating_add(estimate(item)),
        };
        if let Item::Reply(reply) = &item {
            self.call_ids.extend(reply.calls().map(|call| call.id.clone()));
        }
        self.items.push(item);
    }

    /// Notes the tools that the next reply was offered, if they `may_differ` from the last reply's.
    pub(super) fn offer(&mut self, may_differ: bool, tools: impl FnOnce() -> Arc<[ToolSpec]>) {
        let last = self.offers.last().map(|(_, tools)| tools);
        let tools = (may_differ || last.is_none()).then(tools).filter(|tools| Some(tools) != last);
        self.offers.extend(tools.map(|tools| (self.items.len(), tools)));
    }

    /// Each of the reply's calls has the result `until_then`, unless another is set.
    pub(super) fn add_reply(&mut self, reply: Reply, until_then: &str) {
        let ids = reply.calls().map(|call| call.id.clone());
        let results: Vec<_> = ids
            .map(|call_id| ToolResult { call_id, output: ToolOutput::error(until_then) })
            .collect();
        self.push(Item::Reply(reply));
        if std::mem::take(&mut self.is_compacted) {
            self.floor = self.tokens;
        }
        if !results.is_empty() {
            self.push(Item::Results(results));
        }
    }

    /// Does nothing unless it is a call of the last reply.
    pub(super) fn set_result(&mut self, id: &str, output: ToolOutput) {
        if let Some(Item::Results(results)) = self.items.last_mut()
            && let Some(result) = results.iter_mut().find(|result| result.call_id == id)
        {
            let without = self.tokens.saturating_sub(estimate_output(&result.output));
            self.tokens = without.saturating_add(estimate_output(&output));
            result.output = output;
        }
    }

    pub(super) fn set_head(&mut self, bytes: usize) {
        let growth = bytes.saturating_sub(std::mem::replace(&mut self.head_bytes, bytes));
        self.tokens = self.tokens.saturating_add(growth / Capabilities::BYTES_PER_TOKEN);
    }

    pub(crate) fn has_reasoning(&self) -> bool {
        self.items
            .iter()
            .any(|it| matches!(it, Item::Reply(it) if it.parts.iter().any(is_reasoning)))
    }

    pub(crate) fn forget_reasoning(&mut self) {
        self.revision += 1;
        for item in &mut self.items {
            if let Item::Reply(reply) = item {
                reply.parts.retain(|part| !is_reasoning(part));
            }
        }
    }

    pub(super) fn is_nearly_full(&self, more_tokens: usize, capabilities: &Capabilities) -> bool {
        let tenth = capabilities.context_window / 10;
        // A compaction that frees little would come before every Step, and take each result with it.
        self.tokens.saturating_add(more_tokens) >= (9 * tenth).max(self.floor.saturating_add(tenth))
    }

    /// Whether the provider counted so few tokens in this history that it must have cut it.
    pub(crate) fn was_cut(&self, usage: Usage, capabilities: &Capabilities) -> bool {
        let sure_to_fit = if capabilities.window_is_assumed {
            SMALLEST_WINDOW
        } else {
            capabilities.context_window
        };
        // Some gateways leave out of the input what was cached.
        let counted = usage.input_tokens.saturating_add(usage.cached_tokens) as usize;
        // A count that has grown as expected spares the walk.
        self.tokens > sure_to_fit
            && (1..self.tokens - self.tokens / 8).contains(&counted)
            && counted < self.items.iter().map(size::words).sum::<usize>() / 10 * 9
    }

    /// Gives each call of a new reply an id that no other has. Some servers number each reply's
    /// calls from 0, and others reject an id that they have seen. Open approvals have ids too.
    pub(crate) fn unique_ids(&self) -> impl FnMut(&mut String) {
        let mut new = HashSet::new();
        move |id| {
            let mut numbers = self.call_ids.len() + new.len()..;
            let is_ours = |id: &str| id.starts_with("input-") || id.starts_with("answer-");
            let is_unfit = |id: &str| id.is_empty() || id.contains('~') || is_ours(id);
            while is_unfit(id) || self.call_ids.contains(id) || !new.insert(id.clone()) {
                *id = format!("call{:05}", numbers.next().unwrap_or_default());
            }
        }
    }
}

/// Repairs a history from elsewhere, which a provider would otherwise reject.
pub(crate) fn answer_every_call(items: impl IntoIterator<Item = Item>) -> Vec<Item> {
    let mut history = History::default();
    for item in items {
        match item {
            Item::Reply(reply) => history.add_reply(reply, UNKNOWN),
            Item::Results(all) => {
                all.into_iter().for_each(|it| history.set_result(&it.call_id, it.output))
            }
            item => history.push(item),
        }
    }
    history.items
}

pub(crate) fn is_reasoning(part: &Part) -> bool {
    matches!(part, Part::Reasoning { .. })
}
