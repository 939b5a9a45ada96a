use std::mem;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use turn_core::{ModelError, Part, Usage};

use super::calls::{Calls, Fragment};
use crate::http::{
    codec::{Decoder, Progress},
    draft::Draft,
    failure,
    json::parse,
};

/// Reads a Chat Completions stream.
#[derive(Default)]
pub(super) struct Chunks {
    reasoning: String,
    reasoning_field: Option<&'static str>,
    text: String,
    calls: Calls,
    finished: bool,
}

impl Decoder for Chunks {
    fn event(
        &mut self,
        _: &str,
        data: &str,
        draft: &mut Draft<'_>,
    ) -> Result<Progress, ModelError> {
        if data == "[DONE]" {
            // Some servers give no finish reason, but with no reply either, something broke.
            if !self.finished && self.text.is_empty() && self.calls.is_empty() {
                return Err(failure::ended_early());
            }
            return Ok(Progress::Ended);
        }
        let chunk: Chunk<'_> = parse(data)?;
        if chunk.error.is_some() || chunk.object == Some("error") {
            return Err(failure::reported(data));
        }
        if let Some(tokens) = chunk.usage {
            draft.reply.usage = tokens.into();
        }
        if let Some(choice) = chunk.choices.into_iter().flatten().find(Choice::is_first) {
            if choice.error.is_some() {
                return Err(failure::reported(data));
            }
            self.add(choice.delta.unwrap_or_default(), draft)?;
            if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
                failure::check_stop(&reason)?;
                self.finished = true;
            }
        }
        Ok(if self.finished { Progress::Finished } else { Progress::Streaming })
    }

    fn finish(&mut self, draft: &mut Draft<'_>) {
        let Self { reasoning, reasoning_field, text, calls, .. } = mem::take(self);
        let native = reasoning_field.map(|field| draft.native(json!({ "field": field })));
        let reasoning = native.is_some().then_some(Part::Reasoning { text: reasoning, native });
        let parts = reasoning.into_iter().chain([Part::text(text)]).chain(calls.into_parts(draft));
        draft.reply.parts = parts.collect();
    }
}

impl Chunks {
    fn add(&mut self, delta: Delta<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        // A server that sends both fields sends the same words in each.
        let fields =
            [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
        let mut fields = fields.into_iter().filter_map(|(field, text)| Some((field, text?)));
        if let Some((field, text)) = fields.find(|(_, text)| !text.is_empty()) {
            draft.count(text.len())?;
            draft.show_reasoning(&text);
            self.reasoning += &text;
            self.reasoning_field.get_or_insert(field);
        }
        for text in [delta.content, delta.refusal].into_iter().flatten() {
            draft.count(text.len())?;
            draft.show_text(&text);
            self.text += &text;
        }
        let mut fragments = delta.tool_calls.into_iter().flatten();
        fragments.try_for_each(|fragment| self.calls.add(fragment, draft))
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
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    #[serde(borrow)]
    tool_calls: Option<Vec<Fragment<'a>>>,
}

#[derive(Deserialize)]
struct Tokens {
    prompt_tokens: Option<u64>,
    prompt_tokens_details: Option<Cached>,
    /// DeepSeek's name for the cached tokens.
    prompt_cache_hit_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Cached {
    cached_tokens: Option<u64>,
}

impl From<Tokens> for Usage {
    fn from(tokens: Tokens) -> Self {
        let cached = tokens.prompt_tokens_details.and_then(|details| details.cached_tokens);
        Self {
            input_tokens: tokens.prompt_tokens.unwrap_or(0),
            cached_tokens: cached.or(tokens.prompt_cache_hit_tokens).unwrap_or(0),
            output_tokens: tokens.completion_tokens.unwrap_or(0),
        }
    }
}
