//! Turns a call's output into the value that its script receives.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use turn_core::{CallContext, Content, ToolOutput};

use super::log::now;
use crate::{Effects, effects::Reported, mask, results, run::Run, text};

/// How much of a result's text is kept for people to read. The value holds all of it.
const MAX_PREVIEW_BYTES: usize = 2048;

/// What a script receives for one of its calls. Secrets are masked, and nothing is cut.
///
/// By default, the value is the output's text. An output with an image becomes `{content}`, with
/// [`content_blocks`]. A handler can [offer](Self::offer) any other value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScriptValue {
    /// The value as JSON, or the message of an error.
    pub text: Arc<str>,
    /// Whether the script receives an error instead of a value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// When the call finished, in milliseconds since 1970. The script's clock moves on to this time.
    pub at: u64,
    /// The [note](crate::Review::note) from the call's review, which the model is told afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl ScriptValue {
    /// Gives a script the JSON that `json` returns, even if the handler's output is an error. If no
    /// script made the call, this does nothing.
    ///
    /// The JSON must hold no more information than the output, because only the output is shown to
    /// hooks. If a hook changes the output, the script receives what `rebuild` makes of that instead.
    pub fn offer(
        context: &CallContext,
        json: impl FnOnce() -> String,
        rebuild: fn(&ToolOutput) -> Value,
    ) {
        if context.is_from_script()
            && let Some(reported) = context.extensions().get::<Reported>()
        {
            *reported.value.lock() = Some(OfferedValue { json: json(), rebuild });
        }
    }

    pub(super) fn error(message: String, at: u64) -> Self {
        Self { text: message.into(), is_error: true, at, note: None }
    }
}

/// Returns the output's parts as a list of `{type: "text", text}` and `{type: "image", data, mimeType}`.
pub fn content_blocks(output: &ToolOutput) -> Value {
    let blocks = output.content.iter().filter_map(|content| match content {
        Content::Text { text } => Some(json!({ "type": "text", "text": text })),
        Content::Image { media_type, data } => {
            Some(json!({ "type": "image", "data": data, "mimeType": media_type }))
        }
        _ => None,
    });
    blocks.collect()
}

/// The value that a handler has [offered](ScriptValue::offer).
pub(crate) struct OfferedValue {
    json: String,
    rebuild: fn(&ToolOutput) -> Value,
}

impl OfferedValue {
    /// Returns the value for an output that a hook has changed. An error may be the hook's refusal, so
    /// it has none.
    pub(crate) fn after_revision(self, revised: &ToolOutput) -> Option<Self> {
        (!revised.is_error).then(|| Self { json: (self.rebuild)(revised).to_string(), ..self })
    }
}

/// Moves the whole result of a script's call into its `effects`, and leaves a preview in `output`.
pub(crate) fn take_value(
    run: Run<'_>,
    call_id: &str,
    output: &mut ToolOutput,
    offered: Option<OfferedValue>,
    note: Option<String>,
    effects: &mut Effects,
) {
    let secrets = &run.router.secrets;
    // A script must not take the first part of a command's output for all of it.
    let json = match offered {
        _ if run.scope.is_unfinished(call_id) => None,
        Some(offered) => Some(offered.json),
        None if output.is_error => None,
        None => Some(default_value(output).to_string()),
    };
    output.content.retain(|content| matches!(content, Content::Text { .. }));
    results::mask_text(output, secrets);
    let whole_text = output.to_text();

    let mut value = match json {
        Some(mut json) => {
            mask::json(&mut json, secrets);
            ScriptValue { text: json.into(), is_error: false, at: now(), note: None }
        }
        None => ScriptValue::error(whole_text.clone(), now()),
    };
    value.note = note.map(|mut note| {
        secrets.redact(&mut note);
        note
    });
    output.content = vec![Content::text(text::cut(&whole_text, MAX_PREVIEW_BYTES))];
    output.is_error |= value.is_error;
    effects.script_value = Some(value);
}

fn default_value(output: &ToolOutput) -> Value {
    if output.content.iter().all(|content| matches!(content, Content::Text { .. })) {
        output.to_text().into()
    } else {
        json!({ "content": content_blocks(output) })
    }
}
