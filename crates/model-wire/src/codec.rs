//! The traits that each wire implements. None of them does I/O.

use serde_json::Value;
use turn_core::{Head, ModelError, Request, ToolChanges, ToolSpec};

use crate::{
    profile::Profile,
    reply::ReplyBuilder,
    request::{
        Field, Target,
        json::List,
        message::{Message, WireRules},
    },
};

/// Encodes the requests of one wire, and creates the decoders for its replies.
pub(crate) trait Codec: Sync {
    /// Returns the path that follows the base URL.
    fn path(&self) -> &'static str;

    fn rules(&self) -> WireRules;

    /// Returns the top-level keys that every request has, unless the extra body replaces them.
    fn base_options(&self, profile: &Profile) -> Vec<(&'static str, Value)>;

    /// Returns the schema for an answer in this wire's form, if the wire can express it.
    fn answer_schema(&self, schema: &Value) -> Option<Field>;

    /// Writes everything before the first exchange, and leaves the conversation's list open.
    fn head(&self, target: &Target, head: Head<'_>, out: &mut Vec<u8>);

    /// Adds `messages` to the conversation.
    fn messages(&self, target: &Target, messages: &[Message<'_>], list: &mut List<'_>);

    /// Creates a decoder for one response.
    fn decoder(&self, target: &Target) -> Box<dyn Decoder>;

    /// Returns the encoder for appended changes to the tools, if the wire has a form for them.
    fn appending(&self) -> Option<&dyn AppendingCodec> {
        None
    }
}

/// One wire's part of a [`ToolAppender`](turn_core::ToolAppender).
pub(crate) trait AppendingCodec: Sync {
    /// Returns the rules for a request in this form, which may allow more than the plain form.
    fn rules(&self) -> WireRules;

    /// Writes the head of a request to which changes may be appended.
    fn head(&self, target: &Target, head: Head<'_>, out: &mut Vec<u8>);

    /// Adds the `messages` that come directly before a change.
    fn messages_before_changes(&self, target: &Target, messages: &[Message<'_>], list: List<'_>);

    /// Writes `changes` after those messages. `is_last` says whether they end the conversation.
    fn changes(&self, target: &Target, changes: &ToolChanges<'_>, is_last: bool, out: &mut Vec<u8>);

    /// Returns a `tool_choice` that allows only the `callable` tools, if one keeps the cache valid.
    fn tool_choice(&self, _target: &Target, _callable: &[ToolSpec]) -> Option<Value> {
        None
    }

    /// Returns the name and the value of a header that `request` needs, if it uses this form.
    fn header(&self, _request: &Request) -> Option<(&'static str, &'static str)> {
        None
    }
}

/// Turns the events of one response into a reply.
pub(crate) trait Decoder: Send {
    /// Returns whether the events are lines of JSON, instead of server-sent events.
    fn reads_lines(&self) -> bool {
        false
    }

    /// Handles one event. Its `name` may be empty.
    fn event(
        &mut self,
        name: &str,
        data: &str,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<Progress, ModelError>;

    /// Moves the parts that the decoder still holds into the reply, once the model has stopped.
    fn finish(&mut self, _builder: &mut ReplyBuilder<'_>) {}
}

/// How far a stream has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The model has not finished.
    Streaming,
    /// The model has finished, but the usage may still follow.
    Finished,
    /// Nothing more will follow.
    Ended,
}
