//! Reads what the AI SDK's client sends. None of it is trusted.
//!
//! The client sends the whole conversation as it knows it. Only the last message is used: a user's for
//! its text and files, and an assistant's for its answers to what is open. The id of the message before it
//! shows whether the client has missed a turn. The history is the journal's.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::value::RawValue;
use turn_core::ToolOutput;
use turn_loop::{Continuation, OpenApproval, Prompt};

use crate::{ChatError, last_items::LastItems};

/// The most that a request's body may have. Give your framework the same limit.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;
/// The most that a message's text, a tool's output or the reason for a denial may have.
const MAX_TEXT_BYTES: usize = 1 << 20;
/// A user's message may have this many parts. Of an assistant's, only the last ones are read.
const MAX_PARTS: usize = 10_000;
const MAX_ID_BYTES: usize = 128;
const MAX_FILE_NAME_BYTES: usize = 1024;

pub(crate) struct Request {
    pub(crate) chat_id: String,
    pub(crate) action: Action,
}

pub(crate) enum Action {
    /// Sends a new message.
    Send(UserMessage),
    /// Replaces the message with the same id, and everything after it.
    Edit(UserMessage),
    /// Asks for another answer to `message`. `named_id` is the message that the user chose to regenerate.
    /// Without one, the client means the last turn.
    Regenerate { message: UserMessage, named_id: Option<String> },
    /// Asks for another answer in place of the reply with this id, whose prompt the client has not loaded.
    RegenerateReply { id: String },
    /// Answers the approvals and the calls that a turn is waiting for.
    Answer(Answers),
}

pub(crate) struct UserMessage {
    pub(crate) id: String,
    pub(crate) text: String,
    /// The id of the message before this one, if the client sent that and it is the assistant's.
    pub(crate) follows_reply: Option<String>,
    /// The name and the bytes of each file.
    files: Vec<(String, Vec<u8>)>,
}

/// The parts of the assistant's last message, as the client has them now.
pub(crate) struct Answers(Vec<ClientPart>);

impl Request {
    pub(crate) fn parse(body: &[u8]) -> Result<Self, ChatError> {
        check_size("a request", body.len(), MAX_REQUEST_BYTES)?;
        let body: Body<'_> = serde_json::from_slice(body).map_err(unreadable)?;
        let mut newest_first =
            body.messages.into_iter().flat_map(|it| it.items).chain(body.message).rev();
        let Some(last) = newest_first.next() else {
            let (Trigger::RegenerateMessage, Some(id)) = (body.trigger, body.message_id) else {
                return Err(bad("the request has no message"));
            };
            return Ok(Self { chat_id: body.id, action: Action::RegenerateReply { id } });
        };
        let last: ClientMessage<'_> = read(last)?;
        let previous = newest_first.next().and_then(|json| read::<ClientMessage<'_>>(json).ok());
        let follows_reply = previous.filter(|it| it.role == Role::Assistant).map(|it| it.id);

        let action = match (last.role, body.trigger, body.message_id) {
            (Role::Assistant, Trigger::SubmitMessage, _) => {
                Action::Answer(Answers(last.read_parts()?))
            }
            (Role::Assistant, Trigger::RegenerateMessage, _) => {
                return Err(bad("only the answer to a user's message can be regenerated"));
            }
            (Role::User, trigger, named_id) => {
                let message = UserMessage::new(last, follows_reply)?;
                match (trigger, named_id) {
                    (Trigger::RegenerateMessage, named_id) => {
                        Action::Regenerate { message, named_id }
                    }
                    (Trigger::SubmitMessage, Some(id)) if id == message.id => Action::Edit(message),
                    (Trigger::SubmitMessage, _) => Action::Send(message),
                }
            }
        };
        Ok(Self { chat_id: body.id, action })
    }
}

impl UserMessage {
    fn new(message: ClientMessage<'_>, follows_reply: Option<String>) -> Result<Self, ChatError> {
        if !message.parts.is_whole {
            return Err(bad(format!("a user's message may have at most {MAX_PARTS} parts")));
        }
        let (mut texts, mut files) = (Vec::new(), Vec::new());
        for part in message.read_parts()? {
            match part.r#type.as_str() {
                "text" => texts.push(part.text),
                "file" => files.push(part.into_file()?),
                _ => return Err(bad("a user's message may hold only text and files")),
            }
        }
        let text = texts.join("\n\n");
        check_size("a message's text", text.len(), MAX_TEXT_BYTES)?;
        if text.trim().is_empty() && files.is_empty() {
            return Err(bad("the message is empty"));
        }
        Ok(Self { id: message.id, text, follows_reply, files })
    }

    /// Returns the prompt for a message that the chat does not have yet.
    pub(crate) fn into_new_prompt(self) -> Result<Prompt, ChatError> {
        // The ids that the session makes have a dot, so the client can take none of them.
        check_id("a message's id", &self.id)?;
        let prompt = Prompt::new(&self.text).message_id(&self.id);
        Ok(self.attach_files_to(prompt))
    }

