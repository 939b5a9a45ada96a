//! The user's input, from its arrival until the model has replied to it.

use turn_core::{Attachment, Item};

use super::{Next, Phase, State, history::Origin, repeats::Repeats, tokens::tokens_in};
use crate::record::HookOutcome;

/// The inputs that the model has not replied to, oldest first.
///
/// Those that have been sent are also the last messages of the user's in the history.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct InputQueue {
    inputs: Vec<Input>,
    /// How many inputs the session has ever received.
    received: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Input {
    /// The input's number in the session, counted from 1.
    pub(crate) number: u64,
    /// The turn that received it. That is an earlier one if its process was killed.
    pub(crate) turn: u64,
    pub(crate) text: String,
    pub(crate) attachments: Vec<Attachment>,
    /// The offset in the original text at which quoted material begins.
    quote_start: Option<usize>,
    /// The text as the user wrote it, if a hook has replaced it.
    original: Option<String>,
    stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Unscreened,
    /// The hooks have let it through.
    Screened,
    /// A Step has added it to the history.
    Sent,
}

impl Input {
    /// Returns the item that holds its files, which comes just before its text in the history.
    pub(crate) fn files(&self) -> Option<Item> {
        (!self.attachments.is_empty()).then(|| Item::Attachments(self.attachments.clone()))
    }

    /// Returns the text without its quoted material. If a hook has changed the text, that is the part
    /// before both the quote and the hook's first change.
    pub(crate) fn own_words(&self) -> &str {
        let Some(quote_start) = self.quote_start else { return &self.text };
        let original = self.original.as_ref().unwrap_or(&self.text);
        let unchanged = self.text.bytes().zip(original.bytes()).take_while(|(new, old)| new == old);
        &self.text[..self.text.floor_char_boundary(unchanged.take(quote_start).count())]
    }

    pub(super) fn to_screen(&self, id: String) -> Next {
        Next::ScreenInput { id, text: self.text.clone() }
    }
}

impl InputQueue {
    /// The inputs that no request has carried yet.
    pub(crate) fn unsent(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(|input| input.stage != Stage::Sent)
    }

    pub(crate) fn has_unsent(&self) -> bool {
        self.unsent().next().is_some()
    }

    /// The inputs that the next Step carries.
    pub(crate) fn ready(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(|input| input.stage == Stage::Screened)
    }

    pub(super) fn first_unscreened(&self) -> Option<&Input> {
        self.inputs.iter().find(|input| input.stage == Stage::Unscreened)
    }

    /// Forgets the inputs that have been sent, because the model has replied to them.
    pub(super) fn remove_sent(&mut self) {
        self.inputs.retain(|input| input.stage != Stage::Sent);
    }

    /// Forgets the inputs that earlier turns have sent, because a compaction may have dropped them.
    pub(super) fn remove_sent_before(&mut self, turn: u64) {
        self.inputs.retain(|input| input.stage != Stage::Sent || input.turn == turn);
    }

    pub(super) fn clear(&mut self) {
        self.inputs.clear();
    }

    /// Goes back to the inputs that were `saved`, but never reuses a number.
    pub(super) fn restore(&mut self, saved: Self) {
        self.inputs = saved.inputs;
    }
}

impl State {
    /// Returns the text of this turn's inputs that the model has not replied to.
    pub(crate) fn unanswered_input(&self) -> impl Iterator<Item = &str> {
        self.own_inputs().map(|input| input.text.as_str())
    }

    /// Whether an earlier turn has left input that the model has not replied to.
    pub(crate) fn has_input_from_an_earlier_turn(&self) -> bool {
        self.input.inputs.iter().any(|input| input.turn != self.turn.number)
    }

    /// Returns the number of an identical input that an earlier turn has left unanswered.
    pub(crate) fn input_left_by_a_kill(
        &self,
        text: &str,
        attachments: &[Attachment],
    ) -> Option<u64> {
        let is_same = |input: &&Input| {
            input.turn != self.turn.number
                && input.original.as_ref().unwrap_or(&input.text) == text
                && input.attachments == attachments
        };
        self.input.inputs.iter().find(is_same).map(|input| input.number)
    }

