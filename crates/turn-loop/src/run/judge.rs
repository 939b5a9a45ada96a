//! Whether what came back is a finished reply to the whole request, whatever wire it came over.

use turn_core::{Capabilities, Item, ModelError, ModelErrorKind::*, Part, Reply};

use crate::state::History;

pub(super) fn reply(
    reply: &Reply,
    history: &History,
    capabilities: &Capabilities,
) -> Result<(), ModelError> {
    let mut error = if history.was_cut(reply.usage, capabilities) {
        let (counted, sent) = (reply.usage.input_tokens, history.tokens);
        let cut = format!("the server cut the prompt: it read {counted} tokens of about {sent}");
        ModelError::new(ContextOverflow, cut)
    } else if is_spoken(reply) || may_be_silent(reply, history, capabilities) {
        return Ok(());
    } else {
        ModelError::new(Unfinished, "the reply has no words and no call")
    };
    error.usage = reply.usage;
    Err(error)
}

/// No silence is a summary, and nor are the words that lead up to a call.
pub(super) fn summary(
    summary: &Reply,
    history: &History,
    capabilities: &Capabilities,
) -> Result<(), ModelError> {
    let mut error = match summary.calls().next() {
        Some(call) => {
            ModelError::new(Unfinished, format!("the model called `{}` instead", call.name))
        }
        None if summary.to_text().trim().is_empty() => {
            ModelError::new(Unfinished, "the summary is empty")
        }
        None => return reply(summary, history, capabilities),
    };
    error.usage = summary.usage;
    Err(error)
}

/// A reply that a long prompt left no room for was cut by the window, whatever the server calls that.
pub(super) fn error(mut error: ModelError, capabilities: &Capabilities) -> ModelError {
    let window = capabilities.context_window as u64;
    if matches!(error.kind, Truncated | CallTruncated)
        && error.usage.input_tokens >= window / 2
        && error.usage.tokens() >= window - window / 100
    {
        (error.kind, error.may_be_about_content) = (ContextOverflow, true);
    }
    error
}

fn is_spoken(reply: &Reply) -> bool {
    reply.parts.iter().any(|part| match part {
        Part::Text { text, .. } => text.is_empty() || !text.trim().is_empty(),
        part => matches!(part, Part::Call { .. }),
    })
}

fn may_be_silent(reply: &Reply, history: &History, capabilities: &Capabilities) -> bool {
    let last_said = || history.unanswered().rfind(|(_, item)| !matches!(item, Item::World(_)));
    capabilities.may_end_silently
        && reply.parts.is_empty()
        && matches!(last_said(), Some((_, Item::Results(_))))
}
