//! The session as it was at the model's last reply.
//!
//! Everything after that reply is provisional, because the provider has not accepted it yet: input,
//! news of the world, a compaction, a repair and a rewind. The next reply confirms all of it. If the turn fails
//! first, the session rolls back, so that nothing the provider refused can block the next turn.

use std::sync::Arc;

use super::{History, Phase, State, history::Origin, input::InputQueue, last_step::SentWorld};
use crate::state::Outcome;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Checkpoint {
    /// The world as the model knew it.
    world: Arc<SentWorld>,
    /// The history and the input, if a compaction has replaced them. Otherwise the history has only
    /// grown, and rolling back removes what was added.
    replaced: Option<Box<(History, InputQueue)>>,
}

impl State {
    /// Returns the world as the model knew it when it wrote its last reply.
    pub(crate) fn world_at_last_reply(&self) -> &Arc<SentWorld> {
        &self.checkpoint.world
    }

    /// Whether rolling back after a refusal would undo a compaction.
    pub(crate) fn has_provisional_compaction(&self) -> bool {
        self.checkpoint.replaced.is_some()
    }

    /// Saves what a compaction is about to replace.
    pub(super) fn save_history(&mut self) {
        if self.checkpoint.replaced.is_none() {
            self.checkpoint.replaced = Some(Box::new((self.history.clone(), self.input.clone())));
        }
    }

    /// Makes everything since the checkpoint permanent, because the model has replied to it.
    pub(super) fn advance_checkpoint(&mut self) {
        for (_, effects) in self.effects.drain(..) {
            self.files.apply(&effects);
        }
        if self.history.omits_file_text() {
            self.files.forget_text();
        }
        self.refuses_appended_tools |= self.history.omits_appended_tools();
        self.turn.refuses_schema |= self.history.omits_answer_schema();
        self.history.confirm_omissions();
        self.turn.repair = None;
        self.input.remove_sent();
        self.reset_checkpoint();
        self.before_rewind = None;
        self.has_failed = false;
        self.safety_stop = None;
    }

    pub(super) fn reset_checkpoint(&mut self) {
        self.checkpoint = Checkpoint { world: self.last_step.world.clone(), replaced: None };
    }

    /// Rolls back a turn that is failing, and hands its unanswered input back to the caller.
    ///
    /// The news and a compaction are undone only if the provider refused the request. Otherwise
    /// nothing suggests that they did any harm, and the summary has been paid for.
    pub(super) fn roll_back(&mut self, was_refused: bool) {
        self.turn.handed_back = self.unanswered_input().map(str::to_owned).collect();
        self.end_repair();
        if was_refused {
            if let Some((history, input)) = self.checkpoint.replaced.take().map(|saved| *saved) {
                self.history.restore(history);
                self.input.restore(input);
            }
            self.history.remove_unanswered(Origin::News);
            self.last_step.world = self.checkpoint.world.clone();
        }
        self.history.remove_unanswered(Origin::Notice);
        self.remove_own_inputs();
        self.undo_rewind();
        self.has_failed = true;
        self.turn.input_approval = None;
        self.turn.enter(Phase::Ended(Outcome::Failed("it failed".to_owned())));
    }

    /// Ends a turn's chance to roll back. Its compaction and its rewind stay, and an unconfirmed repair
    /// does not.
    pub(super) fn release_checkpoint(&mut self) {
        self.before_rewind = None;
        self.end_repair();
        if self.checkpoint.replaced.take().is_some() {
            Arc::make_mut(&mut self.checkpoint.world).is_in_history = false;
        }
    }
}
