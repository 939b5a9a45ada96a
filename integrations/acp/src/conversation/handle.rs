use agent_client_protocol::{
    self as acp,
    v1::{
        Responder,
        schema::{ContentBlock, PromptResponse},
    },
};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use turnstep::CancellationToken;

use super::{Editor, Opening};
use crate::args::Flags;

/// The server's end of a session's task. That task holds the other end of `prompts` until it is done.
pub(crate) struct Handle {
    prompts: UnboundedSender<Prompted>,
    closing: CancellationToken,
    /// It covers the prompts since the last cancel, whether or not they have begun.
    cancellation: CancellationToken,
}

/// A prompt that waits for its turn.
pub(super) struct Prompted {
    pub(super) blocks: Vec<ContentBlock>,
    pub(super) responder: Responder<PromptResponse>,
    pub(super) cancellation: CancellationToken,
}

impl Handle {
    /// Starts the task, which answers `responder` once the session is open or cannot be. If it is open
    /// already, the `earlier` task has to let go of the journal first.
    pub(crate) fn open(
        opening: Opening,
        flags: Flags,
        editor: Editor,
        earlier: Option<Self>,
        responder: Responder,
    ) -> Self {
        let ((prompts, mut waiting), closing) = (unbounded_channel(), CancellationToken::new());
        let handle =
            Self { prompts, cancellation: closing.child_token(), closing: closing.clone() };
        let earlier = earlier.as_ref().map(Self::close);
        tokio::spawn(async move {
            futures::future::OptionFuture::from(earlier).await;
            let mut conversation = match opening.open(&flags, editor).await {
                Ok(conversation) => conversation,
                Err(error) => return drop(responder.respond_with_error(error.into())),
            };
            conversation.welcome(responder);
            // A prompt that still waits when the session is closed is answered as cancelled.
            while let Some(prompted) = tokio::select! {
                biased;
                prompted = waiting.recv() => prompted,
                () = closing.cancelled() => None,
            } {
                conversation.answer(prompted).await;
            }
            conversation.close(&opening.file).await;
        });
        handle
    }

    pub(crate) fn prompt(
        &self,
        blocks: Vec<ContentBlock>,
        responder: Responder<PromptResponse>,
    ) -> acp::Result<()> {
        let prompted =
            Prompted { blocks, responder, cancellation: self.cancellation.child_token() };
        self.prompts.send(prompted).map_err(|_| acp::Error::internal_error())
    }

    pub(crate) fn cancel(&mut self) {
        std::mem::replace(&mut self.cancellation, self.closing.child_token()).cancel();
    }

    /// Cancels its prompts at once. The future ends when no child is left and the journal is free.
    pub(crate) fn close(&self) -> impl Future<Output = ()> + use<> {
        self.closing.cancel();
        let prompts = self.prompts.clone();
        async move { prompts.closed().await }
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.closing.is_cancelled() && !self.has_ended()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.prompts.is_closed()
    }
}
