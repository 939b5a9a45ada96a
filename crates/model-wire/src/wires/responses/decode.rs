//! Decodes a stream of OpenAI's Responses into a reply.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json, value::RawValue};
use turn_core::{ModelError, Part, ToolCall, Usage};

use super::arguments::ArgumentStreams;
use crate::{
    codec::{Decoder, Progress},
    failure,
    reply::{CacheCounts, Charge, ReplyBuilder, citation_parts, output_tokens, parse},
};

/// Decodes one reply. Deltas are only shown, and the reply is built from the finished items.
#[derive(Default)]
pub(super) struct ResponsesDecoder {
    /// The request's limit on output tokens.
    token_limit: Option<u64>,
    /// The text that has been passed on as deltas.
    shown_text: String,
    arguments: ArgumentStreams,
    items_done: usize,
    /// How many web searches have finished. Opening a page is not a search.
    searches: u64,
}

impl Decoder for ResponsesDecoder {
    fn event(
        &mut self,
        name: &str,
        data: &str,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<Progress, ModelError> {
        // Most events repeat earlier ones, and some echo every tool, so they are skipped by name
        // without being parsed.
        if name.starts_with("response.") && EventKind::from_name(name).is_none() {
            note_progress(name, builder);
            return Ok(Progress::Streaming);
        }
        let event: Event<'_> = parse(data)?;
        if event.error.is_some() {
            return Err(failure::from_error_event(data));
        }
        let name = event.r#type.as_deref().unwrap_or(name);
        note_progress(name, builder);
        match EventKind::from_name(name) {
            Some(EventKind::Text) => {
                let text: String = parse_required(event.delta)?;
                ReplyBuilder::check_size(self.shown_text.len() + text.len())?;
                builder.show_text(&text);
                self.shown_text += &text;
            }
            Some(EventKind::Reasoning) => {
                builder.show_reasoning(&parse_required::<String>(event.delta)?)
            }
            Some(EventKind::Arguments) => {
                let piece: String = parse_required(event.delta).unwrap_or_default();
                self.arguments.add(event.output_index.as_u64(), &piece, builder)?;
            }
            Some(EventKind::ItemAdded) => {
                let item = parse_required(event.item)?;
                self.arguments.begin(event.output_index.as_u64(), item, builder)?;
            }
            Some(EventKind::ItemDone) => self.finish_item(parse_required(event.item)?, builder)?,
            Some(kind @ (EventKind::Completed | EventKind::Incomplete)) => {
                let mut response: Response<'_> = parse_required(event.response)?;
                builder.set_usage(self.usage_of(&mut response));
                if response.error.is_some() || response.status.as_deref() == Some("failed") {
                    return Err(failure::from_error_event(data));
                }
                builder.stop_reason =
                    matches!(kind, EventKind::Incomplete).then(|| "incomplete".to_owned());
                self.complete(response, builder)?;
                return Ok(Progress::Ended);
            }
            Some(EventKind::Failed) => {
                if let Ok(mut response) = parse_required(event.response) {
                    builder.set_usage(self.usage_of(&mut response));
                }
                return Err(failure::from_error_event(data));
            }
            None => {}
        }
        Ok(Progress::Streaming)
    }

    fn finish(&mut self, builder: &mut ReplyBuilder<'_>) {
        self.arguments.finish(builder);
    }
}

impl ResponsesDecoder {
    pub(super) fn new(token_limit: Option<u64>) -> Self {
        Self { token_limit, ..Self::default() }
    }

    fn finish_item(
        &mut self,
        raw: &RawValue,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        self.items_done += 1;
        let first_new_part = builder.reply.parts.len();
        add_item(raw, builder)?;
        if let Some(Part::ProviderCall { call, native }) = builder.reply.parts.get(first_new_part) {
            let is_search = native.as_ref().is_some_and(|it| it.data["action"]["type"] == "search");
            self.searches += u64::from(is_search);
            builder.show_provider_call(call.clone());
            // The search is billed even if the reply breaks off.
            builder.set_usage(Usage { web_searches: self.searches, ..builder.reply.usage });
        }
        Ok(())
    }

    /// Returns the final count. Not every server says how many searches it charges for.
    fn usage_of(&self, response: &mut Response<'_>) -> Usage {
        let billed = response.tool_usage["web_search"]["num_requests"].as_u64();
        let tokens = response.usage.take().map(Usage::from).unwrap_or_default();
        Usage { web_searches: billed.unwrap_or(self.searches), ..tokens }
    }

