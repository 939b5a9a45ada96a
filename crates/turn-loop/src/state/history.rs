//! The conversation so far, and how much of the model's window it fills.

use std::{borrow::Cow, collections::HashSet, sync::Arc};

use step_capture::Section;
use turn_core::{Capabilities, Item, Reply, ToolOutput, ToolResult, ToolSpec, Usage};

use super::{
    call::UNKNOWN,
    omit::{has_reasoning, remove_reasoning},
    tokens::{self, SMALLEST_WINDOW, tokens_in_item, tokens_in_output},
};
use crate::record::HistoryPart;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct History {
    items: Vec<Item>,
    /// The origin of each item.
    origins: Vec<Origin>,
    /// The parts that requests leave out while a repair is being tried. `items` still has them.
    omitted: Vec<HistoryPart>,
    /// Counts the changes other than appending, so that an encoder can tell when its bytes are stale.
    revision: u64,

    /// Each set of tools that has been offered, with the index of the first reply that saw it. This is
    /// empty unless changes to the tools are appended.
    pub(crate) offered_tools: Vec<(usize, Arc<[ToolSpec]>)>,
    /// The last request that was answered, which the provider may still have in its cache.
    pub(super) cached: Option<CachedRequest>,
    /// The ids of all calls that the session has ever had.
    call_ids: HashSet<String>,

    /// The provider's last count, plus an estimate of what has been added since.
    tokens: usize,
    /// The size of the system prompt and the tools, which `tokens` includes.
    head_bytes: usize,
    /// Whether the model has not replied since the last compaction.
    is_freshly_compacted: bool,
    /// The tokens that the last compaction left, which another would leave too.
    tokens_after_compaction: usize,
}

/// Why an item is in the history, as far as rolling back and compacting need to know.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// It tells the model how the world has changed.
    News,
    /// It tells the model what to do about its last reply.
    Notice,
    /// It stands for what a compaction removed.
    Summary,
    Other,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct CachedRequest {
    pub(super) model: String,
    pub(super) at: u64,
}

impl History {
    /// Creates a history from the embedder's items, whose origins only their text can tell.
    pub(crate) fn imported(items: &[Item]) -> Self {
        let mut history = Self { revision: 1, ..Self::default() };
        history.import(items);
        history
    }

