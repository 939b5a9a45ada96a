use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use turn_core::{ModelError, Part, ToolCall, Usage};

use crate::{
    codec::{Decoder, Progress},
    failure,
    reply::{Charge, ReplyBuilder, output_tokens, parse},
};

/// Reads a Responses stream. Deltas are only shown; the reply is made of the finished items.
#[derive(Default)]
pub(super) struct Events {
    token_limit: Option<u64>,
    shown: String,
    items_done: usize,
}

impl Decoder for Events {
    fn event(
        &mut self,
        name: &str,
        data: &str,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<Progress, ModelError> {
        // Most events repeat others, and some echo every tool, so the name spares a parse.
        if name.starts_with("response.") && Kind::of(name).is_none() {
            note_progress(name, builder);
            return Ok(Progress::Streaming);
        }
        let event: Event<'_> = parse(data)?;
        if event.error.is_some() {
            return Err(failure::reported(data));
        }
        let name = event.r#type.as_deref().unwrap_or(name);
        note_progress(name, builder);
        match Kind::of(name) {
            Some(Kind::Text) => {
                let text: String = required(event.delta)?;
                ReplyBuilder::check_size(self.shown.len() + text.len())?;
                builder.show_text(&text);
                self.shown += &text;
            }
            Some(Kind::Reasoning) => builder.show_reasoning(&required::<String>(event.delta)?),
            Some(Kind::ItemBegun) => {
                let item: Begun = required(event.item)?;
                builder.calls_begun += usize::from(item.r#type == "function_call");
            }
            Some(Kind::ItemDone) => {
                self.items_done += 1;
                add_item(required(event.item)?, builder)?;
            }
            Some(kind @ (Kind::Completed | Kind::Incomplete)) => {
                let mut response: Response<'_> = required(event.response)?;
                builder.set_usage(response.usage.take().map(Usage::from).unwrap_or_default());
                if response.error.is_some() || response.status.as_deref() == Some("failed") {
                    return Err(failure::reported(data));
                }
                builder.stop_reason =
                    matches!(kind, Kind::Incomplete).then(|| "incomplete".to_owned());
                self.complete(response, builder)?;
                return Ok(Progress::Ended);
            }
            Some(Kind::Failed) => {
                let tokens = required::<Response<'_>>(event.response).ok().and_then(|it| it.usage);
                builder.set_usage(tokens.map(Usage::from).unwrap_or_default());
                return Err(failure::reported(data));
            }
            None => {}
        }
        Ok(Progress::Streaming)
    }
}

impl Events {
    pub(super) fn new(token_limit: Option<u64>) -> Self {
        Self { token_limit, ..Self::default() }
    }

    fn complete(
        &self,
        response: Response<'_>,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        let usage = builder.reply.usage;
        // llama.cpp calls a reply completed even if the limit cut it.
        let is_at_the_limit = self.token_limit.is_some_and(|limit| usage.output_tokens >= limit);
        let reason =
            response.incomplete_details.and_then(|it| it.reason).filter(|it| !it.is_empty());
        let reason = reason.or(is_at_the_limit.then(|| "max_output_tokens".to_owned()));
        builder.stop_reason = reason.or(builder.stop_reason.take()).or(response.status);

        // Compatible servers may give the items only here, and the text only as items or deltas.
        let output = response.output.unwrap_or_default();
        if output.len() > self.items_done {
            builder.reply.parts.clear();
            output.into_iter().try_for_each(|item| add_item(item, builder))?;
        } else {
            sign_reasoning(&output, builder)?;
        }
        let text = builder.reply.to_text();
        if let Some(unshown) = text.strip_prefix(&self.shown) {
            builder.show_text(unshown);
        } else if text.is_empty() {
            let parts = &mut builder.reply.parts;
            let thinking = parts.iter().take_while(|part| matches!(part, Part::Reasoning { .. }));
            parts.insert(thinking.count(), Part::text(&self.shown));
        }
        Ok(())
    }
}

/// Events such as `keepalive` and `response.in_progress` do not show that the model is working.
fn note_progress(name: &str, builder: &mut ReplyBuilder<'_>) {
    if [".added", ".delta", ".done"].iter().any(|ending| name.ends_with(ending)) {
        builder.note_progress();
    }
}

fn add_item(raw: &RawValue, builder: &mut ReplyBuilder<'_>) -> Result<(), ModelError> {
    ReplyBuilder::check_room(builder.reply.parts.len())?;
    let item: OutputItem = parse(raw.get())?;
    let part = match item.r#type.as_str() {
        "message" => {
            let native = item.phase.map(|phase| builder.native(json!({ "phase": phase })));
            Part::Text { text: joined(item.content, ""), native }
        }
        "reasoning" => reasoning(item, raw, builder)?,
        "function_call" => {
            let arguments = match item.arguments {
                Value::String(text) => text,
                Value::Null => String::new(),
                object => object.to_string(),
            };
            let (id, name) = (item.call_id.unwrap_or_default(), item.name.unwrap_or_default());
            Part::call(ToolCall::new(id, name, arguments))
        }
        _ => return Ok(()),
    };
    builder.count_bytes(raw.get().len())?;
    builder.reply.parts.push(part);
    Ok(())
}

/// Azure gives `encrypted_content` only with the whole response.
fn sign_reasoning(output: &[&RawValue], builder: &mut ReplyBuilder<'_>) -> Result<(), ModelError> {
    let places = builder.reply.parts.iter().enumerate();
    let places = places.filter(|(_, part)| matches!(part, Part::Reasoning { .. }));
    let places: Vec<_> = places.map(|(place, _)| place).collect();
    let is_signed = |part: &Part| matches!(part, Part::Reasoning { native: Some(it), .. } if it.data["encrypted_content"].is_string());
    if places.iter().all(|&place| is_signed(&builder.reply.parts[place])) {
        return Ok(());
    }
    let items = output.iter().filter_map(|raw| Some((parse::<OutputItem>(raw.get()).ok()?, raw)));
    for (place, (item, raw)) in
        places.into_iter().zip(items.filter(|(it, _)| it.r#type == "reasoning"))
    {
        if item.encrypted_content.is_some() && !is_signed(&builder.reply.parts[place]) {
            builder.count_bytes(raw.get().len())?;
            builder.reply.parts[place] = reasoning(item, raw, builder)?;
        }
    }
    Ok(())
}

fn reasoning(
    item: OutputItem,
    raw: &RawValue,
    builder: &ReplyBuilder<'_>,
) -> Result<Part, ModelError> {
    let (summary, content) = (joined(item.summary, "\n\n"), joined(item.content, "\n\n"));
    // Nothing is stored, so an item that is only an id would be looked up and not found.
    let native = if item.encrypted_content.is_some() || !content.is_empty() {
        Some(builder.native(parse(raw.get())?))
    } else {
        None
    };
    Ok(Part::Reasoning { text: if summary.is_empty() { content } else { summary }, native })
}

fn joined(parts: Option<Vec<Words>>, separator: &str) -> String {
    let texts = parts.into_iter().flatten().filter_map(|part| part.text.or(part.refusal));
    texts.collect::<Vec<_>>().join(separator)
}

fn required<'a, T: Deserialize<'a>>(field: Option<&'a RawValue>) -> Result<T, ModelError> {
    parse(field.ok_or_else(|| failure::malformed("it lacks its content"))?.get())
}

/// The events that matter.
enum Kind {
    Text,
    Reasoning,
    ItemBegun,
    ItemDone,
    Completed,
    Incomplete,
    Failed,
}

impl Kind {
    fn of(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("response.").unwrap_or(name) {
            "output_text.delta" | "refusal.delta" => Self::Text,
            "reasoning_text.delta" | "reasoning_summary_text.delta" => Self::Reasoning,
            "output_item.added" => Self::ItemBegun,
            "output_item.done" => Self::ItemDone,
            "completed" => Self::Completed,
            "incomplete" => Self::Incomplete,
            "failed" | "error" => Self::Failed,
            _ => return None,
        })
    }
}

/// The fields stay unread until the type is known, since an unknown event may reuse their names.
#[derive(Deserialize)]
struct Event<'a> {
    r#type: Option<String>,
    #[serde(borrow)]
    delta: Option<&'a RawValue>,
    #[serde(borrow)]
    item: Option<&'a RawValue>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Begun {
    r#type: String,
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
}

#[derive(Deserialize)]
struct Words {
    text: Option<String>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
struct Response<'a> {
    status: Option<String>,
    error: Option<IgnoredAny>,
    incomplete_details: Option<Details>,
    #[serde(borrow)]
    output: Option<Vec<&'a RawValue>>,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Details {
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Tokens {
    input_tokens: Option<u64>,
    input_tokens_details: Option<Cached>,
    output_tokens: Option<u64>,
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
        }
    }
}
