//! Folds a session's records into the conversation that its user saw.

use std::fmt;

use turn_core::{Attachment, Item, UiData, Usage};

use super::{JournalError, Message, MessagePart, MessageStatus, Role};
use crate::{
    OpenApproval, journal,
    record::{Choice, HookPoint, Record},
    state::{Phase, State, call_id_of},
};

/// The conversation as the user saw it: their messages, and the assistant's with its reasoning and calls.
///
/// Unlike the history that the model is shown, it is never compacted, and holds no summary and no news
/// of the world. It leaves out withdrawn text, and the turns that an [edit](super::Recording::edit) has
/// replaced. Get one from [`Recording::transcript`](super::Recording::transcript).
#[derive(Clone, Default)]
pub struct Transcript {
    messages: Vec<Message>,
    state: State,
    turn: TurnProgress,
}

/// What the fold remembers about the latest turn.
#[derive(Clone, Default)]
struct TurnProgress {
    at: u64,
    /// The id that the embedder gave to the prompt.
    prompt_id: Option<String>,
    /// The messages that the prompt has replaced. They come back if it gets no reply.
    replaced: Vec<Message>,
    /// The prompt, if those messages have come back.
    unanswered_edit: Option<Message>,
    /// How many messages the turn has had.
    message_count: usize,
    /// The steers that have arrived since the last Step. They are listed where the model sees them.
    steers: Vec<Message>,
    /// Whether a hook has replaced the answer that was streamed.
    is_answer_replaced: bool,
}

impl Transcript {
    /// Returns all messages, oldest first. Each prompt is followed by a message of the assistant's, which
    /// has no parts if the model wrote nothing.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Returns the last `limit` messages, or the last ones `before` the message with that id.
    ///
    /// # Errors
    ///
    /// Fails if no message has that id.
    pub fn page(&self, before: Option<&str>, limit: usize) -> Result<&[Message], JournalError> {
        let end = before.map_or(Ok(self.messages.len()), |id| self.position(id))?;
        Ok(&self.messages[end.saturating_sub(limit)..end])
    }

    /// Returns the message with this id.
    ///
    /// # Errors
    ///
    /// Fails if there is none.
    pub fn message(&self, id: &str) -> Result<&Message, JournalError> {
        Ok(&self.messages[self.position(id)?])
    }

    /// Returns what the last message is waiting for, if its turn was paused or killed.
    pub fn approvals(&self) -> Vec<OpenApproval> {
        self.state.approvals()
    }

    /// Returns whether the last turn has not ended, so that it is running or can be
    /// [continued](crate::Session::continue_turn).
    pub fn has_open_turn(&self) -> bool {
        self.state.is_open()
    }

    /// Returns the last turn's prompt, if it was an [edit](super::Recording::edit) that got no reply and
    /// so replaced nothing.
    pub fn unanswered_edit(&self) -> Option<&Message> {
        self.turn.unanswered_edit.as_ref()
    }

    /// Adds the session's next record. A server can use this to keep a transcript up to date, without
    /// reading the journal again.
    pub fn push(&mut self, record: &journal::Record) {
        let journal::Record(record) = record;
        let is_summary = matches!(self.state.turn.phase, Phase::AwaitingSummary(_));
        let has_provisional_rewind = self.state.has_provisional_rewind();
        self.state.apply(record);
        match record {
            Record::Session { history, at, .. } => {
                self.turn.at = *at;
                self.import(history);
            }
            Record::Turn { message_id, rewind, at, .. } => {
                self.abandon_turn();
                self.turn =
                    TurnProgress { at: *at, prompt_id: message_id.clone(), ..Default::default() };
                if let Some(rewind) = rewind {
                    self.turn.replaced = self.remove_turns_from(rewind.turn);
                }
            }
            Record::Input { text, attachments, quote_start, .. } => {
                self.add_input(input_parts(text, *quote_start, attachments));
            }
            Record::Step(step) if !step.input.is_empty() => self.list_steers(),
            Record::HandedBack { .. } if has_provisional_rewind => {
                let messages = self.remove_turns_from(self.state.turn.number);
                self.turn.unanswered_edit = messages.into_iter().next();
                self.messages.append(&mut self.turn.replaced);
                self.turn.steers.clear();
            }
            Record::HandedBack { .. } => self.mark_handed_back(),
            Record::Reply { .. } if is_summary => {}
            record => self.add_to_reply(record),
        }
        // A steer starts a new message, so the text that the user was responding to stays.
        let restarts_answer =
            self.state.turn.has_just_restarted_answer && self.turn.steers.is_empty();
        if let Some(reply) = self.reply_mut() {
            reply.usage += record.innermost().usage();
            if restarts_answer {
                reply.withdraw_answer();
            }
        }
    }

