use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attachment, Content, ToolCall, ToolResult, Usage};

/// One entry of a conversation, in no wire's format.
///
/// A reply is one item and so are its results, so that each item can be encoded on its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Item {
    /// What the user said.
    User(String),
    /// What the user attached to the words that follow.
    Attachments(Vec<Attachment>),
    /// What the runtime says of the world: all of it at first, then what changed.
    World(String),
    /// A complete reply of the model.
    Reply(Reply),
    /// One result for each call of the reply just before, in the calls' order.
    Results(Vec<ToolResult>),
}

impl Item {
    /// The base64 of each of its images and PDFs, in order.
    pub fn images(&self) -> impl Iterator<Item = &Arc<str>> {
        let (results, attachments) = match self {
            Self::Results(results) => (&results[..], &[][..]),
            Self::Attachments(attachments) => (&[][..], &attachments[..]),
            _ => Default::default(),
        };
        let contents = results.iter().flat_map(|it| &it.output.content);
        let images = contents.filter_map(|content| match content {
            Content::Image { data, .. } => Some(data),
            Content::Text { .. } => None,
        });
        images.chain(attachments.iter().map(|it| &it.data))
    }
}

/// A reply that the model finished.
///
/// One with no call and no words is no answer, unless it has an empty text part. That stands for
/// a silence that was asked for, as with a stop sequence.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// Reasoning, text and calls, in the model's order.
    pub parts: Vec<Part>,
    /// What the request and the reply cost.
    #[serde(default)]
    pub usage: Usage,
}

impl Reply {
    /// A reply that only says `text`.
    pub fn text(text: impl Into<String>) -> Self {
        [Part::text(text)].into_iter().collect()
    }

    /// The text parts, joined just as they were streamed.
    pub fn to_text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// The tool calls, in order.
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
    /// The model's thinking.
    Reasoning {
        /// As much of it as the provider shows.
        text: String,
        /// What the provider wants back, such as a signature.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
    /// Words for the user.
    Text {
        /// The words.
        text: String,
        /// What the provider wants back, such as a phase.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
    /// A tool call.
    Call {
        /// The call.
        #[serde(flatten)]
        call: ToolCall,
        /// What the provider wants back, such as a signature.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
}

impl Part {
    /// A text part.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), native: None }
    }

    /// A call part.
    pub fn call(call: ToolCall) -> Self {
        Self::Call { call, native: None }
    }
}

/// Data that means something only to the model that gave it. Any other leaves it out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Native {
    /// Who gave it.
    pub origin: String,
    /// What to give back.
    pub data: Value,
}
