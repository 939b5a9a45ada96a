//! Names the protocols that providers speak.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The protocol that a provider speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Wire {
    /// OpenAI's Responses.
    Responses,
    /// OpenAI's Chat Completions, which most compatible servers speak.
    Chat,
    /// Anthropic's Messages.
    Messages,
}

impl fmt::Display for Wire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Responses => "responses",
            Self::Chat => "chat",
            Self::Messages => "messages",
        })
    }
}
