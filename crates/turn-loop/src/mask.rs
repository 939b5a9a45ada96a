//! Masks what leaves the loop for an embedder, a journal or a later request.
//!
//! A Step masks its own world and results, and the inbox masks input.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use turn_core::{Part, Reply, Secrets};

use crate::Event;

/// The reply for the history. Its calls run from the original, as the model wrote them.
pub(crate) fn reply(reply: &Reply, secrets: &Secrets) -> Reply {
    let mut masked = reply.clone();
    for part in &mut masked.parts {
        match part {
            Part::Text { text, .. } | Part::Reasoning { text, .. } => secrets.redact(text),
            Part::Call { call, .. } => secrets.redact_json(&mut call.arguments),
            _ => {}
        }
    }
    masked
}

pub(crate) fn text(text: &str, secrets: &Secrets) -> String {
    let mut text = text.to_owned();
    secrets.redact(&mut text);
    text
}

/// The same for text that may be JSON.
pub(crate) fn json(text: &str, secrets: &Secrets) -> String {
    let mut text = text.to_owned();
    secrets.redact_json(&mut text);
    text
}

/// Masks every string in plain data.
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
        // These hold no text, or only what is masked already.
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
