use serde_json::Value;
use turn_core::ApprovalRequest;

use crate::Tool;

/// How a tool asks for the user's word. See [`Tool::needs_approval`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Approval {
    subject: String,
    remedy: String,
}

impl Approval {
    /// A standing approval lasts while the tool's name, description and schema stay the same.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a standing approval also end when `extra` changes, such as who serves the tool.
    pub fn subject(self, extra: impl Into<String>) -> Self {
        Self { subject: extra.into(), ..self }
    }

    /// Says in a sentence how to allow the tool ahead of time, for when nobody can be asked.
    pub fn remedy(self, text: impl Into<String>) -> Self {
        Self { remedy: text.into(), ..self }
    }

    /// A standing approval that was given for one `reason` does not cover another.
    pub(crate) fn request(&self, tool: &Tool, arguments: &Value, reason: &str) -> ApprovalRequest {
        // The process that receives the answer may keep keys in another order than this one.
        let mut arguments = arguments.clone();
        arguments.sort_all_objects();
        let mut request = ApprovalRequest::new(tool.name(), arguments.to_string());
        request.subject =
            format!("{} {} {} {reason}", tool.name(), tool.contract_id(), self.subject);
        request.reason = reason.to_owned();
        request.remedy.clone_from(&self.remedy);
        request
    }
}
