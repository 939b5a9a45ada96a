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
    reply::{Charge, ReplyBuilder, output_tokens, parse},
};

/// Reads a Chat Completions stream.
#[derive(Default)]
pub(super) struct Chunks {
    reasoning: Reasoning,
    text: String,
    calls: Calls,
}

impl Decoder for Chunks {
    fn event(
        &mut self,
        _: &str,
        data: &str,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<Progress, ModelError> {
        if data == "[DONE]" {
            // Some servers give no finish reason, but with no reply either, something broke.
            if builder.stop_reason.is_none() && self.text.is_empty() && self.calls.is_empty() {
                return Err(failure::ended_early());
            }
            return Ok(Progress::Ended);
        }
        let chunk: Chunk<'_> = parse(data)?;
        if chunk.error.is_some() || chunk.object == Some("error") {
            return Err(failure::reported(data));
        }
        if let Some(tokens) = chunk.usage {
            builder.set_usage(tokens.into());
        }
        if let Some(choice) = chunk.choices.into_iter().flatten().find(Choice::is_first) {
            if choice.error.is_some() {
                return Err(failure::reported(data));
            }
            self.add(choice.delta.unwrap_or_default(), builder)?;
            builder.stop_reason =
                builder.stop_reason.take().or(choice.finish_reason.filter(|it| !it.is_empty()));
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

impl Chunks {
    fn add(&mut self, delta: Delta<'_>, builder: &mut ReplyBuilder<'_>) -> Result<(), ModelError> {
        // A server that sends both fields sends the same words in each.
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
        for words in [delta.content, delta.refusal.map(Value::String)].into_iter().flatten() {
            self.add_words(&words, false, builder)?;
        }
        let mut fragments = delta.tool_calls.into_iter().flatten();
        fragments.try_for_each(|fragment| self.calls.add(fragment, builder))
    }

    /// Mistral's may be a list of parts, of which some hold its thinking.
    fn add_words(
        &mut self,
        words: &Value,
        is_thinking: bool,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        match words {
            Value::String(text) if is_thinking => self.reasoning.add(None, text, builder),
            Value::String(text) => {
                builder.count_bytes(text.len())?;
                builder.show_text(text);
                self.text += text;
                Ok(())
            }
            Value::Array(parts) => parts.iter().try_for_each(|part| {
                self.add_words(&part["thinking"], true, builder)?;
                self.add_words(&part["text"], is_thinking, builder)
            }),
            _ => Ok(()),
        }
    }
}

#[derive(Deserialize)]
struct Chunk<'a> {
    object: Option<&'a str>,
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Tokens>,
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
    /// DeepSeek wants this field back even if it was `null`, so that counts as empty.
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

#[derive(Deserialize)]
struct Tokens {
    prompt_tokens: Option<u64>,
    prompt_tokens_details: Option<Cached>,
    /// DeepSeek's name for the cached tokens.
    prompt_cache_hit_tokens: Option<u64>,
    /// Kimi's name for the cached tokens.
    cached_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    #[serde(flatten)]
    charge: Charge,
}

#[derive(Default, Deserialize)]
struct Cached {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

impl From<Tokens> for Usage {
    fn from(tokens: Tokens) -> Self {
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
        }
    }
}
