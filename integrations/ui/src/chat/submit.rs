//! Serves the requests that begin or continue a turn.

use turn_loop::{
    Continuation, Event, Prompt, TurnHandle,
    journal::{JournalError, Message, MessagePart, MessageStatus, Recording, Role, Transcript},
};

use super::{AdjustPrompt, Chat, RunningTurn};
use crate::{
    ChatError, Response,
    draft::Draft,
    live::LiveStream,
    request::{Action, Answer, Answers},
    store::blocking,
};

impl Chat {
    pub(super) async fn submit(
        &mut self,
        action: Action,
        adjust: AdjustPrompt,
    ) -> Result<Response, ChatError> {
        let open = self.open().await?;
        let has = |id: &str| open.transcript.lock().message(id).is_ok();
        // The client did not receive the response to its last request, and has sent that again.
        if matches!(&action, Action::Send(message) if is_last_prompt(&open.transcript.lock(), &message.id))
        {
            return self.reconnect().await;
        }
        if self.turn.is_some() {
            return Err(ChatError::Busy);
        }
        let prompt = match action {
            Action::Answer(answers) => return self.answer(Some(&answers)).await,
            Action::Send(message) if has(&message.id) => return Err(ChatError::RepeatedMessage),
            Action::Edit(message) if has(&message.id) => {
                self.prompt_from_recording(move |recording| {
                    let prompt = recording.edit(&message.id, &message.text)?;
                    Ok(message.attach_files_to(prompt))
                })
                .await?
            }
            // A message that the chat does not have is new to it, whatever the client takes it for.
            Action::Send(message) | Action::Edit(message) => message.into_new_prompt()?,
            Action::Regenerate { message: Some(message), .. } if !has(&message.id) => {
                message.into_new_prompt()?
            }
            Action::Regenerate { id, message } => {
                let last = open.transcript.lock().messages().last().map(|last| last.id.clone());
                let id = message.map(|message| message.id).or(id).or(last).unwrap_or_default();
                self.prompt_from_recording(move |recording| recording.regenerate(&id)).await?
            }
        };
        let client = self.chats.client;
        let handle = open.session.prompt(adjust(prompt));
        self.begin(handle, |turn| Draft::new(Message::reply_id(turn), client)).await
    }

    /// Continues the last turn with those of the client's `answers` that it is waiting for.
    pub(super) async fn answer(
        &mut self,
        answers: Option<&Answers>,
    ) -> Result<Response, ChatError> {
        let open = self.open().await?;
        let (draft, continuation) = self.read_answers(answers, &open.transcript.lock())?;
        let continuation = (self.chats.on_continue)(&self.key, continuation);
        self.begin(open.session.continue_turn(continuation), |_| draft).await
    }

    fn read_answers(
        &self,
        answers: Option<&Answers>,
        transcript: &Transcript,
    ) -> Result<(Draft, Continuation), ChatError> {
        let (last, waiting) = (transcript.messages().last(), transcript.approvals());
        let last = last.ok_or(ChatError::NothingOpen)?;
        let mut draft = Draft::of(last, &waiting, self.chats.client);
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
    let status = transcript.messages().last().map(|last| &last.status);
    matches!(status, Some(MessageStatus::Running | MessageStatus::Paused))
        && transcript.approvals().is_empty()
}

fn is_last_prompt(transcript: &Transcript, id: &str) -> bool {
    transcript.messages().iter().rfind(|it| it.role == Role::User).is_some_and(|it| it.id == id)
}

fn has_call(message: &Message, id: &str) -> bool {
    message.parts.iter().any(|part| matches!(part, MessagePart::Call(it) if it.call.id == id))
}
