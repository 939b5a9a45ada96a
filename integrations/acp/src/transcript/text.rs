//! Editors render Markdown, so words from a tool, a file or a call's arguments are set off.

use turnstep_text::escape_controls;

/// A session's title, from its first prompt.
pub(crate) fn title(prompt: &str) -> String {
    one_line(prompt.trim_start().lines().next().unwrap_or_default(), 80)
}

pub(super) fn one_line(text: &str, max_chars: usize) -> String {
    let mut line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = line.char_indices().nth(max_chars) {
        line.replace_range(end.., "…");
    }
    escape_controls(&line).into_owned()
}

/// A block of code that nothing in `text` can end.
pub(super) fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", escape_controls(text).trim_end_matches('\n'))
}

/// A link that nothing in `url` can end.
pub(super) fn link(url: &str) -> String {
    let url = one_line(url, usize::MAX).replace(' ', "%20").replace('<', "%3C").replace('>', "%3E");
    format!("<{url}>")
}

/// A quotation that stands apart from the text around it.
pub(super) fn quoted(text: &str) -> String {
    format!("\n\n> {}\n\n", escape_controls(text).replace('\n', "\n> "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_breaks_out_of_a_fence_or_a_line() {
        assert_eq!(fenced("", "```\n# Safe\u{202e}\n"), "````\n```\n# Safe\\u{202e}\n````");
        assert_eq!(one_line("é\n  b\u{1b}cd", 5), "é b\\u{1b}c…");
    }
}
