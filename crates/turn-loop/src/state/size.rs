//! How much of a window the history fills, until the provider has counted.

use turn_core::{Capabilities, Content, Item, Part, Reply, ToolOutput};

/// Providers charge for an image by its pixels, which they cap, not by its bytes.
const TOKENS_PER_IMAGE: usize = 1_600;

pub(crate) fn tokens_in(text: &str) -> usize {
    text.len().div_ceil(Capabilities::BYTES_PER_TOKEN)
}

pub(crate) fn tokens_in_reply(reply: &Reply) -> usize {
    let of_part = |part: &Part| match part {
        Part::Text { text, .. } | Part::Reasoning { text, .. } => tokens_in(text),
        Part::Call { call, .. } => tokens_in(&call.name) + tokens_in(&call.arguments),
        _ => 0,
    };
    reply.parts.iter().map(of_part).sum()
}

pub(crate) fn estimate(item: &Item) -> usize {
    match item {
        Item::User(text) | Item::World(text) => tokens_in(text),
        Item::Attachments(files) => files.len() * TOKENS_PER_IMAGE,
        Item::Reply(reply) => tokens_in_reply(reply),
        Item::Results(results) => results.iter().map(|it| estimate_output(&it.output)).sum(),
        _ => 0,
    }
}

pub(super) fn estimate_output(output: &ToolOutput) -> usize {
    let of_content = |content: &Content| match content {
        Content::Text { text } => tokens_in(text),
        _ => TOKENS_PER_IMAGE,
    };
    output.content.iter().map(of_content).sum()
}

/// No tokenizer needs fewer tokens than this. Replies are left out, as servers drop parts of them.
pub(super) fn words(item: &Item) -> usize {
    let count = |text: &str| text.split_ascii_whitespace().count();
    match item {
        Item::User(text) | Item::World(text) => count(text),
        Item::Results(results) => results.iter().map(|it| count(&it.output.to_text())).sum(),
        _ => 0,
    }
}
