//! Decodes Ollama's own stream, which has one JSON object per line, into a reply.

use std::mem;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use turn_core::{ModelError, Part, ToolCall, Usage};

use crate::{
    codec::{Decoder, Progress},
    failure,
    reply::{ReplyBuilder, parse},
};

/// Joins the lines of one reply into a message. Each tool call arrives complete, in a single line.
#[derive(Default)]
pub(super) struct OllamaDecoder {
    message: Message,
}

impl Decoder for OllamaDecoder {
    fn reads_lines(&self) -> bool {
        true
    }

    fn event(
        &mut self,
        _: &str,
        data: &str,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<Progress, ModelError> {
        let line: Line = parse(data)?;
        if line.error.is_some() {
            return Err(failure::from_error_event(data));
        }
        let Message { thinking, content, tool_calls } = line.message;
        let size = if tool_calls.is_empty() { thinking.len() + content.len() } else { data.len() };
        builder.count_bytes(size)?;
        builder.show_reasoning(&thinking);
        builder.show_text(&content);
        self.message.thinking += &thinking;
        self.message.content += &content;
        for call in tool_calls {
            ReplyBuilder::check_room(self.message.tool_calls.len())?;
            let arguments = call.function.arguments.as_deref().map_or("", RawValue::get);
            let index = self.message.tool_calls.len();
            builder.show_arguments(index, &call.id, &call.function.name, arguments);
            self.message.tool_calls.push(call);
        }

        let (input_tokens, output_tokens) = (line.prompt_eval_count, line.eval_count);
        builder.set_usage(Usage { input_tokens, output_tokens, ..Usage::default() });
        builder.stop_reason = line.done_reason;
        Ok(if line.done { Progress::Ended } else { Progress::Streaming })
    }

    fn finish(&mut self, builder: &mut ReplyBuilder<'_>) {
        let Message { thinking, content, tool_calls } = mem::take(&mut self.message);
        let native = Some(builder.native(Value::Null));
        let thinking = (!thinking.is_empty()).then_some(Part::Reasoning { text: thinking, native });
        let calls = tool_calls.into_iter().map(|Call { id, function }| {
            let arguments = function.arguments.as_deref().map_or("", RawValue::get);
            Part::call(ToolCall::new(id, function.name, arguments))
        });
        builder.reply.parts =
            thinking.into_iter().chain([Part::text(content)]).chain(calls).collect();
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    message: Message,
    done: bool,
    done_reason: Option<String>,
    prompt_eval_count: u64,
    eval_count: u64,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    thinking: String,
    content: String,
    tool_calls: Vec<Call>,
}

#[derive(Deserialize)]
struct Call {
    #[serde(default)]
    id: String,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    arguments: Option<Box<RawValue>>,
}
