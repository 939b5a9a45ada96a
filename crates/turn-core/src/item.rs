//! The entries of a conversation, and the parts of a model's reply.

use std::{collections::HashSet, sync::Arc};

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
            Part::Call { .. } | Part::ProviderCall { .. } | Part::ProviderResult { .. } => true,
            Part::Text { text, .. } => !text.trim().is_empty(),
            Part::Reasoning { .. } | Part::Citation(_) => false,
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
            Content::Text { .. } | Content::UiData(_) => None,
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
    /// Whether the provider paused the reply while it ran its own tools. To get the rest, send the
    /// conversation again with this reply at its very end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_paused: bool,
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

    /// Returns the pages that the reply cites, each once, in order.
    pub fn citations(&self) -> impl Iterator<Item = &Citation> {
        let mut urls = HashSet::new();
        self.parts.iter().filter_map(move |part| match part {
            Part::Citation(citation) if urls.insert(&citation.url) => Some(citation),
            _ => None,
        })
    }
}

impl FromIterator<Part> for Reply {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        Self { parts: parts.into_iter().collect(), ..Self::default() }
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
    /// A call of one of the provider's own tools, such as its web search. The provider runs it.
    ProviderCall {
        /// The call.
        #[serde(flatten)]
        call: ToolCall,
        /// The provider's own form of the call, which goes back to it unchanged.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
    /// The result of such a call. If the reply with the call was paused, this is in the next reply.
    ProviderResult {
        /// The call's id.
        call_id: String,
        /// The provider's own form of the result, which goes back to it unchanged.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
    /// A source for the text before it.
    Citation(Citation),
}

impl Part {
    /// Returns the place for the data that only the part's own model understands, if it has one.
    pub fn native_mut(&mut self) -> Option<&mut Option<Native>> {
        match self {
            Self::Reasoning { native, .. }
            | Self::Text { native, .. }
            | Self::Call { native, .. }
            | Self::ProviderCall { native, .. }
            | Self::ProviderResult { native, .. } => Some(native),
            Self::Citation(_) => None,
        }
    }

    /// Creates a text part.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), native: None }
    }

    /// Creates a part that holds a tool call.
    pub fn call(call: ToolCall) -> Self {
        Self::Call { call, native: None }
    }
}

/// A web page that a reply cites. The page's author chose its title, so display that as plain text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Citation {
    /// The page's address.
    pub url: String,
    /// The page's title, which may be empty.
    pub title: String,
}

impl Citation {
    /// Creates a citation of the page at `url`.
    pub fn new(url: impl Into<String>, title: impl Into<String>) -> Self {
        Self { url: url.into(), title: title.into() }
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
