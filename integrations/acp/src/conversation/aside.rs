//! What a turn has for the user besides its events: warnings, and questions that wait for an answer.

use agent_client_protocol::{is_incoming_transport_closed, v1::schema::*};
use serde_json::json;
use tokio::sync::{mpsc::UnboundedSender, oneshot};
use turnstep::{
    ApprovalRequest, Approver, CallContext, Decision, async_trait,
    mcp::{Answer, Elicitor, Question},
};

use super::Editor;

pub(super) enum Aside {
    Warning(String),
    Approval(Box<ApprovalRequest>, oneshot::Sender<Decision>),
    Form(Question, oneshot::Sender<Answer>),
}

/// Passes each to the loop that follows the turn, so that it comes after the events before it.
#[derive(Clone)]
pub(super) struct Asides(pub(super) UnboundedSender<Aside>);

impl Asides {
    pub(super) fn warn(&self, warning: &str) {
        let _ = self.0.send(Aside::Warning(warning.to_owned()));
    }

    async fn ask<T>(&self, aside: impl FnOnce(oneshot::Sender<T>) -> Aside) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.send(aside(reply)).ok()?;
        answer.await.ok()
    }
}

#[async_trait]
impl Approver for Asides {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        let decision = self.ask(|reply| Aside::Approval(request.clone().into(), reply)).await;
        decision.unwrap_or(Decision::NobodyToAsk)
    }
}

#[async_trait]
impl Elicitor for Asides {
    async fn answer(&self, question: Question, _: &CallContext) -> Answer {
        self.ask(|reply| Aside::Form(question, reply)).await.unwrap_or(Answer::Cancel)
    }
}

impl Editor {
    /// There is no decision if the editor says that the turn is cancelled, or has gone.
    pub(super) async fn approve(
        &self,
        call: ToolCallUpdate,
        choices: Vec<(Decision, String)>,
    ) -> Option<Decision> {
        let options: Vec<_> = choices.iter().map(|(it, words)| option(*it, words)).collect();
        let id = call.tool_call_id.clone();
        let request = RequestPermissionRequest::new(self.session.clone(), call, options.clone());
        let chosen = match self.connection.send_request(request).block_task().await {
            Ok(RequestPermissionResponse {
                outcome: RequestPermissionOutcome::Selected(it),
                ..
            }) => it,
            Err(error) if !is_incoming_transport_closed(&error) => {
                return Some(Decision::NobodyToAsk);
            }
            _ => return None,
        };
        let place = options.iter().position(|it| it.option_id == chosen.option_id);
        let decision = place.map_or(Decision::Refuse, |place| choices[place].0);
        if decision.allows() {
            let running = ToolCallUpdateFields::new().status(ToolCallStatus::InProgress);
            self.send([SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, running))]);
        }
        Some(decision)
    }

    /// There is no answer if the form cannot be shown, or the user dismisses it.
    pub(super) async fn fill_in(&self, question: Question) -> Option<Answer> {
        let scope = ElicitationSessionScope::new(self.session.clone());
        let form = ElicitationFormMode::new(scope, serde_json::from_value(question.schema).ok()?);
        let message = format!("The MCP server `{}` asks: {}", question.server, question.message);
        let asking = self.connection.send_request(CreateElicitationRequest::new(form, message));
        match asking.block_task().await.ok()?.action {
            ElicitationAction::Accept(it) => {
                let values = it.content.into_iter().flatten();
                Some(Answer::Accept(values.map(|(name, value)| (name, json!(value))).collect()))
            }
            ElicitationAction::Decline => Some(Answer::Decline),
            _ => None,
        }
    }
}

fn option(decision: Decision, words: &str) -> PermissionOption {
    let (id, kind) = match decision {
        Decision::AllowOnce => ("once", PermissionOptionKind::AllowOnce),
        Decision::AllowForScript => ("script", PermissionOptionKind::AllowAlways),
        Decision::AllowForTurn => ("turn", PermissionOptionKind::AllowAlways),
        Decision::AllowForSession => ("session", PermissionOptionKind::AllowAlways),
        _ => ("refuse", PermissionOptionKind::RejectOnce),
    };
    PermissionOption::new(id, turnstep_text::escape_controls(words), kind)
}
