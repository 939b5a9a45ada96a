//! Fits a history to what providers accept, whoever wrote it.
//!
//! One entry that a provider rejects would fail every later request of the session. Each function
//! depends on its input alone, so a call and its result agree though they are encoded apart.

use std::borrow::Cow;

use serde_json::{Map, Value, json};
use turn_core::{Attachment, Capabilities, Content, Item, Part, Reply, ToolOutput};

const MAX_NAME: usize = 64;
const MAX_IMAGE: usize = 5 << 20;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// `text` as up to 64 letters, digits, underscores and hyphens.
pub(super) fn name(text: &str) -> Cow<'_, str> {
    if text.chars().all(is_plain) { id(text, MAX_NAME) } else { digest(text, MAX_NAME).into() }
}

/// `text` in up to `max` bytes. Its characters are kept, since some servers read their own ids.
pub(super) fn id(text: &str, max: usize) -> Cow<'_, str> {
    if (1..=max).contains(&text.len()) { text.into() } else { digest(text, max).into() }
}

/// The start of `text` and its FNV-1a hash, which unlike the standard hasher never changes.
fn digest(text: &str, max: usize) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = format!("_{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, step));
    let start = text.chars().map(|c| if is_plain(c) { c } else { '_' }).take(max - hash.len());
    start.chain(hash.chars()).collect()
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// A call's arguments as a JSON object. Broken ones are quoted, so the model can see its mistake.
pub(super) fn arguments(text: &str) -> Cow<'_, str> {
    let is_an_object = |text: &str| serde_json::from_str::<Map<String, Value>>(text).is_ok();
    if matches!(text.trim(), "" | "null") {
        "{}".into()
    } else if is_an_object(text) {
        text.into()
    } else if let Some(quoted) =
        serde_json::from_str::<String>(text).ok().filter(|it| is_an_object(it))
    {
        quoted.into()
    } else {
        json!({ "invalid_arguments": text }).to_string().into()
    }
}

/// The text of an item that goes as a user's message.
///
/// The world goes so too, because compatible servers allow a system message only at the start.
pub(super) fn user_text(item: &Item) -> Option<&str> {
    match item {
        Item::User(text) | Item::World(text) if !is_blank(text) => Some(text),
        // Without a message here, the request could end in the model's own reply.
        Item::User(_) => Some("(empty message)"),
        _ => None,
    }
}

/// One part of the message that holds a prompt's files.
pub(super) enum Attached<'a> {
    Text(String),
    Image(Image<'a>),
    Pdf { name: Cow<'a, str>, file: Image<'a> },
}

/// Each file after its name, or a note if this model cannot be shown it.
pub(super) fn attached<'a>(
    attachments: &'a [Attachment],
    capabilities: &Capabilities,
) -> impl Iterator<Item = Attached<'a>> {
    attachments.iter().flat_map(move |attachment| {
        let Attachment { name, media_type, data, .. } = attachment;
        let file = Image { media_type, data };
        let file = match attachment.is_pdf() {
            _ if !capabilities.accepts(attachment) => None,
            // OpenAI goes by the name's ending.
            true if name.ends_with(".pdf") => Some(Attached::Pdf { name: name.into(), file }),
            true => Some(Attached::Pdf { name: format!("{name}.pdf").into(), file }),
            false => file.is_legal().then_some(Attached::Image(file)),
        };
        let remark = if file.is_some() { ":" } else { ", which you cannot see." };
        [Attached::Text(format!("Attached: {name:?}{remark}"))].into_iter().chain(file)
    })
}

/// A reply's parts, without blank text and without reasoning that led to nothing.
pub(super) fn parts(reply: &Reply) -> impl Iterator<Item = &Part> {
    let blank = |part: &Part| matches!(part, Part::Text { text, .. } if is_blank(text));
    let spoken = |part: &Part| !blank(part) && !matches!(part, Part::Reasoning { .. });
    let end = reply.parts.iter().rposition(spoken).map_or(0, |last| last + 1);
    reply.parts[..end].iter().filter(move |part| !blank(part))
}

pub(super) fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// A tool's output as text that is never blank, and the images that the model can see.
pub(super) struct Output<'a> {
    pub(super) text: String,
    pub(super) images: Vec<Image<'a>>,
}

impl<'a> Output<'a> {
    pub(super) fn new(output: &'a ToolOutput, sees_images: bool) -> Self {
        let (mut lines, mut images) = (Vec::<Cow<'_, str>>::new(), Vec::new());
        for content in &output.content {
            match content {
                Content::Text { text } => lines.push(text.into()),
                Content::Image { media_type, data } => {
                    let image = Image { media_type, data };
                    if sees_images && image.is_legal() {
                        images.push(image);
                        lines.push(format!("[image {}]", images.len()).into());
                    } else {
                        lines.push(format!("[an image ({media_type}) that you cannot see]").into());
                    }
                }
                _ => {}
            }
        }
        let text = lines.join("\n");
        Self { text: if is_blank(&text) { "(no output)".into() } else { text }, images }
    }

    /// As [`Output::new`], for a wire that has no flag for an error.
    pub(super) fn with_error_in_text(output: &'a ToolOutput, sees_images: bool) -> Self {
        let mut this = Self::new(output, sees_images);
        if output.is_error {
            this.text.insert_str(0, "Error: ");
        }
        this
    }
}

pub(super) struct Image<'a> {
    pub(super) media_type: &'a str,
    pub(super) data: &'a str,
}

impl Image<'_> {
    pub(super) fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }

    fn is_legal(&self) -> bool {
        IMAGE_TYPES.contains(&self.media_type) && (1..=MAX_IMAGE).contains(&self.data.len())
    }
}
