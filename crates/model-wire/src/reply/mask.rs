//! Masks keys in a finished reply, in case the provider echoes one.

use std::mem;

use turn_core::{Part, Reply, Secrets, ToolCall};

/// Masks every key in `reply`, except in a call's arguments, because a call must run as it was
/// written.
pub(super) fn reply(reply: &mut Reply, secrets: &Secrets) {
    if secrets.is_empty() {
        return;
    }
    for part in &mut reply.parts {
        match part {
            Part::Text { text, .. } | Part::Reasoning { text, .. } => secrets.redact(text),
            Part::Call { call, .. } => {
                secrets.redact(&mut call.id);
                secrets.redact(&mut call.name);
            }
            Part::ProviderCall { call, .. } => provider_call(call, secrets),
            Part::ProviderResult { call_id, .. } => secrets.redact(call_id),
            Part::Citation(citation) => {
                secrets.redact(&mut citation.url);
                secrets.redact(&mut citation.title);
            }
            _ => {}
        }
        // Masking native data would break its signature, so data that contains a key is dropped.
        if let Some(native) = part.native_mut() {
            native.take_if(|native| secrets.appear_in(&native.data.to_string()));
        }
    }
    // A key that spans two parts is visible only once they are joined. In that case, the first text
    // part receives all of the masked text, and the others become empty.
    let mut joined = reply.to_text();
    if secrets.appear_in(&joined) {
        secrets.redact(&mut joined);
        for part in &mut reply.parts {
            if let Part::Text { text, .. } = part {
                *text = mem::take(&mut joined);
            }
        }
    }
}

/// Masks all of a call that the provider has run.
pub(super) fn provider_call(call: &mut ToolCall, secrets: &Secrets) {
    secrets.redact(&mut call.id);
    secrets.redact(&mut call.name);
    secrets.redact_json(&mut call.arguments);
}
