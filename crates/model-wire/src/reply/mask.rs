//! Masks keys in a finished reply, in case the provider echoes one.

use std::mem;

use turn_core::{Part, Reply, Secrets};

/// Masks every key in `reply`, except in a call's arguments, because a call must run as it was
/// written.
pub(super) fn reply(reply: &mut Reply, secrets: &Secrets) {
    if secrets.is_empty() {
        return;
    }
    for part in &mut reply.parts {
        let native = match part {
            Part::Text { text, native } | Part::Reasoning { text, native } => {
                secrets.redact(text);
                native
            }
            Part::Call { call, native } => {
                secrets.redact(&mut call.id);
                secrets.redact(&mut call.name);
                native
            }
            _ => continue,
        };
        // Masking native data would break its signature, so data that contains a key is dropped.
        native.take_if(|native| secrets.appear_in(&native.data.to_string()));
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
