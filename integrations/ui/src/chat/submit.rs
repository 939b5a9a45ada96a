//! Serves the requests that begin or continue a turn.

use turn_loop::{
    Continuation, Event, Prompt, TurnError, TurnHandle,
    journal::{JournalError, Message, MessagePart, Recording, Transcript},
};

use super::{
    Chat, RunningTurn,
    plan::{Plan, is_a_repeat},
};
use crate::{
    ChatError, Response,
    draft::Draft,
    live::LiveStream,
    request::{Action, Answer, Answers},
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
        let plan = Plan::for_action(action, &open.transcript.lock())?;
        let prompt = match plan {
            Plan::Answer(answers) => return self.answer(Some(&answers)).await,
            Plan::Append(message) => message.into_new_prompt()?,
            Plan::Replace(message) => {
                self.prompt_from_recording(move |recording| {
                    let prompt = recording.edit(&message.id, &message.text)?;
                    Ok(message.attach_files_to(prompt))
                })
                .await?
            }
            Plan::Regenerate { id } => {
                self.prompt_from_recording(move |recording| recording.regenerate(&id)).await?
            }
        };
        let chats = self.chats.clone();
        let handle = open.session.prompt((chats.on_prompt)(prompt));
        self.begin(handle, |turn| Draft::new(Message::reply_id(turn), &chats)).await
    }

    /// Continues the last turn with those of the client's `answers` that it is waiting for.
    pub(super) async fn answer(
        &mut self,
        answers: Option<&Answers>,
    ) -> Result<Response, ChatError> {
        let (handle, draft) = self.continue_turn(answers).await?;
        self.begin(handle, |_| draft).await
    }

    /// Cancels an interrupted turn. Only a running turn can be cancelled, so this continues it first.
    pub(super) async fn cancel_interrupted_turn(&mut self) -> Result<(), ChatError> {
        let (handle, _) = self.continue_turn(None).await?;
        handle.control().cancel();
        match handle.await {
            Ok(_) | Err(TurnError::Cancelled | TurnError::Paused(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn continue_turn(
        &mut self,
        answers: Option<&Answers>,
    ) -> Result<(TurnHandle, Draft), ChatError> {
        let open = self.open().await?;
        let (draft, continuation) = self.read_answers(answers, &open.transcript.lock())?;
        Ok((open.session.continue_turn((self.chats.on_continue)(continuation)), draft))
    }

    fn read_answers(
        &self,
        answers: Option<&Answers>,
        transcript: &Transcript,
    ) -> Result<(Draft, Continuation), ChatError> {
        let (last, waiting) = (transcript.messages().last(), transcript.approvals());
        let last = last.ok_or(ChatError::NothingOpen)?;
        let mut draft = Draft::of(last, &waiting, &self.chats);
        let mut continuation = Continuation::new();
        let mut can_continue = is_interrupted(transcript);
        for open in &waiting {
            if let Some(answer) = answers.map_or(Ok(None), |answers| answers.to(open))? {
                let is_own_call = has_call(last, open.call_id());
                draft.note_answer(open, matches!(answer, Answer::Deny(_)), is_own_call);
                continuation = answer.add_to(continuation, open);
                can_continue = true;
            }
        }
        if can_continue { Ok((draft, continuation)) } else { Err(ChatError::NothingOpen) }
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
            return Err(handle.await.err().map_or(ChatError::Unavailable, ChatError::from));
        };
        let (mut draft, stream) = (draft_for_turn(turn), LiveStream::new());
        let first: Vec<_> = [draft.start_chunk()].into_iter().chain(draft.take_chunks()).collect();
        let response = stream.subscribe(&first);
        self.turn =
            Some(RunningTurn { handle, draft, stream, error_text: self.chats.error_text.clone() });
        Ok(response)
    }
}

/// Whether the last turn, which is not running here, can go on without any answer from the user.
pub(super) fn is_interrupted(transcript: &Transcript) -> bool {
    transcript.has_open_turn() && transcript.approvals().is_empty()
}

fn has_call(message: &Message, id: &str) -> bool {
    message.parts.iter().any(|part| matches!(part, MessagePart::Call(it) if it.call.id == id))
}
