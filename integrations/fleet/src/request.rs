//! What a client can ask of a session. This is stored as JSON until it has been served.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use turnstep::{Continuation, OpenApproval, Prompt, ToolOutput, tools::IntoOutput};

use crate::error::Cause;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Prompt(Message),
    Steer(String),
    Continue(Decisions),
    Cancel,
}

impl Request {
    /// Whether it goes to a running turn, and does not wait for its end.
    pub(crate) fn interrupts(&self) -> bool {
        matches!(self, Self::Steer(_) | Self::Cancel)
    }
}

/// A prompt. Any string is one.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Message {
    text: String,
    /// Each with its name, and in base64.
    files: Vec<(String, String)>,
    pub(crate) answer_schema: Option<Value>,
}

impl Message {
    /// One that has only words.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), files: Vec::new(), answer_schema: None }
    }

    /// Attaches an image or a PDF, as [`Prompt::attach`] does.
    pub fn attach(mut self, name: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        self.files.push((name.into(), BASE64_STANDARD.encode(bytes)));
        self
    }

    /// Asks for an answer that is JSON, and fits this schema.
    pub fn answer_schema(self, schema: Value) -> Self {
        Self { answer_schema: Some(schema), ..self }
    }

    pub(crate) fn into_prompt(self) -> Result<Prompt, Cause> {
        self.files.into_iter().try_fold(Prompt::new(self.text), |prompt, (name, data)| {
            Ok(prompt.attach(name, BASE64_STANDARD.decode(data)?))
        })
    }
}

impl<S: Into<String>> From<S> for Message {
    fn from(text: S) -> Self {
        Self::new(text)
    }
}

/// The user's word on a paused turn's approvals, by their ids. What is left undecided stays open.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Decisions {
    approved: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    approved_for_script: BTreeSet<String>,
    denied: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    results: BTreeMap<String, ToolOutput>,
}

impl Decisions {
    /// None at all.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says yes, as [`Continuation::approve`] does.
    pub fn approve(mut self, id: impl Into<String>) -> Self {
        self.approved.insert(id.into());
        self
    }

    /// Approves a script's call and the same for the rest of that script, as
    /// [`Continuation::approve_for_script`] does.
    pub fn approve_for_script(mut self, id: impl Into<String>) -> Self {
        self.approved_for_script.insert(id.into());
        self
    }

    /// Says no, whatever else is said. The model is told the reason.
    pub fn deny(mut self, id: impl Into<String>, reason: impl Into<String>) -> Self {
        self.denied.insert(id.into(), reason.into());
        self
    }

    /// Supplies the result of a call that runs elsewhere, as [`Continuation::result`] does.
    pub fn result(mut self, id: impl Into<String>, output: impl IntoOutput) -> Self {
        self.results.insert(id.into(), output.into_output());
        self
    }

    /// Drops each answer that is not what one of the `open` calls is still waiting for.
    pub(crate) fn retain_for(&mut self, open: &[OpenApproval]) {
        let needs_result = |id: &str| Some(open.iter().find(|it| it.id == id)?.needs_result);
        self.approved.retain(|id| needs_result(id) == Some(false));
        self.approved_for_script.retain(|id| needs_result(id) == Some(false));
        self.results.retain(|id, _| needs_result(id) == Some(true));
        self.denied.retain(|id, _| needs_result(id).is_some());
    }

    pub(crate) fn into_continuation(self) -> Continuation {
        let mut continuation = Continuation::new();
        for id in self.approved {
            continuation = continuation.approve(id);
        }
        for id in self.approved_for_script {
            continuation = continuation.approve_for_script(id);
        }
        for (id, output) in self.results {
            continuation = continuation.result(id, output);
        }
        for (id, reason) in self.denied {
            continuation = continuation.deny(id, reason);
        }
        continuation
    }
}
