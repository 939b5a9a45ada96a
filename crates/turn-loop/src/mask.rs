//! Masks secrets in what the loop passes to an embedder, a journal or a later request.
//!
//! Every record and every event passes through here, so a new kind of either is masked without any new code.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tool_router::{Effects, FileSeen};
use turn_core::{Part, Reply, Secrets};

use crate::{
    Event,
    record::{Question, Record},
};

pub(crate) fn record(record: Record, secrets: &Secrets) -> Record {
    use Record::*;
    match record {
        // These can be large, so their parts are masked where they are made.
        Session { .. }
        | Input { .. }
        | Step(_)
        | Reply { .. }
        | Compacted { .. }
        | Call { .. }
        | ScriptCall { .. }
        | Child { .. }
        | WholeText { .. }
        | Held { .. }
        | Result { .. } => record,
        _ => data(record, secrets),
    }
}

pub(crate) fn event(mut event: Event, secrets: &Secrets) -> Event {
    match &mut event {
        Event::CallStarted { arguments, .. } => secrets.redact_json(arguments),
        Event::Text { text }
        | Event::Reasoning { text }
        | Event::CallArguments { text, .. }
        | Event::CallProgress { message: Some(text), .. } => secrets.redact(text),
        // Only for speed: these are frequent or large, and they come from masked records.
        Event::StepStarted { .. }
        | Event::Replied { .. }
        | Event::UiData { .. }
        | Event::CallFinished { .. } => {}
        Event::Child { event, .. } => {
            **event = self::event(std::mem::replace(event, Event::Withdrawn), secrets);
        }
        _ => return data(event, secrets),
    }
    event
}

/// Masks a reply for the history. Its calls run from the original, as the model wrote them.
pub(crate) fn reply(mut reply: Reply, secrets: &Secrets) -> Reply {
    for part in &mut reply.parts {
        match part {
            Part::Text { text, .. } | Part::Reasoning { text, .. } => secrets.redact(text),
            Part::Call { call, .. } | Part::ProviderCall { call, .. } => {
                secrets.redact_json(&mut call.arguments);
            }
            Part::Citation(citation) => {
                secrets.redact(&mut citation.url);
                secrets.redact(&mut citation.title);
            }
            _ => {}
        }
    }
    reply
}

/// Masks a call's diffs and stored values. A file whose path the journal cannot hold does not count as seen.
pub(crate) fn effects(effects: &mut Effects, secrets: &Secrets) {
    for edit in &mut effects.edits {
        secrets.redact(&mut edit.path);
        secrets.redact(&mut edit.diff);
    }
    for value in effects.stored.values_mut().flatten() {
        *value = json(value, secrets).into();
    }
    let can_be_stored =
        |file: &FileSeen| file.path.to_str().is_some_and(|path| !secrets.appear_in(path));
    effects.files_read.retain(can_be_stored);
    effects.files_written.retain(can_be_stored);
}

pub(crate) fn text(text: &str, secrets: &Secrets) -> String {
    let mut text = text.to_owned();
    secrets.redact(&mut text);
    text
}

/// Masks text that may be JSON, in which an escape can hide a secret from a plain search.
pub(crate) fn json(text: &str, secrets: &Secrets) -> String {
    let mut text = text.to_owned();
    secrets.redact_json(&mut text);
    text
}

pub(crate) fn question(Question { detail, reason }: &Question, secrets: &Secrets) -> Question {
    Question { detail: json(detail, secrets), reason: json(reason, secrets) }
}

/// Masks every string in `data`. If a secret is one of the format's own keywords, nothing is masked.
pub(crate) fn data<T: Serialize + DeserializeOwned>(data: T, secrets: &Secrets) -> T {
    let original = json!(data);
    let mut masked = original.clone();
    secrets.redact_value(&mut masked);
    if masked == original { data } else { serde_json::from_value(masked).unwrap_or(data) }
}
