//! Serves the requests that read a chat: a page of its messages, and the stream of its last one.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use turn_loop::journal::{Role, Transcript};

use super::{Chat, submit::is_interrupted};
use crate::{
    ChatError, Response,
    draft::{Draft, metadata_chunk},
    live::LiveStream,
    message, response,
    store::blocking,
};

impl Chat {
    pub(super) async fn page(
        &mut self,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Response, ChatError> {
        let transcript = self.transcript().await?;
        let transcript = transcript.lock();
        let page = transcript.page(before, limit)?;
        let (last, open) = (transcript.messages().last(), transcript.approvals());
        let mut messages = Vec::new();
        for message in page {
            let is_last = last.is_some_and(|last| last.id == message.id);
            let open = if is_last { open.as_slice() } else { &[] };
            messages.push(message::to_json(message, open, &self.chats.call_error_text));
        }
        let before_this_page = page.first().map(|first| first.id.as_str()).or(before);
        let has_more = !transcript.page(before_this_page, 1)?.is_empty();
        Ok(response::json(&json!({ "messages": messages, "hasMore": has_more })))
    }

    /// A finished message is replayed too, since its turn may have ended while the client was away.
    pub(super) async fn reconnect(&mut self) -> Result<Response, ChatError> {
        if self.turn.is_none() {
            let transcript = self.transcript().await?;
            if !is_interrupted(&transcript.lock()) {
                return Ok(self.replay_last(&transcript.lock()));
            }
            self.answer(None).await?;
        }
        let turn = self.turn.as_ref().ok_or(ChatError::Unavailable)?;
        Ok(turn.stream.subscribe(&turn.draft.replay()))
    }

    fn replay_last(&self, transcript: &Transcript) -> Response {
        let Some(last) = transcript.messages().last().filter(|it| it.role == Role::Assistant)
        else {
            return response::no_content();
        };
        let mut chunks = Draft::of(last, &transcript.approvals(), &self.chats).replay();
        chunks.extend([metadata_chunk(last), json!({ "type": "finish" })]);
        LiveStream::new().subscribe(&chunks)
    }

    /// Returns the transcript without opening the chat, so that reading creates and locks nothing.
    pub(super) async fn transcript(&mut self) -> Result<Arc<Mutex<Transcript>>, ChatError> {
        if let Some(open) = &self.open {
            return Ok(open.transcript.clone());
        }
        let recording = self.chats.store.read(&self.key).await?;
        Ok(Arc::new(Mutex::new(blocking(move || Ok(recording.transcript())).await?)))
    }
}
