//! Decodes a stream of Anthropic's Messages into a reply.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use turn_core::{Capabilities, ModelError, Usage};

use super::block::{Block, Delta};
use crate::{
    codec::{Decoder, Progress},
    failure,
    reply::{Charge, ReplyBuilder, parse},
};

/// Collects the content blocks and the usage of one reply.
#[derive(Default)]
pub(super) struct MessagesDecoder {
    blocks: Vec<Block>,
    usage: WireUsage,
}

impl Decoder for MessagesDecoder {
    fn event(
        &mut self,
        name: &str,
        data: &str,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<Progress, ModelError> {
        if name == "content_block_stop" {
            self.end_block(builder);
            return Ok(Progress::Streaming);
        }
        let event: Event<'_> = parse(data)?;
        let kind = event.r#type.unwrap_or(name);
        if kind == "error" || event.error.is_some() {
            return Err(failure::from_error_event(data));
        }
        match kind {
            "message_start" => {
                builder.set_usage(self.usage.update(parse::<Start>(data)?.message.usage))
            }
            "content_block_start" => {
                let BlockStart { index, content_block } = parse(data)?;
                ReplyBuilder::check_room(self.blocks.len())?;
                builder.count_bytes(data.len())?;
                self.end_block(builder);
                let block = Block::begin(index, content_block, builder)?;
                if block.is_successful_search() {
                    builder.set_usage(add_estimated_search(builder.reply.usage, data.len()));
                }
                self.blocks.push(block);
            }
            "content_block_delta" => {
                let BlockDelta { index, delta } = parse(data)?;
                let block = self.blocks.iter_mut().rfind(|block| block.index == index);
                let block = block.ok_or_else(|| failure::malformed("its block never began"))?;
                block.add(delta, builder)?;
            }
            "message_delta" => {
                let MessageDelta { delta, usage } = parse(data)?;
                builder.set_usage(self.usage.update(usage));
                if let Some(Stop { stop_reason: Some(reason), stop_details }) = delta {
                    builder.stop_reason = Some(reason);
                    builder.stop_details = describe_refusal(&stop_details);
                }
            }
            "message_stop" if builder.stop_reason.is_some() || !self.blocks.is_empty() => {
                return Ok(Progress::Ended);
            }
            "message_stop" => return Err(failure::ended_early()),
            _ => {}
        }
        Ok(Progress::Streaming)
    }

    fn finish(&mut self, builder: &mut ReplyBuilder<'_>) {
        self.end_block(builder);
        let parts = self.blocks.drain(..).flat_map(|block| block.into_parts(builder));
        builder.reply.parts = parts.collect();
    }
}

impl MessagesDecoder {
    fn end_block(&mut self, builder: &mut ReplyBuilder<'_>) {
        if let Some(block) = self.blocks.last_mut() {
            block.end(builder);
        }
    }
}

/// Adds a search, and its results as input. The provider bills both even if the reply breaks off, but
/// counts them only at the end. That count then replaces this estimate.
fn add_estimated_search(mut usage: Usage, result_bytes: usize) -> Usage {
    usage.web_searches += 1;
    // If the prompt has not been counted either, the caller estimates the input.
    if usage.input_tokens > 0 {
        let result_tokens = result_bytes / Capabilities::BYTES_PER_TOKEN;
        usage.input_tokens = usage.input_tokens.saturating_add(result_tokens as u64);
    }
    Usage { is_estimate: true, ..usage }
}

/// The fields that are read from every event. The rest is parsed once the type is known.
#[derive(Deserialize)]
struct Event<'a> {
    r#type: Option<&'a str>,
    error: Option<IgnoredAny>,
}

/// The data of a `message_start` event.
#[derive(Deserialize)]
struct Start {
    message: Message,
}

#[derive(Deserialize)]
struct Message {
    usage: Option<WireUsage>,
}

#[derive(Deserialize)]
struct BlockStart<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    content_block: &'a RawValue,
}

#[derive(Deserialize)]
struct BlockDelta {
    index: Option<u64>,
    delta: Delta,
}

#[derive(Deserialize)]
struct MessageDelta {
    delta: Option<Stop>,
    usage: Option<WireUsage>,
}

#[derive(Deserialize)]
struct Stop {
    stop_reason: Option<String>,
    #[serde(default)]
    stop_details: Value,
}

/// Returns the policy and the explanation in a refusal's `stop_details`, if it has either.
fn describe_refusal(stop_details: &Value) -> Option<String> {
    let texts = ["category", "explanation"].map(|key| stop_details[key].as_str());
    let texts: Vec<_> = texts.into_iter().flatten().collect();
    (!texts.is_empty()).then(|| texts.join(": "))
}

/// The token counts and the cost, as this wire reports them.
#[derive(Default, Deserialize)]
struct WireUsage {
    input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    #[serde(default)]
    server_tool_use: Value,
    #[serde(flatten)]
    charge: Charge,
}

impl WireUsage {
    /// Merges in the counts of a newer event, and returns the usage so far. The counts are running
    /// totals, and an event may omit any of them.
    fn update(&mut self, newer: Option<Self>) -> Usage {
        let newer = newer.unwrap_or_default();
        self.input_tokens = newer.input_tokens.or(self.input_tokens);
        self.cache_creation_input_tokens =
            newer.cache_creation_input_tokens.or(self.cache_creation_input_tokens);
        self.cache_read_input_tokens =
            newer.cache_read_input_tokens.or(self.cache_read_input_tokens);
        self.output_tokens = newer.output_tokens.or(self.output_tokens);
        if !newer.server_tool_use.is_null() {
            self.server_tool_use = newer.server_tool_use;
        }
        if newer.charge.total().is_some() {
            self.charge = newer.charge;
        }
        self.to_usage()
    }

    /// Converts the counts. Unlike the other wires, this one omits cached tokens from
    /// `input_tokens`, so they are added here.
    fn to_usage(&self) -> Usage {
        let input =
            [self.input_tokens, self.cache_creation_input_tokens, self.cache_read_input_tokens];
        Usage {
            input_tokens: input.into_iter().flatten().fold(0, u64::saturating_add),
            cached_tokens: self.cache_read_input_tokens.unwrap_or(0),
            cache_write_tokens: self.cache_creation_input_tokens.unwrap_or(0),
            output_tokens: self.output_tokens.unwrap_or(0),
            web_searches: self.server_tool_use["web_search_requests"].as_u64().unwrap_or(0),
            cost_usd: self.charge.total(),
            is_estimate: false,
        }
    }
}
