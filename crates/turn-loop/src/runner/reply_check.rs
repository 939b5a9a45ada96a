//! Checks that a reply is a finished reply to the whole request, whichever wire it came over.

use turn_core::{Capabilities, Item, ModelError, ModelErrorKind::*, Part, Reply};

use crate::state::History;

pub(crate) fn check_reply(
    reply: &Reply,
    history: &History,
    capabilities: &Capabilities,
) -> Result<(), ModelError> {
    let mut error = if history.was_cut(reply.usage, capabilities) {
        let (counted, sent) = (reply.usage.input_tokens, history.tokens());
        let message =
            format!("the server cut the prompt: it read {counted} tokens of about {sent}");
        ModelError::new(ContextOverflow, message)
    } else if has_content(reply) || may_be_empty(reply, history, capabilities) {
        return Ok(());
    } else {
        ModelError::new(Unfinished, "the reply has no words and no call")
    };
    error.usage = reply.usage;
    Err(error)
}

/// A summary must have text and no call. The text before a call is only a remark about that call.
pub(super) fn check_summary(
    summary: &Reply,
    history: &History,
    capabilities: &Capabilities,
) -> Result<(), ModelError> {
    let mut error = if let Some(call) = summary.calls().next() {
        ModelError::new(Unfinished, format!("the model called `{}` instead", call.name))
    } else if summary.to_text().trim().is_empty() {
        ModelError::new(Unfinished, "the summary is empty")
    } else {
        return check_reply(summary, history, capabilities);
    };
    error.usage = summary.usage;
    Err(error)
}

/// Treats a truncated reply as an overflow if a long prompt left it no room in the window.
pub(crate) fn detect_overflow(mut error: ModelError, capabilities: &Capabilities) -> ModelError {
    let window = capabilities.context_window as u64;
    if matches!(error.kind, Truncated | CallTruncated)
        && error.usage.input_tokens >= window / 2
        && error.usage.tokens() >= window - window / 100
    {
        error.kind = ContextOverflow;
        error.may_be_about_content = true;
    }
    error
}

/// An empty text part counts, because it stands for a silence that a stop sequence asked for.
fn has_content(reply: &Reply) -> bool {
    // A paused reply may hold nothing but the start of a search.
    if reply.is_paused {
        return !reply.parts.is_empty();
    }
    reply.parts.iter().any(|part| match part {
        Part::Text { text, .. } => text.is_empty() || !text.trim().is_empty(),
        part => matches!(part, Part::Call { .. }),
    })
}

fn may_be_empty(reply: &Reply, history: &History, capabilities: &Capabilities) -> bool {
    let last_message = || history.unanswered().iter().rfind(|item| !matches!(item, Item::World(_)));
    capabilities.may_end_silently
        && reply.parts.is_empty()
        && matches!(last_message(), Some(Item::Results(_)))
}
