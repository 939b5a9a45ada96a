//! The entries of a conversation, and the parts of a model's reply.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attachment, Content, ToolCall, ToolResult, Usage};

/// One entry of a conversation, independent of any provider's wire format.
///
/// A whole reply is one item, and all of its results are another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Item {
    /// A message from the user.
    User(String),
    /// The files that the user attached to the message that follows.
    Attachments(Vec<Attachment>),
    /// The runtime's description of the world, such as the environments and their instructions. The
    /// first such item describes everything, and later ones describe only what changed.
    World(String),
    /// A complete reply from the model.
    Reply(Reply),
    /// One result for each call in the preceding reply, in the order of the calls.
    Results(Vec<ToolResult>),
}

impl Item {
    /// Returns whether this item begins a new [exchange](crate::Piece::Exchange), as every reply
    /// with a call or with visible text does.
    pub fn starts_exchange(&self) -> bool {
        let Self::Reply(reply) = self else { return false };
        reply.parts.iter().any(|part| match part {
            Part::Call { .. } => true,
            Part::Text { text, .. } => !text.trim().is_empty(),
            Part::Reasoning { .. } => false,
        })
    }

    /// Returns the base64 data of each image and PDF in the item, in order.
    pub fn images(&self) -> impl Iterator<Item = &Arc<str>> {
        let results: &[ToolResult] = if let Self::Results(results) = self { results } else { &[] };
        let attachments: &[Attachment] =
            if let Self::Attachments(attachments) = self { attachments } else { &[] };
        let contents = results.iter().flat_map(|result| &result.output.content);
        let images = contents.filter_map(|content| match content {
            Content::Image { data, .. } => Some(data),
            Content::Text { .. } => None,
        });
        images.chain(attachments.iter().map(|attachment| &attachment.data))
    }
}

/// A reply that the model finished.
///
/// A reply with no calls and no text does not count as an answer, unless it has an empty text part.
/// Such a part means that the empty answer was requested, for example with a stop sequence.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    /// The reasoning, text and calls, in the order that the model produced them.
    pub parts: Vec<Part>,
    /// The tokens and cost of the request and the reply.
    #[serde(default)]
    pub usage: Usage,
}

impl Reply {
    /// Creates a reply that contains only `text`.
    pub fn text(text: impl Into<String>) -> Self {
        [Part::text(text)].into_iter().collect()
    }

    /// Sets the tokens and cost of the request and the reply.
    #[must_use]
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// Returns the text parts concatenated without separators, as they were streamed.
    pub fn to_text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// Returns the tool calls in order.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match part {
            Part::Call { call, .. } => Some(call),
            _ => None,
        })
    }
}

impl FromIterator<Part> for Reply {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        Self { parts: parts.into_iter().collect(), usage: Usage::default() }
    }
}

/// One part of a [`Reply`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// The model's reasoning.
    Reasoning {
        /// The part of the reasoning that the provider reveals.
        text: String,
        /// Data that the provider needs in later requests, such as a signature.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
    /// Text for the user.
    Text {
        /// The text.
        text: String,
        /// Data that the provider needs in later requests, such as a phase.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
    /// A tool call.
    Call {
        /// The call.
        #[serde(flatten)]
        call: ToolCall,
        /// Data that the provider needs in later requests, such as a signature.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
}

impl Part {
    /// Creates a text part.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), native: None }
    }

    /// Creates a part that holds a tool call.
    pub fn call(call: ToolCall) -> Self {
        Self::Call { call, native: None }
    }
}

/// Data that only the model that produced it understands. Requests to other models omit it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Native {
    /// Identifies the model that produced the data.
    pub origin: String,
    /// The data to send back to that model.
    pub data: Value,
}

impl Native {
    /// Creates data that is sent back only to the model that `origin` identifies.
    pub fn new(origin: impl Into<String>, data: Value) -> Self {
        Self { origin: origin.into(), data }
    }
}
