//! Asks for approval in the terminal.

use std::io::Write;

use tokio::sync::{mpsc, oneshot};
use turnstep::{ApprovalRequest, Approver, Decision, async_trait};

use super::{PLAIN, WARN, brief, labelled, status};

pub(super) type OpenApproval = (ApprovalRequest, oneshot::Sender<Decision>);

/// Passes each request to the console, which owns the keyboard.
pub(super) struct TerminalApprover(pub(super) mpsc::UnboundedSender<OpenApproval>);

#[async_trait]
impl Approver for TerminalApprover {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        let (reply, decision) = oneshot::channel();
        let _ = self.0.send((request.clone(), reply));
        decision.await.unwrap_or(Decision::Refuse)
    }
}

/// The whole detail is shown, and set off so that none of it can pass for our own words.
pub(super) fn show(request: &ApprovalRequest) {
    labelled(WARN, "approval", &request.tool);
    request.detail.split('\n').for_each(|line| status(PLAIN, &format!("  | {line}")));
    if !request.reason.is_empty() {
        status(PLAIN, &brief(&request.reason, 400));
    }
    prompt();
}

pub(super) fn prompt() {
    let _ = write!(anstream::stderr(), "Allow? [y] once, [a] for this turn, [n] no: ");
}

pub(super) fn decision(line: &str) -> Option<Decision> {
    match line.to_lowercase().as_str() {
        "y" | "yes" => Some(Decision::AllowOnce),
        "a" | "always" => Some(Decision::AllowForTurn),
        "n" | "no" => Some(Decision::Refuse),
        _ => None,
    }
}
