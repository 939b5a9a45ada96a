//! Takes the conversation back to where it was before an earlier turn.
//!
//! The journal keeps every record, and nothing that a tool did is undone. Only what the model is shown
//! goes back. Like input, a rewind is provisional until the model replies.

use std::{mem::take, sync::Arc};

use tool_router::{Effects, FilesSeen};
use turn_core::Item;

use super::{Checkpoint, History, InputQueue, State, last_step::SentWorld, omit::remove_reasoning};
use crate::record::{Rewind, WorldChanges};

/// The conversation that an edited prompt goes back to.
pub(crate) struct RewindTarget {
    /// The session as it was before the prompt that is replaced.
    pub(crate) state: State,
    /// The [`State::rewind_count`] of the recording that this was read from. After another rewind, the
    /// same message id may name another prompt.
    pub(crate) rewind_count: u64,
}

/// Everything that a rewind changes, as it was before.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct BeforeRewind {
    history: History,
    input: InputQueue,
    world: Arc<SentWorld>,
    checkpoint: Checkpoint,
    files: FilesSeen,
    effects: Vec<(String, Effects)>,
}

impl State {
    /// Returns the record that leads from this state back to the conversation of `earlier`.
    pub(crate) fn rewind_to(&self, earlier: &Self) -> Rewind {
        let (present, wanted) = (self.history.items(), earlier.history.items());
        // What follows the last reply may still change when the next turn begins.
        let settled = present.len() - self.history.unanswered().len();
        let pairs = present[..settled].iter().zip(wanted);
        let kept_items = pairs.take_while(|(present, wanted)| present == wanted).count();
        let mut items = wanted[kept_items..].to_vec();
        for item in &mut items {
            // A provider may have bound this reasoning to a prefix that has changed since.
            if let Item::Reply(reply) = item {
                remove_reasoning(reply);
            }
        }
        let present_world = self.last_step.world.to_world();
        let wanted_world = earlier.last_step.world.to_world();
        Rewind {
            turn: earlier.turn.number + 1,
            kept_items,
            items,
            world: WorldChanges::between(&present_world, &wanted_world),
            describes_world: earlier.last_step.world.is_in_history,
        }
    }

    /// Whether rolling back would undo a rewind.
    pub(crate) fn has_provisional_rewind(&self) -> bool {
        self.before_rewind.is_some()
    }

    pub(super) fn rewind(&mut self, rewind: &Rewind) {
        self.before_rewind = Some(Box::new(BeforeRewind {
            history: self.history.clone(),
            input: self.input.clone(),
            world: self.last_step.world.clone(),
            checkpoint: self.checkpoint.clone(),
            // The files are as the dropped turns left them, so the model must read them again.
            files: take(&mut self.files),
            effects: take(&mut self.effects),
        }));
        self.rewind_count += 1;
        self.history.rewind(rewind.kept_items, &rewind.items);
        self.input.clear();
        self.last_step.change_world(&rewind.world);
        if !rewind.describes_world {
            self.last_step.forget_world();
        }
        self.reset_checkpoint();
    }

    /// Brings back the conversation that this turn's prompt was to replace, if it has had no reply.
    pub(super) fn undo_rewind(&mut self) {
        let Some(before) = self.before_rewind.take() else { return };
        self.rewind_count += 1;
        self.history.restore(before.history);
        self.input.restore(before.input);
        self.last_step.world = before.world;
        self.checkpoint = before.checkpoint;
        self.files = before.files;
        self.effects = before.effects;
    }
}
