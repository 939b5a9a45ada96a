//! Masks secrets in what the loop passes to an embedder, a journal or a later request.
//!
//! A Step masks its own world and results.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tool_router::{Effects, FileSeen};
use turn_core::{Part, Reply, Secrets};

use crate::Event;

/// Masks a reply for the history. Its calls run from the original, as the model wrote them.
pub(crate) fn reply(mut reply: Reply, secrets: &Secrets) -> Reply {
    for part in &mut reply.parts {
        match part {
            Part::Text { text, .. } | Part::Reasoning { text, .. } => secrets.redact(text),
            Part::Call { call, .. } => secrets.redact_json(&mut call.arguments),
            _ => {}
        }
    }
    reply
}

/// Masks a call's diffs. A file whose path the journal cannot hold does not count as seen.
pub(crate) fn effects(effects: &mut Effects, secrets: &Secrets) {
    for edit in &mut effects.edits {
        secrets.redact(&mut edit.path);
        secrets.redact(&mut edit.diff);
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

/// Masks every string in `data`.
pub(crate) fn data<T: Serialize + DeserializeOwned + Default>(data: T, secrets: &Secrets) -> T {
    let mut value = json!(data);
    secrets.redact_value(&mut value);
    serde_json::from_value(value).unwrap_or_default()
}

pub(crate) fn event(event: &mut Event, secrets: &Secrets) {
    match event {
        Event::CallStarted { arguments, .. } => secrets.redact_json(arguments),
        Event::Text { text }
        | Event::Reasoning { text }
        | Event::Retrying { reason: text, .. }
        | Event::Warning { message: text }
        | Event::CallProgress { message: Some(text), .. }
        | Event::Compacted { summary: text }
        | Event::TurnCompleted { answer: text, .. }
        | Event::TurnFailed { error: text, .. } => secrets.redact(text),
        // These hold no text, or only text that has been masked already.
        Event::TurnStarted { .. }
        | Event::StepStarted { .. }
        | Event::FellBack { .. }
        | Event::Child { .. }
        | Event::TurnPaused { .. }
        | Event::Withdrawn
        | Event::Replied { .. }
        | Event::CallProgress { message: None, .. }
        | Event::CallFinished { .. }
        | Event::Compacting
        | Event::HandedBack { .. }
        | Event::TurnCancelled { .. } => {}
    }
}
