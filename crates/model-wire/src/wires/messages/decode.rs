//! Decodes a stream of Anthropic's Messages into a reply.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use turn_core::{ModelError, Part, ToolCall, Usage};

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
                builder.show_reasoning(&content_block.thinking);
                builder.show_text(&content_block.text);
                self.blocks.push(Block { index, ..content_block });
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
        let parts = self.blocks.drain(..).filter_map(|block| block.into_part(builder));
        builder.reply.parts = parts.collect();
    }
}

/// The part of a content block that has arrived so far. Its type decides which fields are used.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Block {
    #[serde(skip)]
    index: Option<u64>,
    r#type: String,
    text: String,
    thinking: String,
    signature: Option<String>,
    data: String,
    id: Option<String>,
    name: String,
    input: Option<Box<RawValue>>,
    #[serde(skip)]
    streamed_input: String,
}

impl Block {
    fn add(&mut self, delta: Delta, builder: &mut ReplyBuilder<'_>) -> Result<(), ModelError> {
        let Delta { text, thinking, signature, partial_json } = delta;
        builder.count_bytes(text.len() + thinking.len() + signature.len() + partial_json.len())?;
        builder.show_reasoning(&thinking);
        builder.show_text(&text);
        self.text += &text;
        self.thinking += &thinking;
        *self.signature.get_or_insert_default() += &signature;
        self.streamed_input += &partial_json;
        Ok(())
    }

    fn into_part(self, builder: &ReplyBuilder<'_>) -> Option<Part> {
        let Self { text, thinking, signature, data, id, name, input, streamed_input, .. } = self;
        Some(match self.r#type.as_str() {
            "text" => Part::text(text),
            "thinking" => {
                let signature = signature.unwrap_or_default();
                let block =
                    json!({ "type": "thinking", "thinking": thinking, "signature": signature });
                Part::Reasoning { text: thinking, native: Some(builder.native(block)) }
            }
            "redacted_thinking" => {
                let block = json!({ "type": "redacted_thinking", "data": data });
                Part::Reasoning { text: String::new(), native: Some(builder.native(block)) }
            }
            "tool_use" => {
                let arguments = match input {
                    Some(input) if streamed_input.is_empty() => input.get().to_owned(),
                    _ => streamed_input,
                };
                Part::call(ToolCall::new(id.unwrap_or_default(), name, arguments))
            }
            _ => return None,
        })
    }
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
struct BlockStart {
    index: Option<u64>,
    content_block: Block,
}

#[derive(Deserialize)]
struct BlockDelta {
    index: Option<u64>,
    delta: Delta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    text: String,
    thinking: String,
    signature: String,
    partial_json: String,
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
            cost_usd: self.charge.total(),
        }
    }
}
