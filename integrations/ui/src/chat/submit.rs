//! Serves the requests that begin or continue a turn.

use turn_loop::{
    Continuation, Event, Prompt, TurnHandle,
    journal::{JournalError, Message, MessagePart, Recording, Role, Transcript},
};

use super::{Chat, RunningTurn};
use crate::{
    ChatError, Response,
    draft::Draft,
    live::LiveStream,
    request::{Action, Answer, Answers, UserMessage},
    store::blocking,
};

impl Chat {
    pub(super) async fn submit(&mut self, action: Action) -> Result<Response, ChatError> {
        let open = self.open().await?;
        if is_a_repeat(&action, &open.transcript.lock()) {
            return self.reconnect().await;
        }
        if self.turn.is_some() {
            return Err(ChatError::Busy);
        }
        check_up_to_date(&action, &open.transcript.lock())?;
        let has = |id: &str| open.transcript.lock().message(id).is_ok();
        let prompt = match action {
            Action::Answer(answers) => return self.answer(Some(&answers)).await,
            Action::Send(message) if has(&message.id) => return Err(ChatError::RepeatedMessage),
            Action::Edit(message) | Action::Retry(message) if has(&message.id) => {
                self.prompt_from_recording(move |recording| {
                    let prompt = recording.edit(&message.id, &message.text)?;
                    Ok(message.attach_files_to(prompt))
                })
                .await?
            }
            // A message that the chat does not have is new to it, whatever the client takes it for.
            Action::Send(message) | Action::Edit(message) | Action::Retry(message) => {
                message.into_new_prompt()?
            }
        };
        let (chats, handle) =
            (self.chats.clone(), open.session.prompt((self.chats.on_prompt)(prompt)));
        self.begin(handle, |turn| Draft::new(Message::reply_id(turn), &chats)).await
    }

    /// Continues the last turn with those of the client's `answers` that it is waiting for.
    pub(super) async fn answer(
        &mut self,
        answers: Option<&Answers>,
    ) -> Result<Response, ChatError> {
        let open = self.open().await?;
        let (draft, continuation) = self.read_answers(answers, &open.transcript.lock())?;
        let continuation = (self.chats.on_continue)(continuation);
        self.begin(open.session.continue_turn(continuation), |_| draft).await
    }

    fn read_answers(
        &self,
        answers: Option<&Answers>,
        transcript: &Transcript,
    ) -> Result<(Draft, Continuation), ChatError> {
        let (last, waiting) = (transcript.messages().last(), transcript.approvals());
        let last = last.ok_or(ChatError::NothingOpen)?;
        let mut draft = Draft::of(last, &waiting, &self.chats);
        let (mut continuation, mut can_go_on) = (Continuation::new(), is_interrupted(transcript));
        for open in &waiting {
            if let Some(answer) = answers.map_or(Ok(None), |answers| answers.to(open))? {
                let is_own_call = has_call(last, open.call_id());
                draft.note_answer(open, matches!(answer, Answer::Deny(_)), is_own_call);
                continuation = answer.add_to(continuation, open);
                can_go_on = true;
            }
        }
        if can_go_on { Ok((draft, continuation)) } else { Err(ChatError::NothingOpen) }
    }

    async fn prompt_from_recording(
        &mut self,
        make: impl FnOnce(Recording) -> Result<Prompt, JournalError> + Send + 'static,
    ) -> Result<Prompt, ChatError> {
        let recording = self.chats.store.read(&self.key).await?;
        Ok(blocking(move || make(recording)).await?)
    }

    /// Waits until the turn has started, so that a prompt that cannot be used is an error and not a stream.
    async fn begin(
        &mut self,
        mut handle: TurnHandle,
        draft_for_turn: impl FnOnce(u64) -> Draft,
    ) -> Result<Response, ChatError> {
        let Some(Event::TurnStarted { turn }) = handle.next_event().await else {
            return Err(handle.await.err().map_or(ChatError::Unavailable, ChatError::Turn));
        };
        let (mut draft, stream) = (draft_for_turn(turn), LiveStream::new());
        let first: Vec<_> = [draft.start_chunk()].into_iter().chain(draft.take_chunks()).collect();
        let response = stream.subscribe(&first);
        self.turn = Some(RunningTurn { handle, draft, stream });
        Ok(response)
    }
}

/// Whether the last turn, which is not running here, can go on without any answer from the user.
pub(super) fn is_interrupted(transcript: &Transcript) -> bool {
    transcript.has_open_turn() && transcript.approvals().is_empty()
}

/// Whether the client has sent its last message again, because it did not receive the response.
fn is_a_repeat(action: &Action, transcript: &Transcript) -> bool {
    matches!(action, Action::Send(message) if is_last_prompt(transcript, &message.id))
}

/// Refuses a request from a client that has missed a change to the chat, such as one in another tab. The
/// model would answer from a conversation that its user does not see, or unseen turns would be removed.
fn check_up_to_date(action: &Action, transcript: &Transcript) -> Result<(), ChatError> {
    let has = |message: &UserMessage| transcript.message(&message.id).is_ok();
    let is_out_of_date = match action {
        Action::Answer(_) => false,
        Action::Edit(message) if has(message) => false,
        Action::Retry(message) if has(message) => !is_last_prompt(transcript, &message.id),
        Action::Send(message) | Action::Edit(message) | Action::Retry(message) => {
            let ids = message.follows_reply.as_ref().zip(transcript.messages().last());
            ids.is_some_and(|(last_seen, last)| *last_seen != last.id)
        }
    };
    if is_out_of_date { Err(ChatError::OutOfDate) } else { Ok(()) }
}

fn is_last_prompt(transcript: &Transcript, id: &str) -> bool {
    transcript.messages().iter().rfind(|it| it.role == Role::User).is_some_and(|it| it.id == id)
}

fn has_call(message: &Message, id: &str) -> bool {
    message.parts.iter().any(|part| matches!(part, MessagePart::Call(it) if it.call.id == id))
}
