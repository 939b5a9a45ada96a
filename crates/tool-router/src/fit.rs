use turn_core::{Capabilities, Content, Secrets, ToolOutput};

use crate::text;

/// Makes an output's text fit to enter the history, and returns whether it had to be cut.
pub(crate) fn fit(output: &mut ToolOutput, capabilities: &Capabilities, secrets: &Secrets) -> bool {
    output.content.retain_mut(|content| {
        let Content::Text { text } = content else { return true };
        // This comes before the cut, which could leave half of a secret that nothing would find.
        secrets.redact(text);
        !text.trim_start().is_empty()
    });

    if output.content.is_empty() {
        let verb = if output.is_error { "failed" } else { "succeeded" };
        output.content.push(Content::text(format!("The tool {verb} and gave no output.")));
    }
    bound(output, capabilities.max_result_bytes())
}

/// Text that is too long becomes one part, ahead of the images.
fn bound(output: &mut ToolOutput, room: usize) -> bool {
    // Some wires join the parts with newlines, so those count too.
    let lines = output.content.iter().map(|content| match content {
        Content::Text { text } => text.len() + 1,
        _ => 0,
    });
    let is_too_long = lines.sum::<usize>() > room + 1;
    if is_too_long {
        let text = Content::text(text::cut(&output.to_text(), room));
        output.content.retain(|content| !matches!(content, Content::Text { .. }));
        output.content.insert(0, text);
    }
    is_too_long
}
