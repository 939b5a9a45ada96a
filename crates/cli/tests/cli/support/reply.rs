//! Builds a scripted reply, and encodes it for each wire API.

use serde_json::{Value, json};

use super::Response;

#[derive(Clone, Default)]
pub(crate) struct Reply {
    text: String,
    calls: Vec<(String, Value)>,
    ending: Ending,
    /// Events to send in place of the text and the calls.
    events: Option<Vec<Value>>,
}

#[derive(Clone, Default, PartialEq)]
enum Ending {
    #[default]
    Complete,
    Cut,
    Stalled,
    Truncated,
    HttpError(u16, Option<&'static str>),
}

pub(crate) fn say(text: &str) -> Reply {
    Reply { text: text.to_owned(), ..Reply::default() }
}

pub(crate) fn call(tool: &str, arguments: Value) -> Reply {
    Reply::default().and_call(tool, arguments)
}

/// Returns a reply that consists of exactly these events.
pub(crate) fn stream_of(events: impl IntoIterator<Item = Value>) -> Reply {
    Reply { events: Some(events.into_iter().collect()), ..Reply::default() }
}

/// A call's id, tool and arguments.
type Call<'a> = (String, &'a str, String);

impl Reply {
    pub(crate) fn and_call(mut self, tool: &str, arguments: Value) -> Self {
        self.calls.push((tool.to_owned(), arguments));
        self
    }

    /// The connection closes before the last event.
    pub(crate) fn cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    /// The connection stays open, and the last event never comes.
    pub(crate) fn stalled(self) -> Self {
        Self { ending: Ending::Stalled, ..self }
    }

    /// The text is the message of an HTTP error.
    pub(crate) fn with_status(self, status: u16) -> Self {
        Self { ending: Ending::HttpError(status, None), ..self }
    }

    /// The text is the message of an HTTP error, which also has the provider's error code.
    pub(crate) fn with_code(self, status: u16, code: &'static str) -> Self {
        Self { ending: Ending::HttpError(status, Some(code)), ..self }
    }

    /// The limit on output tokens ends the text.
    pub(crate) fn truncated(self) -> Self {
        Self { ending: Ending::Truncated, ..self }
    }

    /// Encodes the reply for the API at `path`. The second call of the reply to request 7
    /// has the id `call_7_2`.
    pub(super) fn encode(&self, path: &str, request: usize) -> Response {
        if let Ending::HttpError(status, code) = self.ending {
            let error = json!({ "error": { "message": self.text, "code": code } });
            return Response::json(status, error);
        }
        let calls: Vec<Call> = (1..)
            .zip(&self.calls)
            .map(|(n, (tool, arguments))| {
                (format!("call_{request}_{n}"), tool.as_str(), arguments.to_string())
            })
            .collect();
        let (mut events, ending) = match path.split('?').next().unwrap() {
            "/v1/responses" => responses(&self.text, &calls),
            "/v1/chat/completions" => chat(&self.text, &calls),
            "/v1/messages" => messages(&self.text, &calls),
            _ => return Response::json(404, json!({})),
        };
        match self.ending {
            Ending::Complete => events.extend(ending),
            Ending::Truncated => events.extend(ending.iter().map(as_truncated)),
            _ => {}
        }
        let events = self.events.clone().unwrap_or(events);
        let frame = |event: &Value| match event.as_str() {
            Some(word) => format!("data: {word}\n\n"),
            None => format!("data: {event}\n\n"),
        };
        let (body, stalls) = (events.iter().map(frame).collect(), self.ending == Ending::Stalled);
        Response { status: 200, content_type: "text/event-stream", body, stalls }
    }
}

fn as_truncated(ending: &Value) -> Value {
    let incomplete = r#""incomplete","incomplete_details":{"reason":"max_output_tokens"}"#;
    let text = (ending.to_string())
        .replace("response.completed", "response.incomplete")
        .replace(r#""completed""#, incomplete)
        .replace(r#""stop""#, r#""length""#)
        .replace("end_turn", "max_tokens");
    serde_json::from_str(&text).unwrap()
}

/// The events that carry the reply, and those that end it.
type Events = (Vec<Value>, Vec<Value>);

fn responses(text: &str, calls: &[Call]) -> Events {
    let (mut events, mut output) = (Vec::new(), Vec::new());
    if !text.is_empty() {
        events.push(
            json!({ "type": "response.output_text.delta", "output_index": 0, "delta": text }),
        );
        let content = json!([{ "type": "output_text", "text": text }]);
        output.push(json!({ "type": "message", "role": "assistant", "content": content }));
    }
    for (id, name, arguments) in calls {
        output.push(
            json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments }),
        );
    }
    for (index, item) in output.iter().enumerate() {
        events.push(
            json!({ "type": "response.output_item.done", "output_index": index, "item": item }),
        );
    }
    let usage = json!({ "input_tokens": 10, "output_tokens": 5 });
    let response = json!({ "status": "completed", "output": output, "usage": usage });
    (events, vec![json!({ "type": "response.completed", "response": response })])
}

fn chat(text: &str, calls: &[Call]) -> Events {
    let chunk = |delta| json!({ "choices": [{ "index": 0, "delta": delta }] });
    let mut events = vec![chunk(json!({ "role": "assistant", "content": text }))];
    for (index, (id, name, arguments)) in calls.iter().enumerate() {
        let function = json!({ "name": name, "arguments": arguments });
        let call = json!({ "index": index, "id": id, "type": "function", "function": function });
        events.push(chunk(json!({ "tool_calls": [call] })));
    }
    let reason = if calls.is_empty() { "stop" } else { "tool_calls" };
    let last = json!({
        "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }],
        "usage": { "prompt_tokens": 10, "completion_tokens": 5 },
    });
    (events, vec![last, json!("[DONE]")])
}

fn messages(text: &str, calls: &[Call]) -> Events {
    let text_block =
        (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": text }));
    let call_blocks = calls.iter().map(|(id, name, arguments)| {
        let block = json!({ "type": "tool_use", "id": id, "name": name, "input": {} });
        (block, json!({ "type": "input_json_delta", "partial_json": arguments }))
    });
    let blocks = (!text.is_empty()).then_some(text_block).into_iter().chain(call_blocks);
    let message = json!({ "role": "assistant", "usage": { "input_tokens": 10 } });
    let mut events = vec![json!({ "type": "message_start", "message": message })];
    for (index, (block, delta)) in blocks.enumerate() {
        events.extend([
            json!({ "type": "content_block_start", "index": index, "content_block": block }),
            json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            json!({ "type": "content_block_stop", "index": index }),
        ]);
    }
    let delta = json!({ "stop_reason": if calls.is_empty() { "end_turn" } else { "tool_use" } });
    let last = json!({ "type": "message_delta", "delta": delta, "usage": { "output_tokens": 5 } });
    (events, vec![last, json!({ "type": "message_stop" })])
}
