//! Converts each item of a history into a message whose content the model accepts.

use std::{borrow::Cow, collections::HashMap};

use serde_json::{Map, Value, json};
use turn_core::{Attachment, Content, Item, Native, Part, Reply, ToolCall, ToolResult};

use super::{
    call_id,
    message::{
        self, AssistantPart, Call, CallResult, Media, Message, UserPart, WireRules, is_blank,
    },
    target::Target,
};

/// The native data of reasoning that arrived in `<think>` tags, and is sent back in them.
pub(crate) const IN_THINK_TAGS: &str = "think_tags";

const MAX_IMAGE_BYTES: usize = 5 << 20;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Converts the items of one exchange, in order.
pub(super) struct Converter<'a> {
    target: &'a Target,
    rules: WireRules,
    /// The calls so far, keyed by their ids in the history.
    calls: HashMap<&'a str, SentCall<'a>>,
}

/// The details of a call that its result must repeat.
#[derive(Clone, Default)]
struct SentCall<'a> {
    id: Cow<'a, str>,
    name: Cow<'a, str>,
    is_free_form: bool,
}

impl<'a> Converter<'a> {
    pub(super) fn new(target: &'a Target, rules: WireRules) -> Self {
        Self { target, rules, calls: HashMap::new() }
    }

    /// Returns `None` for an item that has no content, since providers reject an empty message.
    pub(super) fn convert(&mut self, item: &'a Item) -> Option<Message<'a>> {
        match item {
            Item::World(text) if !is_blank(text) => Some(Message::System(text)),
            Item::User(text) if !is_blank(text) => Some(Message::user_text(text)),
            // Without this message, the request could end with the model's own reply.
            Item::User(_) => Some(Message::user_text("(empty message)")),
            Item::Attachments(files) if !files.is_empty() => {
                Some(Message::User(files.iter().flat_map(|file| self.attachment(file)).collect()))
            }
            Item::Reply(reply) if item.starts_exchange() => {
                Some(Message::Assistant(self.reply(reply)))
            }
            Item::Results(results) if !results.is_empty() => {
                Some(Message::Results(results.iter().map(|result| self.result(result)).collect()))
            }
            _ => None,
        }
    }

    /// Returns the file after its name, or only a note if the model cannot be shown it.
    fn attachment(&self, attachment: &'a Attachment) -> Vec<UserPart<'a>> {
        let Attachment { name, media_type, data, .. } = attachment;
        let file = Media { media_type, data };
        let part = if attachment.is_pdf() {
            // OpenAI recognises a PDF by the ending of its name.
            let name = format!("{}.pdf", name.strip_suffix(".pdf").unwrap_or(name));
            self.target.profile.pdfs.then_some(UserPart::Pdf { name, file })
        } else {
            self.can_show(&file).then_some(UserPart::Image(file))
        };
        let remark = if part.is_some() { ":" } else { ", which you cannot see." };
        let label = UserPart::Text(format!("Attached: {name:?}{remark}").into());
        [label].into_iter().chain(part).collect()
    }

    /// Leaves out blank text, other models' reasoning, and reasoning that led to nothing.
    fn reply(&mut self, reply: &'a Reply) -> Vec<AssistantPart<'a>> {
        let mut parts = Vec::new();
        for part in &reply.parts {
            match part {
                Part::Reasoning { text, native } => {
                    let data = self.target.own_data(native);
                    parts.extend(data.map(|data| AssistantPart::Reasoning { text, data }));
                }
                Part::Text { text, native } if !is_blank(text) => {
                    let data = self.target.own_data(native);
                    let citations =
                        self.provider_tool_data(native).and_then(|it| it.get("citations"));
                    parts.push(AssistantPart::Text { text: text.into(), data, citations });
                }
                Part::ProviderCall { call, native } => {
                    if let Some(data) = self.provider_tool_data(native) {
                        let is_unfinished = !has_provider_result(reply, &call.id);
                        parts.push(AssistantPart::ProviderTool { data, is_unfinished });
                    }
                }
                Part::ProviderResult { native, .. } => {
                    if let Some(data) = self.provider_tool_data(native) {
                        parts.push(AssistantPart::ProviderTool { data, is_unfinished: false });
                    }
                }
                Part::Call { call, native } => {
                    parts.push(AssistantPart::Call(self.call(call, native)))
                }
                _ => {}
            }
        }
        while matches!(parts.last(), Some(AssistantPart::Reasoning { .. })) {
            parts.pop();
        }
        restore_think_tags(&mut parts);
        self.sign_foreign_calls(&mut parts);
        parts
    }

    /// Returns what belongs to the provider's own tools, if this model produced it and still has them.
    fn provider_tool_data(&self, native: &'a Option<Native>) -> Option<&'a Value> {
        self.target.own_data(native).filter(|_| !self.target.provider_tools.is_empty())
    }

    fn call(&mut self, call: &'a ToolCall, native: &'a Option<Native>) -> Call<'a> {
        let own_data = self.target.own_data(native);
        let id = match own_data {
            // Some servers read their own ids, which may have any form.
            Some(_) => Cow::Borrowed(call.id.as_str()),
            None => call_id::convert(&call.id, self.target.profile.call_ids),
        };
        let name = call_id::name(&call.name);
        let free_form_text =
            if self.target.profile.free_form_tools { call.free_form_text() } else { None };
        let is_free_form = free_form_text.is_some();
        self.calls.insert(&call.id, SentCall { id: id.clone(), name: name.clone(), is_free_form });
        let signature = own_data.filter(|data| !data.is_null()).map(Cow::Borrowed);
        Call {
            id,
            name,
            arguments: arguments_as_object(&call.arguments),
            free_form_text,
            signature,
        }
    }

    /// A model that requires signatures signs at least one call in each of its own replies.
    fn sign_foreign_calls(&self, parts: &mut [AssistantPart<'a>]) {
        let signature = &self.target.profile.call_signature;
        if signature.is_empty() || message::calls(parts).any(|call| call.signature.is_some()) {
            return;
        }
        for part in parts {
            if let AssistantPart::Call(call) = part {
                call.signature = Some(Cow::Owned(signature.clone().into()));
            }
        }
    }

    fn result(&self, ToolResult { call_id, output, .. }: &'a ToolResult) -> CallResult<'a> {
        let may_have_images = !(output.is_error && self.rules.flags_errors);
        let (mut lines, mut images) = (Vec::<Cow<'_, str>>::new(), Vec::new());
        for content in &output.content {
            match content {
                Content::Text { text } => lines.push(text.into()),
                Content::Image { media_type, data } => {
                    let image = Media { media_type, data };
                    if may_have_images && self.can_show(&image) {
                        images.push(image);
                        lines.push(format!("[image {}]", images.len()).into());
                    } else {
                        lines.push(format!("[an image ({media_type}) that you cannot see]").into());
                    }
                }
                _ => {}
            }
        }
        let mut text = lines.join("\n");
        if is_blank(&text) {
            text = "(no output)".to_owned();
        }
        if output.is_error && !self.rules.flags_errors {
            text.insert_str(0, "Error: ");
        }
        let SentCall { id, name, is_free_form } = match self.calls.get(call_id.as_str()) {
            Some(call) => call.clone(),
            None => SentCall {
                id: call_id::convert(call_id, self.target.profile.call_ids),
                ..SentCall::default()
            },
        };
        CallResult {
            call_id: id,
            tool_name: name,
            is_free_form,
            text,
            images,
            is_error: output.is_error,
        }
    }

    fn can_show(&self, image: &Media<'_>) -> bool {
        self.target.profile.images
            && IMAGE_TYPES.contains(&image.media_type)
            && (1..=MAX_IMAGE_BYTES).contains(&image.data.len())
    }
}

fn has_provider_result(reply: &Reply, id: &str) -> bool {
    let is_result =
        |part: &Part| matches!(part, Part::ProviderResult { call_id, .. } if call_id == id);
    reply.parts.iter().any(is_result)
}

/// Puts reasoning that arrived in `<think>` tags back at the start of the reply's text.
fn restore_think_tags(parts: &mut Vec<AssistantPart<'_>>) {
    let is_in_tags = |part: &AssistantPart<'_>| match part {
        AssistantPart::Reasoning { data, .. } => **data == IN_THINK_TAGS,
        _ => false,
    };
    let Some(index) = parts.iter().position(is_in_tags) else { return };
    let AssistantPart::Reasoning { text, .. } = parts.remove(index) else { return };
    let block = format!("<think>{text}</think>\n\n");
    match parts.get_mut(index) {
        Some(AssistantPart::Text { text, .. }) => text.to_mut().insert_str(0, &block),
        _ => parts.insert(index, AssistantPart::text(block)),
    }
}

/// Returns a call's arguments as a JSON object. Broken arguments are quoted inside one, so that the
/// model can see its mistake.
fn arguments_as_object(text: &str) -> Cow<'_, str> {
    let is_an_object = |text: &str| serde_json::from_str::<Map<String, Value>>(text).is_ok();
    if matches!(text.trim(), "" | "null") {
        return "{}".into();
    }
    if is_an_object(text) {
        return text.into();
    }
    match serde_json::from_str::<String>(text) {
        Ok(unquoted) if is_an_object(&unquoted) => unquoted.into(),
        _ => json!({ "invalid_arguments": text }).to_string().into(),
    }
}
