//! A conversation that is legal for one model, ready for a wire to encode.

use std::borrow::Cow;

use serde_json::Value;

pub(crate) enum Message<'a> {
    /// An update about the world, in the wire's system or developer role.
    System(&'a str),
    User(Vec<UserPart<'a>>),
    Assistant(Vec<AssistantPart<'a>>),
    /// The results of the calls in the preceding message.
    Results(Vec<CallResult<'a>>),
}

impl<'a> Message<'a> {
    pub(super) fn user_text(text: &'a str) -> Self {
        Self::User(vec![UserPart::Text(text.into())])
    }
}

pub(crate) enum UserPart<'a> {
    Text(Cow<'a, str>),
    Image(Media<'a>),
    Pdf { name: String, file: Media<'a> },
}

/// One part of a reply. Each `data` is what the target model itself attached to that part.
pub(crate) enum AssistantPart<'a> {
    Reasoning {
        text: &'a str,
        data: &'a Value,
    },
    Text {
        text: Cow<'a, str>,
        data: Option<&'a Value>,
        /// The text's citations, in the provider's own form.
        citations: Option<&'a Value>,
    },
    Call(Call<'a>),
    /// A call of one of the provider's own tools, or its result.
    ProviderTool {
        data: &'a Value,
        /// Whether this is a call that has no result in the same reply.
        is_unfinished: bool,
    },
}

impl<'a> AssistantPart<'a> {
    pub(super) fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text { text: text.into(), data: None, citations: None }
    }
}

pub(crate) struct Call<'a> {
    pub(crate) id: Cow<'a, str>,
    pub(crate) name: Cow<'a, str>,
    /// The text of a JSON object.
    pub(crate) arguments: Cow<'a, str>,
    /// The raw text of a free-form call, if the model supports such calls.
    pub(crate) free_form_text: Option<String>,
    /// The signature that the model requires with the call.
    pub(crate) signature: Option<Cow<'a, Value>>,
}

pub(crate) struct CallResult<'a> {
    pub(crate) call_id: Cow<'a, str>,
    pub(crate) tool_name: Cow<'a, str>,
    /// Whether the call has a [`free_form_text`](Call::free_form_text).
    pub(crate) is_free_form: bool,
    /// The result's text, which is never blank.
    pub(crate) text: String,
    pub(crate) images: Vec<Media<'a>>,
    pub(crate) is_error: bool,
}

/// An image or a file, in base64.
pub(crate) struct Media<'a> {
    pub(crate) media_type: &'a str,
    pub(crate) data: &'a str,
}

impl Media<'_> {
    pub(crate) fn to_data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }
}

/// What a wire's format can express, whichever model is behind it.
#[derive(Clone, Copy)]
pub(crate) struct WireRules {
    /// Whether a result can hold images. If not, they follow in a user message.
    pub(crate) images_in_results: bool,
    /// Whether a result has a flag for errors. Such a result can hold only text.
    pub(crate) flags_errors: bool,
    pub(crate) system_messages: SystemMessages,
}

/// Where a conversation may have system messages, if the model follows them.
#[derive(Clone, Copy)]
pub(crate) enum SystemMessages {
    Anywhere,
    /// Only after a user's turn, and directly before a reply.
    BeforeReplies,
    Nowhere,
}

pub(crate) fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// Joins the text parts of a user message, with a blank line between them.
pub(crate) fn user_text(parts: &[UserPart<'_>]) -> String {
    let texts = parts.iter().filter_map(|part| match part {
        UserPart::Text(text) => Some(&**text),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n\n")
}

/// Joins the text parts of a reply, as they were streamed.
pub(crate) fn assistant_text(parts: &[AssistantPart<'_>]) -> String {
    let texts = parts.iter().filter_map(|part| match part {
        AssistantPart::Text { text, .. } => Some(&**text),
        _ => None,
    });
    texts.collect()
}

pub(crate) fn calls<'a, 'b>(parts: &'b [AssistantPart<'a>]) -> impl Iterator<Item = &'b Call<'a>> {
    parts.iter().filter_map(|part| match part {
        AssistantPart::Call(call) => Some(call),
        _ => None,
    })
}
