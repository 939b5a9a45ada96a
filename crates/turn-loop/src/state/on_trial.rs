//! Changes to the history that stand only once the model has replied: a turn's input, a repair,
//! and a compaction. Until then, this keeps what it takes to undo them.

use turn_core::Item;

use super::{Block, CacheMiss, History, Input, State};
use crate::record::Suspect;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct OnTrial {
    /// How many of the last messages in the history are this turn's own.
    pub(super) inputs: usize,
    pub(crate) set_aside: Vec<Suspect>,
    /// The items that those have changed, as they were and by their places.
    originals: Vec<(usize, Item)>,
    uncompacted: Option<Box<Uncompacted>>,
}

/// How things stood before a compaction.
#[derive(Debug, Clone, PartialEq)]
struct Uncompacted {
    history: History,
    inputs: usize,
    /// A killed turn's input, which a later Step may have put into the compacted history.
    left_over: Vec<Input>,
}

impl OnTrial {
    pub(crate) fn has_a_compaction(&self) -> bool {
        self.uncompacted.is_some()
    }
}

impl State {
    /// This turn's messages in the history that no reply has followed, with their places, newest first.
    pub(crate) fn inputs_on_trial(&self) -> impl Iterator<Item = (usize, &str)> {
        self.history.inputs().rev().take(self.on_trial.inputs)
    }

    /// The places of those messages and of their files, the last first.
    pub(crate) fn places_on_trial(&self) -> impl Iterator<Item = usize> {
        let with_files = |place| [place].into_iter().chain(self.history.files_before(place));
        self.inputs_on_trial().map(|it| it.0).flat_map(with_files)
    }

    /// This turn's input that no reply has followed, oldest first.
    pub(crate) fn unanswered_input(&self) -> Vec<String> {
        let mut input: Vec<_> = self.inputs_on_trial().map(|(_, text)| text.to_owned()).collect();
        input.reverse();
        input.extend(self.pending.iter().skip(self.left_over).map(|it| it.text.clone()));
        input
    }

    pub(super) fn try_repair(&mut self, set_aside: &[Suspect]) {
        self.undo_repair();
        for suspect in set_aside {
            if let Some((place, item)) = suspect.taken_from(&self.history.items) {
                self.on_trial.originals.push((place, self.history.swap(place, item)));
            }
        }
        if set_aside.iter().any(|it| matches!(it, Suspect::World(_))) {
            self.told.forget_world();
        }
        self.on_trial.set_aside = set_aside.to_vec();
    }

    pub(super) fn try_compaction(&mut self, items: &[Item]) {
        self.undo_repair();
        let left_over = self.pending.iter().take(self.left_over).cloned().collect();
        let before = Uncompacted {
            history: self.history.compact(items),
            inputs: self.on_trial.inputs,
            left_over,
        };
        self.on_trial.uncompacted.get_or_insert(before.into());
        self.told.forget_world();
        self.told.forget_files();
        self.cache.note(CacheMiss::Compaction);
    }

    /// The model has replied, so all of it stands.
    pub(super) fn confirm(&mut self) {
        if std::mem::take(&mut self.on_trial).set_aside.iter().any(Suspect::is_text) {
            self.told.forget_files();
        }
        self.told.confirm();
        self.has_failed = false;
    }

    pub(super) fn hand_back(&mut self, was_refused: bool) {
        self.undo_repair();
        if let Some(before) = self.on_trial.uncompacted.take_if(|_| was_refused) {
            let Uncompacted { history, inputs, left_over } = *before;
            (self.on_trial.inputs, self.left_over, self.pending) =
                (inputs, left_over.len(), left_over);
            self.history.go_back_to(history);
            self.cache.undo_compaction();
        }
        // The news may be what was refused. Left here, it would outlast any edit of its source.
        let is_void = |item: &Item| match item {
            Item::World(_) if was_refused => Block::Summary.text_of(item).is_none(),
            item => Block::Notice.text_of(item).is_some(),
        };
        let blocks = self.history.unanswered().filter(|(_, item)| is_void(item)).map(|it| it.0);
        let mut places: Vec<_> = blocks.chain(self.places_on_trial()).collect();
        self.on_trial.inputs = 0;
        places.sort_unstable();
        places.into_iter().rev().for_each(|place| _ = self.history.remove(place));
        self.pending.truncate(self.left_over);
        if was_refused {
            self.told.take_back();
        }
        self.has_failed = true;
    }

    /// Between two turns nothing is on trial: a repair is undone, and the rest stays.
    pub(super) fn end_trial(&mut self) {
        self.undo_repair();
        if std::mem::take(&mut self.on_trial).uncompacted.is_some() {
            self.told.confirm_forgetting();
        }
    }

    /// Says whether anything was set aside.
    pub(super) fn undo_repair(&mut self) -> bool {
        while let Some((place, item)) = self.on_trial.originals.pop() {
            self.history.swap(place, item);
        }
        !std::mem::take(&mut self.on_trial.set_aside).is_empty()
    }
}