    /// Sets the stop reason from the final `response`, and adds anything that the stream left out.
    fn complete(
        &self,
        response: Response<'_>,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        let usage = builder.reply.usage;
        // llama.cpp reports a reply as completed even if the token limit truncated it.
        let is_at_the_limit = self.token_limit.is_some_and(|limit| usage.output_tokens >= limit);
        let reason =
            response.incomplete_details.and_then(|it| it.reason).filter(|it| !it.is_empty());
        let reason = reason.or(is_at_the_limit.then(|| "max_output_tokens".to_owned()));
        builder.stop_reason = reason.or(builder.stop_reason.take()).or(response.status);

        // Compatible servers may send the items only here. They may also send the text only in
        // items, or only in deltas.
        let output = response.output.unwrap_or_default();
        if output.len() > self.items_done {
            builder.clear_parts();
            for item in output {
                add_item(item, builder)?;
            }
        } else {
            add_encrypted_reasoning(&output, builder)?;
        }
        let text = builder.reply.to_text();
        if let Some(unshown) = text.strip_prefix(&self.shown_text) {
            builder.show_text(unshown);
        } else if text.is_empty() {
            let parts = &mut builder.reply.parts;
            let thinking = parts.iter().take_while(|part| matches!(part, Part::Reasoning { .. }));
            parts.insert(thinking.count(), Part::text(&self.shown_text));
        }
        Ok(())
    }
}

/// Notes progress if the event shows that the model is working. Events such as `keepalive` and
/// `response.in_progress` do not.
fn note_progress(name: &str, builder: &mut ReplyBuilder<'_>) {
    if [".added", ".delta", ".done"].iter().any(|ending| name.ends_with(ending)) {
        builder.note_progress();
    }
}

/// Adds a finished output item to the reply. An item of an unknown type is ignored.
fn add_item(raw: &RawValue, builder: &mut ReplyBuilder<'_>) -> Result<(), ModelError> {
    ReplyBuilder::check_room(builder.reply.parts.len())?;
    let item: OutputItem = parse(raw.get())?;
    let parts = match item.r#type.as_str() {
        "message" => message_parts(item, builder),
        "reasoning" => vec![reasoning_part(item, raw, builder)?],
        "function_call" => {
            let arguments = match item.arguments {
                Value::String(text) => text,
                Value::Null => String::new(),
                object => object.to_string(),
            };
            let (id, name) = (item.call_id.unwrap_or_default(), item.name.unwrap_or_default());
            vec![Part::call(ToolCall::new(id, name, arguments))]
        }
        "custom_tool_call" => {
            let (id, name) = (item.call_id.unwrap_or_default(), item.name.unwrap_or_default());
            vec![Part::call(ToolCall::free_form(id, name, item.input.as_str().unwrap_or_default()))]
        }
        "web_search_call" => search_parts(parse(raw.get())?, builder),
        _ => return Ok(()),
    };
    builder.count_bytes(raw.get().len())?;
    builder.reply.parts.extend(parts);
    Ok(())
}

/// Returns a message's text, followed by the pages that it cites.
fn message_parts(mut item: OutputItem, builder: &ReplyBuilder<'_>) -> Vec<Part> {
    let words = item.content.iter_mut().flatten();
    let annotations: Vec<_> = words.filter_map(|it| it.annotations.take()).flatten().collect();
    let pages = citation_parts(&annotations);
    let mut data = Map::new();
    if let Some(phase) = item.phase {
        data.insert("phase".to_owned(), phase.into());
    }
    if !pages.is_empty() {
        data.insert("citations".to_owned(), annotations.into());
    }
    let native = (!data.is_empty()).then(|| builder.native(data.into()));
    [Part::Text { text: join_texts(item.content, ""), native }].into_iter().chain(pages).collect()
}

/// Returns a search as a call and its result. On this wire, one item stands for both.
fn search_parts(item: Value, builder: &ReplyBuilder<'_>) -> Vec<Part> {
    let id = item["id"].as_str().unwrap_or_default().to_owned();
    let call = ToolCall::new(&id, "web_search", item.get("action").unwrap_or(&json!({})));
    vec![
        Part::ProviderCall { call, native: Some(builder.native(item)) },
        Part::ProviderResult { call_id: id, native: None },
    ]
}

