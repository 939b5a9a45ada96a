//! Asks for approval in the terminal.

use std::io::Write;

use tokio::sync::{mpsc, oneshot};
use turnstep::{ApprovalRequest, Approver, Decision, async_trait};

use super::{PLAIN, WARN, brief, labelled, status};

pub(super) type Question = (ApprovalRequest, oneshot::Sender<Decision>);

/// Passes each request to the console, which owns the keyboard.
pub(super) struct TerminalApprover(pub(super) mpsc::UnboundedSender<Question>);

#[async_trait]
impl Approver for TerminalApprover {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        let (reply, decision) = oneshot::channel();
        let _ = self.0.send((request.clone(), reply));
        decision.await.unwrap_or(Decision::Refuse)
    }
}

pub(super) fn show(request: &ApprovalRequest) {
    describe(&request.tool, &request.detail, &request.reason);
    prompt();
}

/// The whole detail is shown, and set off so that none of it can pass for our own words.
pub(super) fn describe(title: &str, detail: &str, reason: &str) {
    labelled(WARN, "approval", &brief(title, 200));
    detail.split('\n').for_each(|line| status(PLAIN, &format!("  | {line}")));
    if !reason.is_empty() {
        status(PLAIN, &brief(reason, 400));
    }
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
