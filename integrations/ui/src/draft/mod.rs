//! Follows a turn's events as the assistant's message, and writes the chunks that keep a client in step.

mod retry;

use std::collections::HashSet;

use serde_json::{Value, json};
use turn_loop::{Event, OpenApproval, journal::Message};

use self::retry::Position;
use crate::{
    AiSdk, Chats,
    chats::CallErrorText,
    message::{NO_RESULT, Part, TextKind, TextPart, metadata_of, parts_of},
    tool_part::{ToolPart, ToolState},
};

/// The assistant's message, exactly as a client has it that has received every chunk so far.
pub(crate) struct Draft {
    id: String,
    client: AiSdk,
    call_error_text: CallErrorText,
    parts: Vec<Part>,
    /// The chunks that have not been taken yet.
    chunks: Vec<Value>,
    /// The id of the chunks of the latest text. Ids are counted from 1.
    last_stream_id: usize,
    /// Whether the model's next reply starts a step. One that follows no call continues the last step.
    needs_step: bool,
    /// Where the parts begin that [`Event::Withdrawn`] would make void.
    withdrawable: Position,
    /// After a withdrawal, how far the model has written the same again.
    repeated: Option<Position>,
    /// The ids of the calls that the user has just denied.
    denied: HashSet<String>,
}

impl Draft {
    pub(crate) fn new(id: String, chats: &Chats) -> Self {
        Self {
            id,
            client: chats.client,
            call_error_text: chats.call_error_text.clone(),
            parts: Vec::new(),
            chunks: Vec::new(),
            last_stream_id: 0,
            needs_step: true,
            withdrawable: Position::default(),
            repeated: None,
            denied: HashSet::new(),
        }
    }

    /// Starts from a recorded message, which is waiting for `open`.
    pub(crate) fn of(message: &Message, open: &[OpenApproval], chats: &Chats) -> Self {
        let mut draft = Self::new(message.id.clone(), chats);
        draft.parts = parts_of(message, open, &draft.call_error_text);
        draft.needs_step = message.parts.is_empty() || message.has_calls_in_last_step();
        // A question that follows a step without calls is about the answer, which a denial withdraws.
        let answer_needs_approval = !draft.needs_step && !open.is_empty();
        draft.withdrawable =
            if answer_needs_approval { draft.start_of_step() } else { draft.end() };
        draft
    }

