//! One open session. A task owns it, from the start of its servers to the end of its last child.

mod aside;
mod editor;
mod handle;
mod input;
mod opening;
mod turn;

use std::path::PathBuf;

use agent_client_protocol::{
    self as acp,
    v1::schema::{ContentBlock, PromptResponse, StopReason},
};
use tokio::sync::mpsc::UnboundedReceiver;
use turnstep::{CancellationToken, Capabilities, Model, Secrets, Session};
use turnstep_config::Agent;

use self::{aside::Aside, handle::Prompted, input::Input};
pub(crate) use self::{editor::Editor, handle::Handle, opening::Opening};
use crate::{error::Result, transcript::Transcript};

struct Conversation {
    agent: Agent,
    session: Session,
    /// What the session's model can do.
    model: Capabilities,
    editor: Editor,
    /// The working directory, by the editor's name for it.
    cwd: PathBuf,
    /// These wait for a turn, since editors show little that comes outside one.
    asides: UnboundedReceiver<Aside>,
}

impl Conversation {
    async fn answer(&mut self, Prompted { blocks, responder, cancellation }: Prompted) {
        let (withdrawal, cancelling) = (responder.cancellation(), cancellation.clone());
        let cancel_if_withdrawn = async move {
            withdrawal.cancelled().await;
            cancelling.cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = self.obey(blocks, &cancellation) => outcome,
            never = cancel_if_withdrawn => never,
        };
        let _ = responder.respond_with_result(outcome.map(PromptResponse::new).map_err(|error| {
            let mut error = acp::Error::from(error);
            self.secrets().redact(&mut error.message);
            error
        }));
    }

    async fn obey(
        &mut self,
        blocks: Vec<ContentBlock>,
        cancellation: &CancellationToken,
    ) -> Result<StopReason> {
        if cancellation.is_cancelled() {
            return Ok(StopReason::Cancelled);
        }
        match Input::read(blocks)? {
            Input::Prompt(prompt) => self.follow(self.session.prompt(prompt), cancellation).await,
            Input::Compact => self.follow(self.session.compact(), cancellation).await,
            Input::Model(name) => {
                let model = self.agent.config().model_named(&name)?;
                self.model = model.capabilities();
                self.session.set_model(model);
                self.editor.send([Transcript::note(&format!("The next turn uses {name}."))]);
                Ok(StopReason::EndTurn)
            }
        }
    }

    fn transcript(&self) -> Transcript {
        Transcript::new(self.cwd.clone(), self.editor.takes_notices)
    }

    /// The session masks its events. Its errors and questions are ours to mask.
    fn secrets(&self) -> Secrets {
        let config = self.agent.config_now();
        config.servers().0.values().fold(config.secrets(), |all, it| all.and(&it.secrets()))
    }
}