/// Fills in reasoning parts that lack `encrypted_content`, which Azure sends only in the final
/// response.
fn add_encrypted_reasoning(
    output: &[&RawValue],
    builder: &mut ReplyBuilder<'_>,
) -> Result<(), ModelError> {
    let mut indices = Vec::new();
    for (index, part) in builder.reply.parts.iter().enumerate() {
        if matches!(part, Part::Reasoning { .. }) {
            indices.push(index);
        }
    }
    let is_signed = |part: &Part| match part {
        Part::Reasoning { native: Some(native), .. } => {
            native.data["encrypted_content"].is_string()
        }
        _ => false,
    };
    if indices.iter().all(|&index| is_signed(&builder.reply.parts[index])) {
        return Ok(());
    }
    let items = output.iter().filter_map(|raw| Some((parse::<OutputItem>(raw.get()).ok()?, raw)));
    let reasoning_items = items.filter(|(item, _)| item.r#type == "reasoning");
    for (index, (item, raw)) in indices.into_iter().zip(reasoning_items) {
        if item.encrypted_content.is_some() && !is_signed(&builder.reply.parts[index]) {
            builder.count_bytes(raw.get().len())?;
            builder.reply.parts[index] = reasoning_part(item, raw, builder)?;
        }
    }
    Ok(())
}

fn reasoning_part(
    item: OutputItem,
    raw: &RawValue,
    builder: &ReplyBuilder<'_>,
) -> Result<Part, ModelError> {
    let (summary, content) = (join_texts(item.summary, "\n\n"), join_texts(item.content, "\n\n"));
    // The provider stores nothing, so it would fail to look up an item that is only an id. Such an
    // item is not sent back.
    let native = if item.encrypted_content.is_some() || !content.is_empty() {
        Some(builder.native(parse(raw.get())?))
    } else {
        None
    };
    Ok(Part::Reasoning { text: if summary.is_empty() { content } else { summary }, native })
}

fn join_texts(parts: Option<Vec<Words>>, separator: &str) -> String {
    let texts = parts.into_iter().flatten().filter_map(|part| part.text.or(part.refusal));
    texts.collect::<Vec<_>>().join(separator)
}

/// Parses a field that an event of this kind must have.
fn parse_required<'a, T: Deserialize<'a>>(field: Option<&'a RawValue>) -> Result<T, ModelError> {
    parse(field.ok_or_else(|| failure::malformed("it lacks its content"))?.get())
}

/// The kinds of event that the decoder handles.
enum EventKind {
    Text,
    Reasoning,
    Arguments,
    ItemAdded,
    ItemDone,
    Completed,
    Incomplete,
    Failed,
}

impl EventKind {
    fn from_name(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("response.").unwrap_or(name) {
            "output_text.delta" | "refusal.delta" => Self::Text,
            "reasoning_text.delta" | "reasoning_summary_text.delta" => Self::Reasoning,
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => Self::Arguments,
            "output_item.added" => Self::ItemAdded,
            "output_item.done" => Self::ItemDone,
            "completed" => Self::Completed,
            "incomplete" => Self::Incomplete,
            "failed" | "error" => Self::Failed,
            _ => return None,
        })
    }
}

/// One event. Its fields stay unparsed until the type is known, because an unknown event may use
/// the same names for other data.
#[derive(Deserialize)]
struct Event<'a> {
    r#type: Option<String>,
    #[serde(default)]
    output_index: Value,
    #[serde(borrow)]
    delta: Option<&'a RawValue>,
    #[serde(borrow)]
    item: Option<&'a RawValue>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct OutputItem {
    r#type: String,
    content: Option<Vec<Words>>,
    phase: Option<String>,
    summary: Option<Vec<Words>>,
    encrypted_content: Option<IgnoredAny>,
    call_id: Option<String>,
    name: Option<String>,
    #[serde(default)]
    arguments: Value,
    /// The text of a free-form call. An item of an unknown type may have other data here.
    #[serde(default)]
    input: Value,
}

/// One part of an item's content or summary.
#[derive(Deserialize)]
struct Words {
    text: Option<String>,
    refusal: Option<String>,
    annotations: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Response<'a> {
    status: Option<String>,
    error: Option<IgnoredAny>,
    incomplete_details: Option<Details>,
    #[serde(borrow)]
    output: Option<Vec<&'a RawValue>>,
    usage: Option<WireUsage>,
    #[serde(default)]
    tool_usage: Value,
}

/// The explanation of why a response is incomplete.
#[derive(Deserialize)]
struct Details {
    reason: Option<String>,
}

/// The token counts and the cost, as this wire reports them.
#[derive(Deserialize)]
struct WireUsage {
    input_tokens: Option<u64>,
    input_tokens_details: Option<CacheCounts>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    #[serde(flatten)]
    charge: Charge,
}

impl From<WireUsage> for Usage {
    fn from(tokens: WireUsage) -> Self {
        let details = tokens.input_tokens_details.unwrap_or_default();
        Self {
            input_tokens: tokens.input_tokens.unwrap_or(0),
            cached_tokens: details.cached_tokens.unwrap_or(0),
            cache_write_tokens: details.cache_write_tokens.unwrap_or(0),
            output_tokens: output_tokens(
                tokens.input_tokens,
                tokens.output_tokens,
                tokens.total_tokens,
            ),
            cost_usd: tokens.charge.total(),
            ..Self::default()
        }
    }
}
