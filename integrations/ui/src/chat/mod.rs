//! The task of one chat. It serves the chat's requests one at a time, and follows its running turn
//! whether or not any client is listening.

mod plan;
mod read;
mod submit;

use std::{future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{mpsc::UnboundedReceiver, oneshot},
    time::sleep,
};
use turn_core::Decision;
use turn_loop::{Event, Session, TurnControl, TurnError, TurnHandle, journal::Transcript};
use turnstep_text::error_chain;

use self::submit::is_interrupted;
use crate::{
    ChatError, ChatKey, Chats, Response, chats::ErrorText, draft::Draft, live::LiveStream,
    request::Action, response, transcribed::TranscribedJournal,
};

pub(crate) enum Command {
    Submit(Action),
    Reconnect,
    Page { before: Option<String>, limit: usize },
    Stop,
    Close,
}

/// A command on its way to a chat's task.
pub(crate) struct Envelope {
    pub(crate) command: Command,
    /// The settings to serve it with.
    pub(crate) chats: Chats,
    pub(crate) reply: oneshot::Sender<Result<Response, ChatError>>,
}

pub(crate) struct Chat {
    key: ChatKey,
    /// The settings of the latest request.
    chats: Chats,
    /// This is `None` until a request needs to write, and again once the chat has been idle.
    open: Option<OpenChat>,
    turn: Option<RunningTurn>,
}

#[derive(Clone)]
struct OpenChat {
    session: Session,
    transcript: Arc<Mutex<Transcript>>,
}

struct RunningTurn {
    handle: TurnHandle,
    draft: Draft,
    stream: LiveStream,
    error_text: ErrorText,
}

impl Chat {
    pub(crate) fn new(key: ChatKey, chats: Chats) -> Self {
        Self { key, chats, open: None, turn: None }
    }

    pub(crate) async fn serve(mut self, mut requests: UnboundedReceiver<Envelope>) {
        loop {
            let is_idle = self.turn.is_none();
            let idle_time = if is_idle && self.open.is_some() {
                self.chats.idle_time()
            } else {
                Duration::ZERO
            };
            tokio::select! {
                biased;
                request = requests.recv() => {
                    let Some(Envelope { command, chats, reply }) = request else { return };
                    self.chats = chats;
                    // If the client has gone, the turn that it began still runs.
                    let _ = reply.send(self.handle(command).await);
                }
                event = next_event(&mut self.turn) => self.follow(event).await,
                () = sleep(idle_time), if is_idle => {
                    // The journal is released first, so that a new task can open it.
                    self.close().await;
                    if self.chats.retire(&self.key, &requests) {
                        return;
                    }
                }
            }
        }
    }

    async fn handle(&mut self, command: Command) -> Result<Response, ChatError> {
        match command {
            Command::Submit(action) => return self.submit(action).await,
            Command::Reconnect => return self.reconnect().await,
            Command::Page { before, limit } => return self.page(before.as_deref(), limit).await,
            Command::Stop => {
                if self.turn.is_none() && is_interrupted(&self.transcript().await?.lock()) {
                    self.cancel_interrupted_turn().await?;
                }
                self.stop_turn(TurnControl::cancel).await;
            }
            Command::Close => {
                self.stop_turn(TurnControl::suspend).await;
                self.close().await;
            }
        }
        Ok(response::no_content())
    }

    async fn open(&mut self) -> Result<OpenChat, ChatError> {
        if let Some(open) = &self.open {
            return Ok(open.clone());
        }
        let agent = (self.chats.agent)(self.key.clone()).await.map_err(ChatError::Agent)?;
        let (journal, transcript) = (self.chats.store.open(&self.key).await?, Arc::default());
        let journal = TranscribedJournal { journal, transcript: Arc::clone(&transcript) };
        let session = agent.approver(Decision::Pause).journal(journal).build().await?;
        Ok(self.open.insert(OpenChat { session, transcript }).clone())
    }

    async fn close(&mut self) {
        if let Some(open) = self.open.take()
            && let Err(error) = open.session.close().await
        {
            self.log_failure(&error);
        }
    }

    /// Passes on the running turn's next event, or ends its stream if there are no more.
    async fn follow(&mut self, event: Option<Event>) {
        match (event, &mut self.turn) {
            (Some(event), Some(turn)) => {
                turn.draft.follow(event);
                turn.stream.send(&turn.draft.take_chunks());
            }
            _ => self.end_turn().await,
        }
    }

    async fn end_turn(&mut self) {
        let Some(RunningTurn { handle, mut draft, stream, error_text }) = self.turn.take() else {
            return;
        };
        let outcome = handle.await;
        let mut is_unanswered_edit = false;
        if let Some(open) = &self.open {
            let transcript = open.transcript.lock();
            is_unanswered_edit = transcript.unanswered_edit().is_some();
            draft.finish(transcript.messages().last(), &transcript.approvals());
        }
        stream.send(&draft.take_chunks());
        stream.send(&[match &outcome {
            Ok(_) => json!({ "type": "finish", "finishReason": "stop" }),
            Err(TurnError::Paused(_)) => json!({ "type": "finish", "finishReason": "tool-calls" }),
            // The client has removed messages that the chat still has, and only an error tells it so.
            Err(TurnError::Cancelled) if is_unanswered_edit => {
                json!({ "type": "error", "errorText": "stopped before any answer, so nothing was replaced" })
            }
            Err(TurnError::Cancelled) => json!({ "type": "abort" }),
            Err(error) => {
                self.log_failure(error);
                json!({ "type": "error", "errorText": error_text(error) })
            }
        }]);
        // Such a session takes no further turn, so the next request opens a new one.
        if matches!(outcome, Err(TurnError::Journal(_) | TurnError::Closed)) {
            self.close().await;
        }
    }

    /// Stops the running turn in this way, and follows it to its end.
    async fn stop_turn(&mut self, stop: fn(&TurnControl)) {
        if let Some(turn) = &self.turn {
            stop(&turn.handle.control());
        }
        while self.turn.is_some() {
            let event = next_event(&mut self.turn).await;
            self.follow(event).await;
        }
    }

    fn log_failure(&self, error: &(dyn std::error::Error + 'static)) {
        let (tenant, chat) = (self.key.tenant(), self.key.id());
        tracing::warn!(tenant, chat, "{}", error_chain(error));
    }
}

async fn next_event(turn: &mut Option<RunningTurn>) -> Option<Event> {
    match turn {
        Some(turn) => turn.handle.next_event().await,
        None => pending().await,
    }
}
