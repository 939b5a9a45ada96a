//! Decodes a Chat Completions stream into a reply.

use std::mem;

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{Map, Value};
use turn_core::{ModelError, Part, Usage};

use super::{
    calls::{Calls, Fragment},
    reasoning::Reasoning,
};
use crate::{
    codec::{Decoder, Progress},
    failure,
    reply::{CacheCounts, Charge, ReplyBuilder, output_tokens, parse},
};

/// Collects the reasoning, the text and the calls of one reply.
#[derive(Default)]
pub(super) struct ChatDecoder {
    reasoning: Reasoning,
    text: String,
    calls: Calls,
}

impl Decoder for ChatDecoder {
    fn event(
        &mut self,
        _: &str,
        data: &str,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<Progress, ModelError> {
        if data == "[DONE]" {
            // Some servers send no finish reason. If there is no reply either, the stream broke.
            if builder.stop_reason.is_none() && self.text.is_empty() && self.calls.is_empty() {
                return Err(failure::ended_early());
            }
            return Ok(Progress::Ended);
        }
        let chunk: Chunk<'_> = parse(data)?;
        if chunk.error.is_some() || chunk.object == Some("error") {
            return Err(failure::from_error_event(data));
        }
        if let Some(tokens) = chunk.usage {
            builder.set_usage(tokens.into());
        }
        if let Some(choice) = chunk.choices.into_iter().flatten().find(Choice::is_first) {
            if choice.error.is_some() {
                return Err(failure::from_error_event(data));
            }
            self.add_delta(choice.delta.unwrap_or_default(), builder)?;
            if builder.stop_reason.is_none() {
                builder.stop_reason = choice.finish_reason.filter(|reason| !reason.is_empty());
            }
        }
        Ok(if builder.stop_reason.is_some() { Progress::Finished } else { Progress::Streaming })
    }

    fn finish(&mut self, builder: &mut ReplyBuilder<'_>) {
        let Self { reasoning, text, calls } = mem::take(self);
        let reasoning = reasoning.into_part(builder);
        let parts =
            reasoning.into_iter().chain([Part::text(text)]).chain(calls.into_parts(builder));
        builder.reply.parts = parts.collect();
    }
}

impl ChatDecoder {
    fn add_delta(
        &mut self,
        delta: Delta<'_>,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        // A server that sends both fields sends the same text in each, so only one is used.
        match (delta.reasoning_content, delta.reasoning.filter(|text| !text.is_empty())) {
            (Some(text), other) if !text.is_empty() || other.is_none() => {
                self.reasoning.add(Some("reasoning_content"), &text, builder)?;
            }
            (_, Some(text)) => self.reasoning.add(Some("reasoning"), &text, builder)?,
            _ => {}
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            self.reasoning.add_detail(detail, builder)?;
        }
        for content in [delta.content, delta.refusal.map(Value::String)].into_iter().flatten() {
            self.add_content(&content, false, builder)?;
        }
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.calls.add(fragment, builder)?;
        }
        Ok(())
    }

    /// Adds a delta's content. It is usually a string, but Mistral may send a list of parts, some
    /// of which hold its reasoning.
    fn add_content(
        &mut self,
        content: &Value,
        is_thinking: bool,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        match content {
            Value::String(text) if is_thinking => self.reasoning.add(None, text, builder),
            Value::String(text) => {
                builder.count_bytes(text.len())?;
                builder.show_text(text);
                self.text += text;
                Ok(())
            }
            Value::Array(parts) => {
                for part in parts {
                    self.add_content(&part["thinking"], true, builder)?;
                    self.add_content(&part["text"], is_thinking, builder)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

#[derive(Deserialize)]
struct Chunk<'a> {
    object: Option<&'a str>,
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<WireUsage>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    finish_reason: Option<String>,
    error: Option<IgnoredAny>,
}

impl Choice<'_> {
    fn is_first(&self) -> bool {
        self.index.unwrap_or(0) == 0
    }
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    content: Option<Value>,
    refusal: Option<String>,
    /// DeepSeek expects this field back even if it was `null`, so `null` is read as an empty
    /// string.
    #[serde(default, deserialize_with = "null_as_empty")]
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Map<String, Value>>>,
    #[serde(borrow)]
    tool_calls: Option<Vec<Fragment<'a>>>,
}

fn null_as_empty<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Ok(Some(Option::deserialize(field)?.unwrap_or_default()))
}

/// The token counts and the cost, as this wire reports them.
#[derive(Deserialize)]
struct WireUsage {
    prompt_tokens: Option<u64>,
    prompt_tokens_details: Option<CacheCounts>,
    /// DeepSeek's name for the cached tokens.
    prompt_cache_hit_tokens: Option<u64>,
    /// Kimi's name for the cached tokens.
    cached_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    #[serde(flatten)]
    charge: Charge,
}

impl From<WireUsage> for Usage {
    fn from(tokens: WireUsage) -> Self {
        let details = tokens.prompt_tokens_details.unwrap_or_default();
        Self {
            input_tokens: tokens.prompt_tokens.unwrap_or(0),
            cached_tokens: details
                .cached_tokens
                .or(tokens.prompt_cache_hit_tokens)
                .or(tokens.cached_tokens)
                .unwrap_or(0),
            cache_write_tokens: details.cache_write_tokens.unwrap_or(0),
            output_tokens: output_tokens(
                tokens.prompt_tokens,
                tokens.completion_tokens,
                tokens.total_tokens,
            ),
            cost_usd: tokens.charge.total(),
            ..Self::default()
        }
    }
}