    /// Estimates the tokens of everything that the user has written.
    pub(crate) fn input_tokens(&self) -> usize {
        let sent = self.history.user_messages().map(|(_, text)| text);
        sent.chain(self.input.unsent().map(|input| &*input.text)).map(tokens_in).sum()
    }

    /// How many of the last messages in the history belong to this turn and have no reply.
    pub(super) fn own_unanswered_in_history(&self) -> usize {
        self.own_inputs().filter(|input| input.stage == Stage::Sent).count()
    }

    pub(super) fn add_input(
        &mut self,
        text: &str,
        files: &[Attachment],
        quote_start: Option<usize>,
        replaces: Option<u64>,
    ) {
        if let Some(number) = replaces {
            self.remove_input(number);
        }
        self.input.received += 1;
        self.input.inputs.push(Input {
            number: self.input.received,
            turn: self.turn.number,
            text: text.to_owned(),
            attachments: files.to_vec(),
            quote_start,
            original: None,
            stage: Stage::Unscreened,
        });
        self.turn.inputs_accepted += 1;
        self.turn.repeats = Repeats::default();
    }

    /// Applies the hooks' ruling to the first input that they had not seen.
    pub(super) fn screen_input(&mut self, outcome: &HookOutcome) {
        self.turn.input_approval = None;
        let prompt = self.own_inputs().next().filter(|_| self.turn.inputs_sent == 0);
        let prompt_number = prompt.map(|input| input.number);
        let mut inputs = self.input.inputs.iter_mut();
        let Some(input) = inputs.find(|input| input.stage == Stage::Unscreened) else { return };

        let Some(reason) = &outcome.refusal else {
            input.stage = Stage::Screened;
            if let Some(replacement) = &outcome.input {
                input.original = Some(std::mem::replace(&mut input.text, replacement.clone()));
            }
            return self.restart_cut_answer();
        };
        let number = input.number;
        if input.turn == self.turn.number {
            self.turn.inputs_accepted = self.turn.inputs_accepted.saturating_sub(1);
        }
        if prompt_number == Some(number) {
            self.turn.phase = Phase::PromptRefused(reason.clone());
        }
        self.remove_input(number);
    }

    /// Adds the oldest unsent input to the history.
    pub(super) fn send_input(&mut self, text: &str) {
        if let Some(input) = self.input.inputs.iter_mut().find(|input| input.stage != Stage::Sent) {
            input.stage = Stage::Sent;
            if input.turn == self.turn.number {
                self.turn.inputs_sent += 1;
            }
            if let Some(files) = input.files() {
                self.history.push(files, Origin::Other);
            }
        }
        self.history.push(Item::User(text.to_owned()), Origin::Other);
    }

    /// Drops an input that is still waiting for approval when a new turn begins.
    pub(super) fn drop_unapproved_input(&mut self) {
        if self.turn.input_approval.is_some()
            && let Some(input) = self.input.first_unscreened()
        {
            self.remove_input(input.number);
        }
    }

    /// Removes this turn's unanswered inputs from the queue and from the history.
    pub(super) fn remove_own_inputs(&mut self) {
        let numbers: Vec<_> = self.own_inputs().map(|input| input.number).collect();
        for number in numbers.into_iter().rev() {
            self.remove_input(number);
        }
    }

    fn remove_input(&mut self, number: u64) {
        let inputs = &mut self.input.inputs;
        let Some(index) = inputs.iter().position(|input| input.number == number) else { return };
        if inputs.remove(index).stage == Stage::Sent {
            let sent_later = inputs[index..].iter().filter(|input| input.stage == Stage::Sent);
            self.history.remove_user_message(sent_later.count());
        }
    }

    fn own_inputs(&self) -> impl Iterator<Item = &Input> {
        self.input.inputs.iter().filter(|input| input.turn == self.turn.number)
    }
}
