//! Makes prompts that replace an earlier message of a session.

use turn_core::Attachment;

use super::{JournalError, Message, Recording, Role, transcript::split_at_quote};
use crate::{
    Prompt,
    record::Record,
    state::{RewindTarget, State},
};

impl Recording {
    /// Returns a prompt with this `text` that replaces the user's message with this
    /// [id](Message::id). Pass it to the session that this is a recording of. Read the recording again
    /// for each edit.
    ///
    /// The message and everything after it then leave the [transcript](Self::transcript), and the
    /// model no longer sees them. The journal keeps them, and nothing that a tool did is undone. The new
    /// message has the same id, and none of the old one's files or settings.
    ///
    /// If the turn fails or is cancelled before the model has written anything, nothing is replaced.
    ///
    /// # Errors
    ///
    /// Fails if there is no such message, or if it is not the prompt of a turn.
    pub fn edit(&self, id: &str, text: impl Into<String>) -> Result<Prompt, JournalError> {
        let prompt = self.prompt_of_turn_with(id)?;
        if prompt.id != id {
            return Err(JournalError::NotAPrompt(id.to_owned()));
        }
        Ok(Prompt::new(text).message_id(prompt.id).rewinding_to(prompt.target))
    }

    /// Returns a prompt that asks again for the turn that has the message with this id. It is an
    /// [edit](Self::edit) of that turn's prompt that keeps its text, its [quote](Prompt::quote) and its
    /// files. A quote that you add replaces the old one, and so does a file with an old one's name.
    ///
    /// # Errors
    ///
    /// Fails if there is no such message, or if it is from the history that the session started with.
    pub fn regenerate(&self, id: &str) -> Result<Prompt, JournalError> {
        let prompt = self.prompt_of_turn_with(id)?;
        let (text, quote) = split_at_quote(prompt.text, prompt.quote_start);
        let again = Prompt::new(text).message_id(prompt.id).rewinding_to(prompt.target);
        Ok(again.with_recorded(quote, prompt.attachments))
    }

    fn prompt_of_turn_with(&self, id: &str) -> Result<RecordedPrompt<'_>, JournalError> {
        let transcript = self.transcript();
        let turn = transcript.message(id)?.turn;
        let is_its_prompt = |message: &&Message| message.turn == turn && message.role == Role::User;
        let prompt = transcript.messages().iter().find(is_its_prompt).filter(|_| turn > 0);
        let not_a_prompt = || JournalError::NotAPrompt(id.to_owned());
        let id = prompt.ok_or_else(not_a_prompt)?.id.clone();

        let (mut state_before, mut records) = (State::default(), self.iter());
        for record in records.by_ref() {
            if matches!(record, Record::Turn { .. }) && state_before.turn.number + 1 == turn {
                state_before.prepare_for_turn(record);
                break;
            }
            state_before.apply(record);
        }
        match records.find(|record| matches!(record, Record::Input { .. })) {
            Some(Record::Input { text, attachments, quote_start, .. }) => Ok(RecordedPrompt {
                id,
                text,
                attachments,
                quote_start: *quote_start,
                target: RewindTarget {
                    state: state_before,
                    rewind_count: transcript.rewind_count(),
                },
            }),
            _ => Err(not_a_prompt()),
        }
    }
}

struct RecordedPrompt<'a> {
    id: String,
    text: &'a str,
    attachments: &'a [Attachment],
    quote_start: Option<usize>,
    target: RewindTarget,
}
