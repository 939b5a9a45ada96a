//! Input that no request has carried yet.

use turn_core::{Attachment, Item};

use super::State;
use crate::record::Ruled;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Input {
    pub(crate) text: String,
    pub(crate) attachments: Vec<Attachment>,
    /// Whether the hooks have let it through.
    pub(crate) is_screened: bool,
}

impl Input {
    /// What it adds to the history before its words.
    pub(crate) fn files(&self) -> Option<Item> {
        (!self.attachments.is_empty()).then(|| Item::Attachments(self.attachments.clone()))
    }
}

impl State {
    /// The first input that no hook has seen, and whether it is the turn's prompt.
    pub(crate) fn unscreened(&self) -> Option<(&Input, bool)> {
        let place = self.first_unscreened()?;
        Some((&self.pending[place], place == self.left_over && self.spent.inputs == 0))
    }

    /// Input that still waits for approval when a new turn begins has not been given it.
    pub(super) fn drop_unapproved_input(&mut self) {
        if self.open.asked().contains_key(&self.input_id())
            && let Some(place) = self.first_unscreened()
        {
            self.pending.remove(place);
        }
    }

    fn first_unscreened(&self) -> Option<usize> {
        self.pending.iter().position(|input| !input.is_screened)
    }

    pub(super) fn screen(&mut self, ruled: &Ruled) {
        let Some(place) = self.first_unscreened() else { return };
        if ruled.refusal.is_none() {
            let input = &mut self.pending[place];
            input.is_screened = true;
            return ruled.input.iter().for_each(|text| input.text.clone_from(text));
        }
        self.pending.remove(place);
        let count =
            if place < self.left_over { &mut self.left_over } else { &mut self.open.inputs };
        *count = count.saturating_sub(1);
    }
}