    pub(crate) fn take_chunks(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.chunks)
    }

    /// Returns the first chunk of any stream of this message.
    pub(crate) fn start_chunk(&self) -> Value {
        json!({ "type": "start", "messageId": self.id, "messageMetadata": { "status": "running" } })
    }

    /// Returns the chunks that build the message so far from nothing.
    pub(crate) fn replay(&self) -> Vec<Value> {
        let parts = self.parts.iter().flat_map(chunks_of);
        [self.start_chunk()].into_iter().chain(parts).collect()
    }

    /// Notes that the user has answered `open`. `is_own_call` says whether the model itself made the call.
    pub(crate) fn note_answer(&mut self, open: &OpenApproval, is_denied: bool, is_own_call: bool) {
        if !is_own_call {
            // No event will finish this part, since only the model's own calls are followed.
            let state =
                if is_denied { ToolState::Denied } else { ToolState::Output(String::new()) };
            self.set_tool(ToolPart { state, ..ToolPart::waiting_for(open) });
            return;
        }
        if is_denied {
            self.denied.insert(open.call_id().to_owned());
        }
        // The client that answered needs no chunk, but one that reconnects must not be asked again.
        if let Some(index) = self.tool_index(open.call_id())
            && let Part::Tool(tool) = &mut self.parts[index]
        {
            tool.state = if is_denied { ToolState::Denied } else { ToolState::Running };
        }
    }

    pub(crate) fn follow(&mut self, event: Event) {
        // A continued turn sends no `StepStarted` for a request that it only repeats.
        if self.needs_step && is_written_by_the_model(&event) {
            self.start_step();
        }
        match event {
            Event::StepStarted { .. } => self.start_step(),
            Event::Text { text } => self.add_text(TextKind::Text, &text),
            Event::Reasoning { text } => self.add_text(TextKind::Reasoning, &text),
            Event::CallArguments { id, name, text } => self.add_arguments(&id, &name, &text),
            Event::ProviderCall { id, name, arguments } => {
                self.settle_retry();
                self.set_tool(ToolPart::new(&id, &name, &arguments, ToolState::RunByProvider));
            }
            Event::Citation { url, title } => {
                self.settle_retry();
                self.add(Part::source(&url, &title));
            }
            Event::Withdrawn => self.repeated = Some(self.withdrawable),
            Event::AnswerRestarted => {
                self.withdrawable = self.start_of_step();
                self.repeated = Some(self.withdrawable);
            }
            Event::Replied { .. } => self.finish_reply(),

            Event::CallStarted { id, name, arguments } => {
                self.set_tool(ToolPart::new(&id, &name, &arguments, ToolState::Running));
            }
            Event::CallProgress { id, message, done, total } => {
                let data =
                    json!({ "toolCallId": id, "message": message, "done": done, "total": total });
                self.chunks
                    .push(json!({ "type": "data-progress", "data": data, "transient": true }));
            }
            Event::UiData { kind, data, .. } => self.add(Part::data(&kind, &data)),
            Event::CallFinished { id, name, output, is_error, .. } => {
                self.finish_call(&id, &name, output, is_error);
            }
            // Of an agent or a script that runs inside a call, only the data for the user is shown.
            Event::Child { event, .. }
                if matches!(*event, Event::UiData { .. } | Event::Child { .. }) =>
            {
                self.follow(*event);
            }
            // The answer was withdrawn and none was streamed after it, so a hook has replaced it.
            Event::TurnCompleted { answer, .. } if self.repeated.is_some() => {
                self.add_text(TextKind::Text, &answer);
            }
            _ => {}
        }
    }

    /// Ends the stream, and brings each call to the state that it has in the recorded `message`.
    pub(crate) fn finish(&mut self, message: Option<&Message>, open: &[OpenApproval]) {
        self.settle_retry();
        self.end_texts(json!({}));
        let message = message.filter(|message| message.id == self.id);
        let recorded =
            message.map(|it| parts_of(it, open, &self.call_error_text)).unwrap_or_default();
        let recorded: Vec<_> = tools_in_last_step(&recorded).cloned().collect();
        let shown: Vec<_> = tools_in_last_step(&self.parts).cloned().collect();
        for tool in &recorded {
            // A client that has answered an approval which is still open must be asked again.
            let is_asked = matches!(tool.state, ToolState::NeedsApproval(_));
            let was_in_this_step = self.tool_index(&tool.id).is_some();
            let is_up_to_date = shown.iter().any(|it| it.id == tool.id && it.state == tool.state);
            if is_asked || !is_up_to_date && (was_in_this_step || !tool.is_finished()) {
                self.set_tool(tool.clone());
            }
        }
        let is_recorded = |tool: &ToolPart| recorded.iter().any(|it| it.id == tool.id);
        for tool in shown.into_iter().filter(|tool| !tool.is_finished() && !is_recorded(tool)) {
            self.set_tool(ToolPart { state: ToolState::Error(NO_RESULT.to_owned()), ..tool });
        }
        self.chunks.push(match message {
            Some(message) => metadata_chunk(message),
            // An edit that gets no reply is undone, and this message is removed with it.
            None => {
                json!({ "type": "message-metadata", "messageMetadata": { "status": "failed" } })
            }
        });
    }

    fn start_step(&mut self) {
        if std::mem::take(&mut self.needs_step) {
            self.end_texts(json!({}));
            self.add(Part::StepStart);
        }
        if self.repeated.is_none() {
            self.withdrawable = self.end();
        }
    }

    fn finish_reply(&mut self) {
        self.settle_retry();
        self.needs_step = self.step_has_calls();
        if self.needs_step {
            self.end_texts(json!({}));
        }
        // What is withdrawn after a finished reply is the whole answer.
        self.withdrawable = self.start_of_step();
    }

    fn add_text(&mut self, kind: TextKind, piece: &str) {
        let piece = self.skip_repeated(kind, piece);
        if piece.is_empty() {
            return;
        }
        if let Some(Part::Text(TextPart { kind: last_kind, text, stream_id: Some(id) })) =
            self.parts.last_mut()
            && *last_kind == kind
        {
            text.push_str(piece);
            self.chunks.push(text_chunk(kind, "delta", *id, json!({ "delta": piece })));
        } else {
            self.add(Part::Text(TextPart { kind, text: piece.to_owned(), stream_id: None }));
        }
    }

    fn add_arguments(&mut self, id: &str, name: &str, piece: &str) {
        self.settle_retry();
        if let Some(index) = self.tool_index(id)
            && let Part::Tool(tool) = &mut self.parts[index]
        {
            tool.arguments.push_str(piece);
            self.chunks.push(
                json!({ "type": "tool-input-delta", "toolCallId": id, "inputTextDelta": piece }),
            );
        } else {
            self.add(Part::Tool(ToolPart::new(id, name, piece, ToolState::Streaming)));
        }
    }

    fn finish_call(&mut self, id: &str, name: &str, output: String, is_error: bool) {
        let state = match (is_error, self.denied.remove(id)) {
            (false, _) => ToolState::Output(output),
            (true, false) => ToolState::Error((self.call_error_text)(name, &output)),
            (true, true) => ToolState::Denied,
        };
        let shown = tools_in_last_step(&self.parts).find(|tool| tool.id == id);
        self.set_tool(ToolPart::new(id, name, shown.map_or("", |tool| &tool.arguments), state));
    }

    /// Updates the part for this call, or adds one.
    fn set_tool(&mut self, tool: ToolPart) {
        if let Some(index) = self.tool_index(&tool.id)
            && let Part::Tool(shown) = &mut self.parts[index]
        {
            self.chunks.extend(tool.chunks(Some(shown)));
            *shown = tool;
        } else {
            self.add(Part::Tool(tool));
        }
    }

    /// Adds a part. A text stays open for more.
    fn add(&mut self, mut part: Part) {
        // Version 6 can mark a text as withdrawn only while that is open.
        if self.client != AiSdk::V6 && matches!(part, Part::Text(_) | Part::Tool(_)) {
            self.end_texts(json!({}));
        }
        if let Part::Text(text) = &mut part {
            self.last_stream_id += 1;
            text.stream_id = Some(self.last_stream_id);
        }
        self.chunks.extend(chunks_of(&part));
        self.parts.push(part);
    }

    /// Ends each open text with a chunk that also has these `fields`.
    fn end_texts(&mut self, fields: Value) {
        let start = last_step_start(&self.parts);
        for part in &mut self.parts[start..] {
            if let Part::Text(text) = part
                && let Some(id) = text.stream_id.take()
            {
                self.chunks.push(text_chunk(text.kind, "end", id, fields.clone()));
            }
        }
    }

    fn tool_index(&self, id: &str) -> Option<usize> {
        let start = last_step_start(&self.parts);
        let is_that_call = |part: &Part| matches!(part, Part::Tool(tool) if tool.id == id);
        self.parts[start..].iter().rposition(is_that_call).map(|index| start + index)
    }

    fn step_has_calls(&self) -> bool {
        tools_in_last_step(&self.parts).any(|tool| tool.state != ToolState::RunByProvider)
    }
}

