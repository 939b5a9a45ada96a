//! Replaces a long history with the user's words and the model's summary of the rest: when
//! it is nearly full, after the provider has said that it overflows, or when the embedder asks.

use turn_core::{Capabilities, Content, Item, ToolResult, Usage};

use super::Run;
use crate::{
    Event, TurnError,
    record::{Record, now},
    state::{Block, History, SMALLEST_WINDOW, State, is_image, is_reasoning, tokens_in},
};

impl Run<'_> {
    pub(super) async fn compact(&mut self) -> Result<(), TurnError> {
        self.compact_for(self.turn.capabilities().context_window, Usage::default()).await
    }

    /// The real window is smaller than the history that overflowed it, whatever was configured.
    pub(super) async fn compact_after_overflow(&mut self, counted: Usage) -> Result<(), TurnError> {
        let overflowed = self.state.get().history.tokens;
        self.compact_for(overflowed, counted).await
    }

    /// The history changes only once there is a whole summary. The next Step then states the whole
    /// world again, so no rule or skill depends on the summary. A server that cut the prompt or the
    /// reply has `counted` how much it takes.
    async fn compact_for(&mut self, window: usize, counted: Usage) -> Result<(), TurnError> {
        let configured = self.turn.capabilities().context_window;
        let room = match counted.tokens() as usize {
            0 => configured,
            taken => configured.min(taken.max(SMALLEST_WINDOW)),
        };
        self.within_budget()?;
        self.events.send(|| Event::Compacting);
        self.recovery = None;
        let summary = self.summary(room, counted.tokens() > 0).await?;
        let mut items = kept_inputs(&self.state.get(), window.min(room));
        items
            .push(Block::Summary.saying(&format!(
                "Your summary of the work so far, which it replaces:\n{summary}"
            )));
        items.extend(
            unseen_images(&self.state.get().history, self.turn.capabilities())
                .into_iter()
                .flatten(),
        );
        self.commit(Record::Compacted { items, at: now() });
        self.steps.files_seen().forget_text();
        self.events.send(|| Event::Compacted { summary });
        Ok(())
    }
}

/// All of this turn's input. Of the earlier, the first and the latest are most likely the task, so
/// they may take half of the window. The rest, the latest first, are kept while all take a fifth.
fn kept_inputs(state: &State, window: usize) -> Vec<Item> {
    let (places, inputs): (Vec<_>, Vec<_>) = state.history.inputs().unzip();
    // No summary can tell of files that the model has yet to see, so their words stay with them.
    let has_unseen_files = |input: usize| {
        state
            .history
            .files_before(places[input])
            .is_some_and(|it| Some(it) > state.history.last_reply())
    };
    let earlier = inputs.len().saturating_sub(state.spent.inputs);
    let mut is_kept: Vec<_> =
        (0..inputs.len()).map(|it| it >= earlier || has_unseen_files(it)).collect();
    let mut tokens: usize = inputs[earlier..].iter().map(|input| tokens_in(input)).sum();
    for (rank, place) in (0..earlier.min(1)).chain((1..earlier).rev()).enumerate() {
        let with_it = tokens + tokens_in(inputs[place]);
        if with_it <= window / if rank < 2 { 2 } else { 5 } {
            (tokens, is_kept[place]) = (with_it, true);
        }
    }
    let items = |input: usize| {
        // With none in it, the list stands for the old one, so the journal has no file twice.
        let files = has_unseen_files(input).then(|| Item::Attachments(Vec::new()));
        files.into_iter().chain([Item::User(inputs[input].to_owned())])
    };
    (0..inputs.len()).filter(|&input| is_kept[input]).flat_map(items).collect()
}

/// No summary can tell of an image that the model has yet to see, so the last calls stay if their
/// results hold one.
fn unseen_images(history: &History, capabilities: &Capabilities) -> Option<[Item; 2]> {
    let (place, Item::Results(results)) = history.unanswered().next()? else { return None };
    let Item::Reply(reply) = history.items.get(place.checked_sub(1)?)? else { return None };
    let has_an_image = |result: &ToolResult| result.output.content.iter().any(is_image);
    if !results.iter().any(has_an_image) {
        return None;
    }
    let (mut reply, mut results) = (reply.clone(), results.clone());
    for result in &mut results {
        // With no content it stands for itself, so the journal has no image twice.
        let note = (!has_an_image(result)).then(|| Content::text("[See the summary.]"));
        result.output.content = note.into_iter().collect();
    }
    reply.parts.retain(|part| !(capabilities.binds_reasoning && is_reasoning(part)));
    // Its count was of the history that is gone.
    reply.usage = Usage::default();
    Some([Item::Reply(reply), Item::Results(results)])
}
