//! Turns long texts, times and token counts into short strings for display.

use jiff::{Timestamp, tz::TimeZone};
use turnstep::{Usage, capture::Change};

/// Joins the words of `text` into one line. A line longer than `max_chars` is cut, and ends with `…`.
pub(crate) fn one_line(text: &str, max_chars: usize) -> String {
    let mut chars = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    let start: String = chars.by_ref().take(max_chars).collect();
    let ellipsis = if chars.any(|c| c != ' ') { "…" } else { "" };
    format!("{}{ellipsis}", start.trim_end())
}

/// Cuts the middle out of a line that is longer than `max_chars`. Similar commands and paths tend to
/// differ at the end, so both ends are kept.
pub(super) fn cut_middle(line: &str, max_chars: usize) -> String {
    let length = line.chars().count();
    if length <= max_chars {
        return line.to_owned();
    }
    let half = max_chars.saturating_sub(1) / 2;
    let start: String = line.chars().take(half).collect();
    let end: String = line.chars().skip(length - half).collect();
    format!("{start}…{end}")
}

/// Returns the first `max_lines` lines of `text`, followed by a line that counts the rest.
pub(crate) fn excerpt(text: &str, max_lines: usize) -> Vec<String> {
    let mut lines = text.lines();
    let mut excerpt: Vec<_> = lines.by_ref().take(max_lines).map(str::to_owned).collect();
    let rest = lines.count();
    if rest > 0 {
        excerpt.push(format!("… and {rest} more lines"));
    }
    excerpt
}

/// Lists the first few changes to the world on one line.
pub(crate) fn format_changes(changes: &[Change]) -> String {
    const MAX_LISTED: usize = 8;
    const MAX_CHARS_EACH: usize = 160;

    let mut parts = Vec::new();
    for Change { change, kind, name, .. } in changes.iter().take(MAX_LISTED) {
        parts.push(one_line(&format!("{} {kind} {name}", change.as_str()), MAX_CHARS_EACH));
    }
    if changes.len() > MAX_LISTED {
        parts.push(format!("and {} more", changes.len() - MAX_LISTED));
    }
    parts.join(", ")
}

/// Formats token counts, and the cost if it is known.
pub(crate) fn format_usage(usage: Usage) -> String {
    let Usage { input_tokens, output_tokens, web_searches, cost_usd, .. } = usage;
    let about = if usage.is_estimate { "about " } else { "" };
    let searches = match web_searches {
        0 => String::new(),
        1 => ", 1 search".to_owned(),
        count => format!(", {count} searches"),
    };
    let cached = (100.0 * usage.cached_share()).floor();
    let cost = cost_usd.map(|cost| format!(", {cost}")).unwrap_or_default();
    format!(
        "{about}{input_tokens} tokens in ({cached}% cached), {output_tokens} out{searches}{cost}"
    )
}

pub(crate) fn format_duration(millis: u64) -> String {
    match millis {
        ..1_000 => format!("{millis} ms"),
        1_000..60_000 => format!("{:.1} s", millis as f64 / 1e3),
        _ => format!("{} min {} s", millis / 60_000, millis / 1_000 % 60),
    }
}

/// Formats milliseconds since 1970 as a date and time in the local time zone.
pub(crate) fn format_time(millis: u64) -> String {
    let time = Timestamp::from_millisecond(millis as i64).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}
