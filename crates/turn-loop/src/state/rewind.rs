//! Takes the conversation back to where it was before an earlier turn.
//!
//! The journal keeps every record, and nothing that a tool did is undone. Only what the model is shown
//! goes back.

use turn_core::Item;

use super::{State, omit::remove_reasoning};
use crate::record::{Rewind, WorldChanges};

impl State {
    /// Returns the record that leads from this state back to the conversation of `earlier`.
    pub(crate) fn rewind_to(&self, earlier: &Self) -> Rewind {
        let (present, wanted) = (self.history.items(), earlier.history.items());
        // What follows the last reply may still change when the next turn begins.
        let settled = match self.history.unread_results() {
            Some((index, _)) => index,
            None => present.len() - self.history.unanswered().len(),
        };
        let pairs = present[..settled].iter().zip(wanted);
        let kept_items = pairs.take_while(|(present, wanted)| present == wanted).count();
        let mut items = wanted[kept_items..].to_vec();
        for item in &mut items {
            // A provider may have bound this reasoning to a prefix that has changed since.
            if let Item::Reply(reply) = item {
                remove_reasoning(reply);
            }
        }
        let [old_world, new_world] = [self, earlier].map(|state| state.last_step.world.to_world());
        Rewind {
            turn: earlier.turn.number + 1,
            kept_items,
            items,
            world: WorldChanges::between(&old_world, &new_world),
            describes_world: earlier.last_step.world.is_in_history,
        }
    }

    pub(super) fn rewind(&mut self, rewind: &Rewind) {
        self.history.rewind(rewind.kept_items, &rewind.items);
        self.input.clear();
        self.last_step.change_world(&rewind.world);
        if !rewind.describes_world {
            self.last_step.forget_world();
        }
        self.reset_checkpoint();
        // The files are as the dropped turns left them, and the model must read them again.
        self.files = Default::default();
        self.effects.clear();
    }
}
