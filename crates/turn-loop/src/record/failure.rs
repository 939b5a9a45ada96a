//! The record of an attempt that brought no usable reply.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use turn_core::{ModelError, ModelErrorKind, Usage};

use super::is_default;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Failure {
    pub(crate) reason: String,
    /// The error. There is none if we abandoned the attempt ourselves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<StoredError>,
    /// The text that had streamed, which is kept if the turn stops here.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) text: String,
    /// What the provider counted, or our estimate if the reply stopped before its count.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) usage: Usage,
    /// Written by formats 2 to 4. See `upgrade.rs`.
    #[serde(skip_serializing)]
    pub(super) notice: Option<String>,
}

/// A [`ModelError`] without its message and its usage.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredError {
    kind: ModelErrorKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    is_lasting: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    may_be_about_content: bool,
}

impl Failure {
    pub(crate) fn of(error: &ModelError) -> Self {
        let in_millis = |wait: Duration| u64::try_from(wait.as_millis()).unwrap_or(u64::MAX);
        let stored = StoredError {
            kind: error.kind,
            retry_after_ms: error.retry_after.map(in_millis),
            is_lasting: error.is_lasting,
            may_be_about_content: error.may_be_about_content,
        };
        let reason = error.message.clone();
        Self { reason, error: Some(stored), usage: error.usage, ..Self::default() }
    }

    pub(crate) fn abandoned(usage: Usage) -> Self {
        Self { reason: "its reply was abandoned".to_owned(), usage, ..Self::default() }
    }

    pub(crate) fn error(&self) -> Option<ModelError> {
        let stored = self.error?;
        let mut error = ModelError::new(stored.kind, &self.reason);
        error.retry_after = stored.retry_after_ms.map(Duration::from_millis);
        error.is_lasting = stored.is_lasting;
        error.may_be_about_content = stored.may_be_about_content;
        error.usage = self.usage;
        Some(error)
    }
}
