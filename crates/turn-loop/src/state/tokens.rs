//! Estimates how many tokens something takes, until the provider has counted.

use turn_core::{Capabilities, Content, Item, Part, Reply, ToolOutput};

/// No server has a smaller window than this.
pub(super) const SMALLEST_WINDOW: usize = 2_048;

/// Providers charge for an image by its pixels, which they cap, and not by its bytes.
const TOKENS_PER_IMAGE: usize = 1_600;

pub(super) fn tokens_in(text: &str) -> usize {
    text.len().div_ceil(Capabilities::BYTES_PER_TOKEN)
}

pub(crate) fn tokens_in_reply(reply: &Reply) -> usize {
    let tokens_in_part = |part: &Part| match part {
        Part::Text { text, .. } | Part::Reasoning { text, .. } => tokens_in(text),
        Part::Call { call, .. } => tokens_in(&call.name) + tokens_in(&call.arguments),
        Part::ProviderResult { native: Some(native), .. } => tokens_in(&native.data.to_string()),
        _ => 0,
    };
    reply.parts.iter().map(tokens_in_part).sum()
}

pub(super) fn tokens_in_item(item: &Item) -> usize {
    match item {
        Item::User(text) | Item::World(text) => tokens_in(text),
        Item::Attachments(files) => files.len() * TOKENS_PER_IMAGE,
        Item::Reply(reply) => tokens_in_reply(reply),
        Item::Results(results) => results.iter().map(|it| tokens_in_output(&it.output)).sum(),
        _ => 0,
    }
}

pub(super) fn tokens_in_output(output: &ToolOutput) -> usize {
    let tokens_in_content = |content: &Content| match content {
        Content::Text { text } => tokens_in(text),
        _ => TOKENS_PER_IMAGE,
    };
    output.content.iter().map(tokens_in_content).sum()
}

/// Counts the words in an item. No tokenizer needs fewer tokens than that. Replies count as nothing,
/// because servers drop parts of them.
pub(super) fn word_count(item: &Item) -> usize {
    let count = |text: &str| text.split_ascii_whitespace().count();
    match item {
        Item::User(text) | Item::World(text) => count(text),
        Item::Results(results) => results.iter().map(|it| count(&it.output.to_text())).sum(),
        _ => 0,
    }
}