    pub(super) fn rewind_count(&self) -> u64 {
        self.state.rewind_count
    }

    fn position(&self, id: &str) -> Result<usize, JournalError> {
        let position = self.messages.iter().rposition(|message| message.id == id);
        position.ok_or_else(|| JournalError::NoSuchMessage(id.to_owned()))
    }

    fn remove_turns_from(&mut self, turn: u64) -> Vec<Message> {
        self.messages.split_off(self.messages.partition_point(|message| message.turn < turn))
    }

    /// Returns the assistant's latest message, if it belongs to the latest turn.
    fn reply_mut(&mut self) -> Option<&mut Message> {
        let turn = self.state.turn.number;
        self.messages.last_mut().filter(|last| last.turn == turn && last.role == Role::Assistant)
    }

    fn new_message(&mut self, role: Role, parts: Vec<MessagePart>) -> Message {
        let (turn, at) = (self.state.turn.number, self.turn.at);
        let id = Message::id_at(turn, self.turn.message_count);
        self.turn.message_count += 1;
        let is_running = role == Role::Assistant && turn > 0;
        let status = if is_running { MessageStatus::Running } else { MessageStatus::Complete };
        Message { id, role, turn, at, parts, status, usage: Usage::default() }
    }

    fn begin_reply(&mut self) {
        let reply = self.new_message(Role::Assistant, Vec::new());
        self.messages.push(reply);
    }

    fn add_input(&mut self, parts: Vec<MessagePart>) {
        let is_the_prompt = self.turn.message_count == 0;
        let mut message = self.new_message(Role::User, parts);
        if is_the_prompt {
            message.id = self.turn.prompt_id.take().unwrap_or(message.id);
            self.messages.push(message);
            self.begin_reply();
        } else {
            self.turn.steers.push(message);
        }
    }

    /// Adds the waiting steers. The assistant's next words start a new message after them.
    fn list_steers(&mut self) {
        if self.turn.steers.is_empty() {
            return;
        }
        let empty_reply = self.messages.pop_if(|last| last.parts.is_empty());
        if empty_reply.is_none()
            && let Some(reply) = self.reply_mut()
        {
            reply.status = MessageStatus::Complete;
        }
        self.messages.append(&mut self.turn.steers);
        match empty_reply {
            Some(reply) => self.messages.push(reply),
            None => self.begin_reply(),
        }
    }

    fn mark_handed_back(&mut self) {
        self.list_steers();
        let turn = self.state.turn.number;
        let is_unanswered = |message: &&mut Message| {
            message.turn == turn && (message.role == Role::User || message.parts.is_empty())
        };
        let unanswered = self.messages.iter_mut().rev().take_while(is_unanswered);
        for message in unanswered.filter(|message| message.role == Role::User) {
            message.status = MessageStatus::HandedBack;
        }
    }

    fn abandon_turn(&mut self) {
        if let Some(last) = self.messages.last_mut()
            && matches!(last.status, MessageStatus::Running | MessageStatus::Paused)
        {
            last.status = MessageStatus::Abandoned;
        }
        self.messages.append(&mut self.turn.steers);
    }