    pub(crate) fn attach_files_to(self, prompt: Prompt) -> Prompt {
        self.files.into_iter().fold(prompt, |prompt, (name, bytes)| prompt.attach(name, bytes))
    }
}

/// What the client has said about one open approval or call.
pub(crate) enum Answer {
    Approve,
    Deny(String),
    Result(ToolOutput),
}

impl Answer {
    pub(crate) fn add_to(self, continuation: Continuation, open: &OpenApproval) -> Continuation {
        match self {
            Self::Approve => continuation.approve(&open.id),
            Self::Deny(reason) => continuation.deny(&open.id, reason),
            Self::Result(output) => continuation.result(&open.id, output),
        }
    }
}

impl Answers {
    /// Returns the client's answer to `open`, if it has one of the kind that is needed.
    pub(crate) fn to(&self, open: &OpenApproval) -> Result<Option<Answer>, ChatError> {
        let Some(part) = self.0.iter().rfind(|part| part.tool_call_id == open.call_id()) else {
            return Ok(None);
        };
        let checked = |text: String| {
            check_size("an answer to a call", text.len(), MAX_TEXT_BYTES).map(|()| text)
        };
        Ok(Some(match (open.needs_result, part.state.as_str(), &part.approval) {
            // We wrote this outcome ourselves, while the call was queued behind another.
            (true, ..) if part.provider_executed == Some(true) => return Ok(None),
            (true, "output-available", _) => {
                let json = part.output.as_deref().map_or("null", RawValue::get);
                let text = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
                Answer::Result(ToolOutput::text(checked(text)?))
            }
            (true, "output-error", _) => {
                Answer::Result(ToolOutput::error(checked(part.error_text.clone())?))
            }
            (false, "approval-responded", Some(approval)) if approval.id == open.id => {
                match approval.approved {
                    Some(true) => Answer::Approve,
                    Some(false) => {
                        Answer::Deny(checked(approval.reason.clone().unwrap_or_default())?)
                    }
                    None => return Ok(None),
                }
            }
            _ => return Ok(None),
        }))
    }
}

pub(crate) fn check_id(what: &str, id: &str) -> Result<(), ChatError> {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_plain && (1..=MAX_ID_BYTES).contains(&id.len()) {
        return Ok(());
    }
    Err(bad(format!(
        "{what} must have 1 to {MAX_ID_BYTES} letters, digits, hyphens and underscores"
    )))
}

fn check_size(what: &'static str, bytes: usize, limit: usize) -> Result<(), ChatError> {
    if bytes > limit { Err(ChatError::TooLarge { what, limit }) } else { Ok(()) }
}

fn bad(reason: impl Into<String>) -> ChatError {
    ChatError::BadRequest(reason.into())
}

fn read<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<T, ChatError> {
    serde_json::from_str(json.get()).map_err(unreadable)
}

fn unreadable(error: serde_json::Error) -> ChatError {
    // serde quotes the value that it cannot use, which may be huge.
    let reason: String = error.to_string().chars().take(200).collect();
    bad(format!("the request cannot be read: {reason}"))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    id: String,
    #[serde(default)]
    trigger: Trigger,
    message_id: Option<String>,
    #[serde(borrow)]
    messages: Option<LastItems<'a, 2>>,
    /// The last message alone, which the AI SDK's guides send in place of `messages`.
    #[serde(borrow)]
    message: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Trigger {
    #[default]
    SubmitMessage,
    RegenerateMessage,
}

#[derive(Deserialize)]
struct ClientMessage<'a> {
    id: String,
    role: Role,
    #[serde(borrow)]
    parts: LastItems<'a, MAX_PARTS>,
}

impl ClientMessage<'_> {
    fn read_parts(&self) -> Result<Vec<ClientPart>, ChatError> {
        self.parts.items.iter().copied().map(read).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    User,
    Assistant,
}

/// A part of any type. Its type decides which fields are used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientPart {
    r#type: String,
    #[serde(default)]
    text: String,
    #[serde(default)]
    url: String,
    filename: Option<String>,
    #[serde(default)]
    tool_call_id: String,
    #[serde(default)]
    state: String,
    output: Option<Box<RawValue>>,
    #[serde(default)]
    error_text: String,
    approval: Option<ClientApproval>,
    provider_executed: Option<bool>,
}

#[derive(Deserialize)]
struct ClientApproval {
    id: String,
    approved: Option<bool>,
    reason: Option<String>,
}

impl ClientPart {
    /// Decodes a file. The server never fetches an address that a client names.
    fn into_file(self) -> Result<(String, Vec<u8>), ChatError> {
        let name = self.filename.unwrap_or_else(|| "file".to_owned());
        check_size("a file's name", name.len(), MAX_FILE_NAME_BYTES)?;
        let data = self.url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
        let bytes = data.and_then(|(_, data)| BASE64_STANDARD.decode(data).ok());
        Ok((name, bytes.ok_or_else(|| bad("a file must be a `data:` URL in base64"))?))
    }
}
