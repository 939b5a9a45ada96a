//! Decides from the stop reason of any wire whether the model finished its reply.

use turn_core::{ModelError, ModelErrorKind::*, Reply};

use crate::request::message::is_blank;

/// The reason that Anthropic gives when it pauses a reply in which its own tools have run for long.
pub(super) const PAUSED: &str = "pause_turn";

/// Fails unless `reason` means that the reply is finished. `has_a_call` says whether the model
/// began a tool call, even one that is missing from `reply`.
pub(super) fn check(reason: &str, reply: &Reply, has_a_call: bool) -> Result<(), ModelError> {
    // Gemini adds details after a colon, as in `content_filter: RECITATION`.
    let name = reason.split_once(':').map_or(reason, |(name, _details)| name);
    let (kind, message) = match name.to_ascii_lowercase().as_str() {
        "tool_calls" | "tool_call" | "tool_use" | "function_call" if !has_a_call => {
            (BadCall, "announced a call and sent none")
        }
        "tool_calls" | "tool_call" | "tool_use" | "function_call" => return Ok(()),
        "stop" | "end_turn" | "stop_sequence" | "complete" | "completed" | "end" | "eos"
        | "eos_token" | PAUSED => return Ok(()),
        "length" | "max_tokens" | "max_output_tokens" if has_a_call => {
            (CallTruncated, "cut a call at the token limit")
        }
        "length" | "max_tokens" | "max_output_tokens" => {
            let kind = if is_blank(&reply.to_text()) { CallTruncated } else { Truncated };
            (kind, "cut the reply at the token limit")
        }
        "model_context_window_exceeded" | "model_length" => {
            (ContextOverflow, "cut the reply at the window's end")
        }
        "malformed_function_call" => (BadCall, "could not read the model's call"),
        "content_filter" | "prohibited_content" | "recitation" | "refusal" | "safety"
        | "sensitive" => (Filtered, "stopped the reply because of its content"),
        "abort" | "cancelled" | "error" | "insufficient_system_resource" | "network_error" => {
            (Unavailable, "gave up on the reply")
        }
        _ => (Unfinished, "left the reply unfinished"),
    };
    Err(ModelError::new(kind, format!("{message} ({reason})")))
}
