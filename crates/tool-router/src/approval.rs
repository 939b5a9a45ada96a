//! Describes how a tool asks for the user's approval.

use serde_json::Value;
use turn_core::{ApprovalRequest, Grant};

use crate::Tool;

/// The options for a tool that [needs approval](Tool::needs_approval).
///
/// The user can approve one call, or all calls of the tool for the rest of the turn. The latter is
/// called a standing approval.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Approval {
    subject: String,
    remedy: String,
    offers_session: bool,
}

impl Approval {
    /// Creates options under which a standing approval lasts while the tool's name, description and
    /// schema stay the same.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a standing approval also end when `extra` changes, such as the server behind the tool.
    pub fn subject(self, extra: impl Into<String>) -> Self {
        Self { subject: extra.into(), ..self }
    }

    /// Sets a sentence that explains how to allow the tool in advance. It is shown when nobody can
    /// be asked.
    pub fn remedy(self, text: impl Into<String>) -> Self {
        Self { remedy: text.into(), ..self }
    }

    /// Also lets the user give a standing approval for the rest of the session.
    pub fn offering_session(self) -> Self {
        Self { offers_session: true, ..self }
    }

    /// Builds the request for one call. `reason` is a hook's reason for asking, and may be empty. A
    /// standing approval that was given for one reason does not cover another.
    pub(crate) fn request(&self, tool: &Tool, arguments: &Value, reason: &str) -> ApprovalRequest {
        // The process that receives the answer may keep keys in another order than this one.
        let mut arguments = arguments.clone();
        arguments.sort_all_objects();
        let mut request = ApprovalRequest::new(tool.name(), arguments.to_string());
        request.subject =
            format!("{} {} {} {reason}", tool.name(), tool.contract_id(), self.subject);
        request.reason = reason.to_owned();
        request.remedy.clone_from(&self.remedy);
        if self.offers_session && reason.is_empty() {
            let name = tool.name().to_owned();
            request.for_session_label = "this tool for the session".to_owned();
            request.for_session.push(Grant::Tool { name, subject: request.subject.clone() });
        }
        request
    }
}
