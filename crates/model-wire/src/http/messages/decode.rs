use serde::{Deserialize, de::IgnoredAny};
use serde_json::{json, value::RawValue};
use turn_core::{ModelError, Part, ToolCall, Usage};

use crate::http::{
    codec::{Decoder, Progress},
    draft::Draft,
    failure,
    json::parse,
};

/// Reads a Messages stream.
#[derive(Default)]
pub(super) struct Events {
    blocks: Vec<Block>,
    tokens: Tokens,
}

impl Decoder for Events {
    fn event(
        &mut self,
        name: &str,
        data: &str,
        draft: &mut Draft<'_>,
    ) -> Result<Progress, ModelError> {
        if name == "content_block_stop" {
            return Ok(Progress::Streaming);
        }
        let event: Event<'_> = parse(data)?;
        let kind = event.r#type.unwrap_or(name);
        if kind == "error" || event.error.is_some() {
            return Err(failure::reported(data));
        }
        match kind {
            "message_start" => {
                draft.count_tokens(self.tokens.update(parse::<Start>(data)?.message.usage))
            }
            "content_block_start" => {
                let BlockStart { index, content_block } = parse(data)?;
                Draft::check_room(self.blocks.len())?;
                draft.count(data.len())?;
                draft.show_reasoning(&content_block.thinking);
                draft.show_text(&content_block.text);
                self.blocks.push(Block { index, ..content_block });
            }
            "content_block_delta" => {
                let BlockDelta { index, delta } = parse(data)?;
                let block = self.blocks.iter_mut().rfind(|block| block.index == index);
                let block = block.ok_or_else(|| failure::malformed("its block never began"))?;
                block.add(delta, draft)?;
            }
            "message_delta" => {
                let MessageDelta { delta, usage } = parse(data)?;
                draft.count_tokens(self.tokens.update(usage));
                draft.stop = delta.and_then(|delta| delta.stop_reason).or(draft.stop.take());
            }
            "message_stop" if draft.stop.is_some() || !self.blocks.is_empty() => {
                return Ok(Progress::Ended);
            }
            "message_stop" => return Err(failure::ended_early()),
            _ => {}
        }
        Ok(Progress::Streaming)
    }

    fn finish(&mut self, draft: &mut Draft<'_>) {
        let parts = self.blocks.drain(..).filter_map(|block| block.into_part(draft));
        draft.reply.parts = parts.collect();
    }
}

/// A block so far. Its type says which fields it uses.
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
    fn add(&mut self, delta: Delta, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        let Delta { text, thinking, signature, partial_json } = delta;
        draft.count(text.len() + thinking.len() + signature.len() + partial_json.len())?;
        draft.show_reasoning(&thinking);
        draft.show_text(&text);
        self.text += &text;
        self.thinking += &thinking;
        *self.signature.get_or_insert_default() += &signature;
        self.streamed_input += &partial_json;
        Ok(())
    }

    fn into_part(self, draft: &Draft<'_>) -> Option<Part> {
        let Self { text, thinking, signature, data, id, name, input, streamed_input, .. } = self;
        Some(match self.r#type.as_str() {
            "text" => Part::text(text),
            "thinking" => {
                let signature = signature.unwrap_or_default();
                let block =
                    json!({ "type": "thinking", "thinking": thinking, "signature": signature });
                Part::Reasoning { text: thinking, native: Some(draft.native(block)) }
            }
            "redacted_thinking" => {
                let block = json!({ "type": "redacted_thinking", "data": data });
                Part::Reasoning { text: String::new(), native: Some(draft.native(block)) }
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

/// What every event has. The rest is read once the type is known.
#[derive(Deserialize)]
struct Event<'a> {
    r#type: Option<&'a str>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Start {
    message: Message,
}

#[derive(Deserialize)]
struct Message {
    usage: Option<Tokens>,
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
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Stop {
    stop_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Tokens {
    input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl Tokens {
    /// Counts are totals so far, and an event may leave any of them out.
    fn update(&mut self, newer: Option<Self>) -> Usage {
        let newer = newer.unwrap_or_default();
        self.input_tokens = newer.input_tokens.or(self.input_tokens);
        self.cache_creation_input_tokens =
            newer.cache_creation_input_tokens.or(self.cache_creation_input_tokens);
        self.cache_read_input_tokens =
            newer.cache_read_input_tokens.or(self.cache_read_input_tokens);
        self.output_tokens = newer.output_tokens.or(self.output_tokens);
        self.usage()
    }

    /// Unlike the other wires, this one leaves what was cached out of the input.
    fn usage(&self) -> Usage {
        let input =
            [self.input_tokens, self.cache_creation_input_tokens, self.cache_read_input_tokens];
        Usage {
            input_tokens: input.into_iter().flatten().fold(0, u64::saturating_add),
            cached_tokens: self.cache_read_input_tokens.unwrap_or(0),
            cache_write_tokens: self.cache_creation_input_tokens.unwrap_or(0),
            output_tokens: self.output_tokens.unwrap_or(0),
            cost_usd: None,
        }
    }
}
