//! Replaces a long history with the user's words and the model's summary of the rest: when
//! it is nearly full, after the provider has said that it overflows, or when the embedder asks.

use step_capture::Section;
use turn_core::{Head, Item, ModelError, ModelErrorKind, Request};

use super::{
    Run,
    summary_prompt::{self, SUMMARY},
};
use crate::{
    Event, TurnError, mask,
    record::{Record, now},
    state::{State, tokens_in},
};

/// How often the request is made smaller, or the summary asked for shorter, before we give up.
const MOST_TRIES: usize = 6;

const SHORT_RECORD: usize = 2_000;

impl Run<'_> {
    pub(crate) async fn compact(&mut self) -> Result<(), TurnError> {
        self.compact_for(self.turn.capabilities().context_window).await
    }

    /// The real window is smaller than the history that overflowed it, whatever was configured.
    pub(super) async fn compact_after_overflow(&mut self) -> Result<(), TurnError> {
        let window = self.turn.capabilities().context_window.min(self.state.get().history.tokens);
        self.compact_for(window).await
    }

    /// The history changes only once there is a whole summary. The next Step then states the whole
    /// world again, so no rule or skill depends on the summary.
    async fn compact_for(&mut self, window: usize) -> Result<(), TurnError> {
        self.events.send(|| Event::Compacting);
        let summary = self.summary().await.map_err(|error| match error {
            TurnError::Model { error, .. } => TurnError::Compaction(error),
            other => other,
        })?;
        let mut items = kept_inputs(&self.state.get(), window);
        let text = format!("Your summary of the work so far, which it replaces:\n{summary}");
        items.push(Item::World(Section::new(SUMMARY, "", text).to_string()));
        self.commit(Record::Compacted { items, at: now() });
        self.steps.files_seen().forget_text();
        self.events.send(|| Event::Compacted { summary });
        Ok(())
    }

    async fn summary(&mut self) -> Result<String, TurnError> {
        let window = self.turn.capabilities().context_window;
        // Two bytes a token leaves room for dense text, and for the summary itself.
        let (mut bytes, mut words) = (window.saturating_mul(2), (window / 40).clamp(50, 1_500));
        let mut tries = 1;
        loop {
            let prompt = summary_prompt::of(&self.state.get().history.items, bytes, words);
            // The real window may be far smaller than the configured one.
            bytes = bytes.min(prompt.len());
            let model = &*self.settings.model;
            let request = Request::encode(model, Head::default(), &[Item::User(prompt)]);
            let record = self.recorder.summary_step(&self.state.get(), &request);
            self.commit(record);
            let attempt = || async { model.send(&request, &mut |_| {}).await };
            match self.with_retries(attempt, |reply| reply).await {
                Ok(reply) => {
                    let reply = mask::reply(&reply, self.steps.secrets());
                    let summary = reply.to_text().trim().to_owned();
                    self.commit(Record::Reply { reply, at: now() });
                    let empty = ModelError::new(ModelErrorKind::Malformed, "the summary is empty");
                    return if summary.is_empty() {
                        Err(TurnError::Compaction(empty))
                    } else {
                        Ok(summary)
                    };
                }
                Err(TurnError::Model { error, attempts }) => match error.kind {
                    ModelErrorKind::ContextOverflow if tries < MOST_TRIES => bytes /= 2,
                    ModelErrorKind::Truncated if tries < MOST_TRIES => {
                        // A long record may have left the reply no room. A short one has not.
                        (bytes, words) = ((bytes / 2).max(SHORT_RECORD), words.div_ceil(3));
                    }
                    _ => return Err(TurnError::Model { error, attempts }),
                },
                Err(error) => return Err(error),
            }
            tries += 1;
        }
    }
}

/// All of this turn's input. Of the earlier, the first and the latest are most likely the task, so
/// they may take half of the window. The rest, the latest first, are kept while all take a fifth.
fn kept_inputs(state: &State, window: usize) -> Vec<Item> {
    let inputs: Vec<_> = state
        .history
        .items
        .iter()
        .filter_map(|it| if let Item::User(text) = it { Some(text) } else { None })
        .collect();
    let earlier = inputs.len().saturating_sub(state.spent.inputs);
    let mut is_kept: Vec<_> = (0..inputs.len()).map(|place| place >= earlier).collect();
    let mut tokens: usize = inputs[earlier..].iter().map(|input| tokens_in(input)).sum();
    for (rank, place) in (0..earlier.min(1)).chain((1..earlier).rev()).enumerate() {
        let with_it = tokens + tokens_in(inputs[place]);
        if with_it <= window / if rank < 2 { 2 } else { 5 } {
            (tokens, is_kept[place]) = (with_it, true);
        }
    }
    let kept = inputs.into_iter().zip(is_kept).filter(|(_, is_kept)| *is_kept);
    kept.map(|(text, _)| Item::User(text.clone())).collect()
}