    fn add_to_reply(&mut self, record: &Record) {
        let was_answer_replaced = self.turn.is_answer_replaced;
        let Some(message) = self.reply_mut() else { return };
        if let Record::Result { effects, .. } = record.innermost() {
            for UiData { kind, data, .. } in effects.ui_data.iter().cloned() {
                message.parts.push(MessagePart::UiData { kind, data });
            }
        }
        match record {
            Record::Reply { reply, .. } => message.add_reply(reply),
            Record::Call { id, arguments: Some(arguments), .. } => {
                if let Some(call) = message.call_mut(id) {
                    call.call.arguments.clone_from(arguments);
                }
            }
            Record::Decided { id, is_allowed, .. } => {
                if let Some(call) = message.call_mut(id) {
                    call.is_denied = !is_allowed;
                }
            }
            Record::Result { result, .. } => message.add_result(result),

            Record::Ruled(outcome)
                if outcome.on == HookPoint::Answer
                    && (outcome.refusal.is_some() || outcome.is_replaced) =>
            {
                self.turn.is_answer_replaced =
                    message.withdraw_answer() && outcome.refusal.is_none();
            }
            Record::Answered { text: Some(text) } if was_answer_replaced => {
                message.parts.push(MessagePart::Text(text.clone()));
            }

            Record::Paused { .. } => message.status = MessageStatus::Paused,
            Record::Continued { decisions, .. } => {
                message.status = MessageStatus::Running;
                for (id, choice) in decisions {
                    if let Some(call) = message.call_mut(call_id_of(id)) {
                        call.is_denied = matches!(choice, Choice::Deny(_));
                    }
                }
            }
            Record::TurnEnded { error, was_cancelled, .. } => {
                message.status = match error {
                    None => MessageStatus::Complete,
                    Some(_) if *was_cancelled => MessageStatus::Cancelled,
                    Some(error) => MessageStatus::Failed(error.clone()),
                };
            }
            _ => {}
        }
    }

    /// Adds the history that the session was started from.
    fn import(&mut self, history: &[Item]) {
        let mut attachments: &[Attachment] = &[];
        for item in history {
            if matches!(item, Item::Reply(_)) && self.reply_mut().is_none() {
                self.begin_reply();
            }
            match (item, self.reply_mut()) {
                (Item::Attachments(files), _) => attachments = files,
                (Item::User(text), _) => {
                    let parts = input_parts(text, None, std::mem::take(&mut attachments));
                    let message = self.new_message(Role::User, parts);
                    self.messages.push(message);
                }
                (Item::Reply(reply), Some(message)) => message.add_reply(reply),
                (Item::Results(results), Some(message)) => {
                    for result in results {
                        message.add_result(result);
                    }
                }
                _ => {}
            }
        }
    }
}

fn input_parts(text: &str, quote_start: Option<usize>, files: &[Attachment]) -> Vec<MessagePart> {
    let (words, quote) = split_at_quote(text, quote_start);
    let words = (!words.is_empty()).then(|| MessagePart::Text(words.to_owned()));
    let quote = (!quote.is_empty()).then(|| MessagePart::Quote(quote.to_owned()));
    files.iter().cloned().map(MessagePart::Attachment).chain(words).chain(quote).collect()
}

/// Splits a recorded input into the user's own words and what was quoted after them.
pub(super) fn split_at_quote(text: &str, quote_start: Option<usize>) -> (&str, &str) {
    quote_start.and_then(|start| text.split_at_checked(start)).unwrap_or((text, ""))
}

impl<'a> FromIterator<&'a journal::Record> for Transcript {
    fn from_iter<I: IntoIterator<Item = &'a journal::Record>>(records: I) -> Self {
        let mut transcript = Self::default();
        for record in records {
            transcript.push(record);
        }
        transcript
    }
}

impl fmt::Debug for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcript").field("messages", &self.messages).finish_non_exhaustive()
    }
}