    fn import(&mut self, items: &[Item]) {
        for item in items {
            let origin = match item {
                Item::World(text) if text.starts_with(r#"<world kind="summary""#) => {
                    Origin::Summary
                }
                Item::World(text) if text.starts_with(r#"<world kind="notice""#) => Origin::Notice,
                Item::World(_) => Origin::News,
                _ => Origin::Other,
            };
            self.push(item.clone(), origin);
        }
    }

    pub(crate) fn items(&self) -> &[Item] {
        &self.items
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn tokens(&self) -> usize {
        self.tokens
    }

    pub(crate) fn head_bytes(&self) -> usize {
        self.head_bytes
    }

    pub(crate) fn last_reply_index(&self) -> Option<usize> {
        self.items.iter().rposition(|item| matches!(item, Item::Reply(_)))
    }

    pub(crate) fn last_reply(&self) -> Option<&Reply> {
        if let Item::Reply(reply) = &self.items[self.last_reply_index()?] {
            Some(reply)
        } else {
            None
        }
    }

    /// The items that the model has not replied to.
    pub(crate) fn unanswered(&self) -> &[Item] {
        &self.items[self.unanswered_start()..]
    }

    /// Returns the results of the last reply's calls, with the index of their item.
    pub(crate) fn unread_results(&self) -> Option<(usize, &[ToolResult])> {
        match self.unanswered().first()? {
            Item::Results(results) => Some((self.unanswered_start(), results)),
            _ => None,
        }
    }

    /// The user's messages, each with its index.
    pub(super) fn user_messages(&self) -> impl DoubleEndedIterator<Item = (usize, &str)> {
        self.items.iter().enumerate().filter_map(|(index, item)| match item {
            Item::User(text) => Some((index, text.as_str())),
            _ => None,
        })
    }

    /// Returns the index at which the user's message at `index` begins, including its files.
    pub(super) fn message_start(&self, index: usize) -> usize {
        let has_files = matches!(self.items[..index].last(), Some(Item::Attachments(_)));
        if has_files { index - 1 } else { index }
    }

    /// Returns the block with the summary of the last compaction, and its index.
    pub(super) fn summary(&self) -> Option<(usize, &str)> {
        let index = self.origins.iter().rposition(|origin| *origin == Origin::Summary)?;
        if let Item::World(text) = &self.items[index] { Some((index, text)) } else { None }
    }

    pub(super) fn is_freshly_compacted(&self) -> bool {
        self.is_freshly_compacted
    }

    pub(crate) fn has_reasoning(&self) -> bool {
        self.items.iter().any(has_reasoning)
    }

    /// Whether the history reaches `threshold` once `more_tokens` are added.
    pub(super) fn is_due_for_compaction(&self, more_tokens: usize, threshold: usize) -> bool {
        // A compaction that frees only a little would be needed again before every Step.
        let worthwhile = self.tokens_after_compaction.saturating_add(threshold / 9);
        self.tokens.saturating_add(more_tokens) >= threshold.max(worthwhile)
    }

    /// Whether the provider counted so few tokens in this history that it must have cut it.
    pub(crate) fn was_cut(&self, usage: Usage, capabilities: &Capabilities) -> bool {
        let sure_to_fit = if capabilities.window_is_assumed {
            SMALLEST_WINDOW
        } else {
            capabilities.context_window
        };
        // Some gateways do not count cached tokens as input.
        let counted = usage.input_tokens.saturating_add(usage.cached_tokens) as usize;
        // Counting the words takes a walk over the whole history, so the cheap tests come first.
        self.tokens > sure_to_fit
            && (1..self.tokens - self.tokens / 8).contains(&counted)
            && counted < self.items.iter().map(tokens::word_count).sum::<usize>() / 10 * 9
    }

    /// Returns an id for a call of a new reply that no other call has, and adds it to that reply's
    /// `new_ids`. It is the `wanted` one if possible.
    ///
    /// Some servers number the calls of each reply from 0, and others reject an id that they have seen.
    /// An id must not look like that of another approval or of a script's call either.
    pub(crate) fn unique_id(&self, wanted: &str, new_ids: &mut HashSet<String>) -> String {
        let mut numbers = self.call_ids.len() + new_ids.len()..;
        let is_reserved = |id: &str| {
            id.trim().is_empty()
                || id.contains('~')
                || id.rsplit_once('/').is_some_and(|(_, end)| end.parse::<u32>().is_ok())
                || id.starts_with("input-")
                || id.starts_with("answer-")
        };
        let mut id = wanted.to_owned();
        while is_reserved(&id) || self.call_ids.contains(&id) || !new_ids.insert(id.clone()) {
            id = format!("call{:05}", numbers.next().unwrap_or_default());
        }
        id
    }

    fn unanswered_start(&self) -> usize {
        self.last_reply_index().map_or(0, |index| index + 1)
    }
}

/// Appending.
impl History {
    pub(super) fn push(&mut self, item: Item, origin: Origin) {
        let estimate = || self.tokens.saturating_add(tokens_in_item(&item));
        self.tokens = match &item {
            // A provider that runs its own tools counts the history once for each round of them.
            Item::Reply(reply) if reply.usage.web_searches > 0 => {
                estimate().min(reply.usage.tokens() as usize)
            }
            Item::Reply(Reply { usage, .. }) if usage.input_tokens > 0 => usage.tokens() as usize,
            _ => estimate(),
        };
        if let Item::Reply(reply) = &item {
            self.call_ids.extend(reply.calls().map(|call| call.id.clone()));
        }
        self.items.push(item);
        self.origins.push(origin);
    }

    /// Adds a reply, and gives each of its calls the result `placeholder` for now.
    pub(crate) fn add_reply(&mut self, reply: Reply, placeholder: &str) {
        let results: Vec<_> = reply
            .calls()
            .map(|call| ToolResult::new(&call.id, ToolOutput::error(placeholder)))
            .collect();
        self.push(Item::Reply(reply), Origin::Other);
        if std::mem::take(&mut self.is_freshly_compacted) {
            self.tokens_after_compaction = self.tokens;
        }
        if !results.is_empty() {
            self.push(Item::Results(results), Origin::Other);
        }
    }

    /// Sets the result of a call of the last reply, as long as no request has carried it.
    pub(super) fn set_result(&mut self, id: &str, output: ToolOutput) {
        if let Some(Item::Results(results)) = self.items.last_mut()
            && let Some(result) = results.iter_mut().find(|result| result.call_id == id)
        {
            let without = self.tokens.saturating_sub(tokens_in_output(&result.output));
            self.tokens = without.saturating_add(tokens_in_output(&output));
            result.output = output;
        }
    }

    /// Notes the tools that the next reply was offered, unless the last one was offered the same.
    pub(super) fn offer_tools(&mut self, tools: Arc<[ToolSpec]>) {
        if self.offered_tools.last().is_none_or(|(_, last)| *last != tools) {
            self.offered_tools.push((self.items.len(), tools));
        }
    }

    pub(super) fn set_head_bytes(&mut self, bytes: usize) {
        let growth = bytes.saturating_sub(std::mem::replace(&mut self.head_bytes, bytes));
        self.tokens = self.tokens.saturating_add(growth / Capabilities::BYTES_PER_TOKEN);
    }
}

/// Rewriting.
impl History {
    pub(crate) fn forget_reasoning(&mut self) {
        self.revision += 1;
        for item in &mut self.items {
            if let Item::Reply(reply) = item {
                remove_reasoning(reply);
            }
        }
    }

    /// Replaces the items with those of a compaction, whose last world block is its summary.
    pub(super) fn replace_with_compacted(&mut self, items: Vec<Item>) {
        *self = Self {
            revision: self.revision + 1,
            // An approval names its call by id, so no later call may reuse one.
            call_ids: std::mem::take(&mut self.call_ids),
            is_freshly_compacted: true,
            ..Self::default()
        };
        let summary_index = items.iter().rposition(|item| matches!(item, Item::World(_)));
        for (index, item) in items.into_iter().enumerate() {
            self.push(
                item,
                if Some(index) == summary_index { Origin::Summary } else { Origin::Other },
            );
        }
    }

    /// Keeps only the first `kept` items, and adds `items` after them.
    pub(super) fn rewind(&mut self, kept: usize, items: &[Item]) {
        let old = std::mem::take(self);
        *self = Self {
            revision: old.revision + 1,
            offered_tools: old.offered_tools,
            cached: old.cached,
            call_ids: old.call_ids,
            ..Self::default()
        };
        self.offered_tools.retain(|(index, _)| *index < kept);
        self.set_head_bytes(old.head_bytes);
        for (item, origin) in old.items.into_iter().zip(old.origins).take(kept) {
            self.push(item, origin);
        }
        self.import(items);
    }

    pub(super) fn restore(&mut self, saved: Self) {
        *self = Self { revision: self.revision + 1, ..saved };
    }

    /// Removes the items of this origin that the model has not replied to.
    pub(super) fn remove_unanswered(&mut self, origin: Origin) {
        for index in (self.unanswered_start()..self.items.len()).rev() {
            if self.origins[index] == origin {
                self.remove(index);
            }
        }
    }

    /// Removes the user's message that has `later_messages` after it, with its files.
    pub(super) fn remove_user_message(&mut self, later_messages: usize) {
        let Some((index, _)) = self.user_messages().nth_back(later_messages) else { return };
        for index in (self.message_start(index)..=index).rev() {
            self.remove(index);
        }
    }

    /// Returns a copy that ends with the last reply, followed by `rest`.
    pub(super) fn up_to_last_reply_and(&self, rest: Vec<Item>) -> Self {
        let mut history = self.clone();
        for index in (self.unanswered_start()..self.items.len()).rev() {
            history.remove(index);
        }
        for item in rest {
            history.push(item, Origin::Other);
        }
        history
    }

    fn remove(&mut self, index: usize) {
        self.origins.remove(index);
        self.tokens = self.tokens.saturating_sub(tokens_in_item(&self.items.remove(index)));
        self.revision += 1;
    }
}

/// Omitting parts, for a [repair](super::repair).
impl History {
    /// Returns the history as the next request shows it.
    pub(crate) fn as_sent(&self) -> Cow<'_, Self> {
        if self.omitted.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut history = self.clone();
        history.confirm_omissions();
        Cow::Owned(history)
    }

    pub(crate) fn omitted(&self) -> &[HistoryPart] {
        &self.omitted
    }

    /// Describes the omitted parts for a person, if there are any.
    pub(crate) fn describe_omitted(&self) -> Option<String> {
        (!self.omitted.is_empty()).then(|| HistoryPart::describe_all(&self.omitted, &self.items))
    }

    pub(super) fn omits_appended_tools(&self) -> bool {
        self.omitted.contains(&HistoryPart::ToolChanges)
    }

    pub(super) fn omits_answer_schema(&self) -> bool {
        self.omitted.contains(&HistoryPart::AnswerSchema)
    }

    /// Whether an omitted part may hold the text of a file.
    pub(super) fn omits_file_text(&self) -> bool {
        self.omitted
            .iter()
            .any(|part| matches!(part, HistoryPart::Result(..) | HistoryPart::Reply(_)))
    }

    /// Leaves these parts out of the requests from now on, and no others.
    pub(super) fn omit(&mut self, parts: &[HistoryPart]) {
        if self.omitted != parts {
            self.omitted = parts.to_vec();
            self.revision += 1;
        }
    }

    /// Removes the omitted parts for good. Requests stay the same, and so does the revision.
    pub(super) fn confirm_omissions(&mut self) {
        for part in std::mem::take(&mut self.omitted) {
            if let Some(item) = self.items.get_mut(part.index()) {
                self.tokens = self.tokens.saturating_sub(tokens_in_item(item));
                part.remove_from(item);
                self.tokens = self.tokens.saturating_add(tokens_in_item(item));
            }
        }
    }
}

/// Makes a history from elsewhere acceptable to a provider. Each call gets exactly one result, and a
/// result without a call is dropped.
pub(crate) fn answer_every_call(items: impl IntoIterator<Item = Item>) -> Vec<Item> {
    let mut history = History::default();
    for item in items {
        match item {
            Item::Reply(reply) => history.add_reply(reply, UNKNOWN),
            Item::Results(results) => {
                for result in results {
                    history.set_result(&result.call_id, result.output);
                }
            }
            item => history.push(item, Origin::Other),
        }
    }
    history.items
}

/// Formats a message from the loop itself as a world block.
pub(crate) fn world_block(kind: &str, text: &str) -> String {
    Section::new(kind, "", text).to_string()
}