pub(crate) fn metadata_chunk(message: &Message) -> Value {
    json!({ "type": "message-metadata", "messageMetadata": metadata_of(message) })
}

fn is_written_by_the_model(event: &Event) -> bool {
    use Event::{CallArguments, ProviderCall, Reasoning, Text};
    matches!(event, Text { .. } | Reasoning { .. } | CallArguments { .. } | ProviderCall { .. })
}

/// Returns the index after the last `StepStart`.
fn last_step_start(parts: &[Part]) -> usize {
    parts.iter().rposition(|part| matches!(part, Part::StepStart)).map_or(0, |index| index + 1)
}

fn tools_in_last_step(parts: &[Part]) -> impl Iterator<Item = &ToolPart> {
    let parts = parts[last_step_start(parts)..].iter();
    parts.filter_map(|part| if let Part::Tool(tool) = part { Some(tool) } else { None })
}

/// Returns the chunks that add `part` to a client that has nothing of it.
fn chunks_of(part: &Part) -> Vec<Value> {
    match part {
        Part::StepStart => vec![json!({ "type": "start-step" })],
        Part::Text(TextPart { kind, text, stream_id }) => {
            // No open text has the id 0.
            let id = stream_id.unwrap_or(0);
            let start = text_chunk(*kind, "start", id, json!({}));
            let delta = text_chunk(*kind, "delta", id, json!({ "delta": text }));
            let end = stream_id.is_none().then(|| text_chunk(*kind, "end", id, json!({})));
            [start, delta].into_iter().chain(end).collect()
        }
        Part::Tool(tool) => tool.chunks(None),
        Part::Fixed(json) => vec![json.clone()],
    }
}

fn text_chunk(kind: TextKind, stage: &str, id: usize, mut fields: Value) -> Value {
    fields["type"] = format!("{}-{stage}", kind.name()).into();
    fields["id"] = id.to_string().into();
    fields
}
