//! Searches a long result for the lines that match a pattern.

use std::{
    fmt::Write,
    ops::Range,
    time::{Duration, Instant},
};

use regex::{Regex, RegexBuilder};

/// The maximum size of a compiled pattern.
const MAX_COMPILED_BYTES: usize = 2 << 20;
/// The longest match that is certain to be found. A long line is searched in windows of twice this
/// size, because a pattern such as `a.*b` would otherwise read the rest of the line for each match.
const MAX_MATCH_BYTES: usize = 32 * 1024;
/// How much of a long line is shown on each side of a match.
const EXCERPT_MARGIN: usize = 300;
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Search {
    pattern: Regex,
    /// How many lines are shown before and after a line that matches.
    context_lines: usize,
    /// The maximum size of the matches on one page.
    room: usize,
}

impl Search {
    pub(super) fn new(pattern: &str, context_lines: usize, room: usize) -> Result<Self, String> {
        let compiled = RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
        let pattern = compiled.map_err(|error| format!("The pattern cannot be used: {error}"))?;
        Ok(Self { pattern, context_lines, room })
    }

    /// Returns one page of the matches from `start` on, each after its offset. This blocks.
    pub(super) fn page(&self, text: &str, start: usize) -> String {
        let deadline = Instant::now() + TIME_LIMIT;
        let mut page = String::new();
        let mut shown_until = None;
        let mut line = line_around(text, start);
        let mut position = start;
        while position < text.len() {
            if position > line.end {
                line = line_around(text, position);
            }
            let (found, next_position) = self.find_in_window(text, &line, position);
            let is_new = |found: &Range<usize>| shown_until.is_none_or(|end| found.end > end);
            if let Some(found) = found.filter(is_new) {
                let excerpt = self.excerpt(text, &line, &found);
                let entry = format!("{}: {}\n", excerpt.start, &text[excerpt.clone()]);
                if page.len() + entry.len() > self.room && !page.is_empty() {
                    let offset = found.start;
                    return page
                        + &format!("[There are more matches. Continue with offset {offset}.]");
                }
                page += &entry;
                shown_until = Some(excerpt.end);
            }
            position = next_position;
            if Instant::now() > deadline && position < text.len() {
                let _ = write!(page, "[The search is slow. Continue with offset {position}.]");
                return page;
            }
        }
        if !page.is_empty() {
            page + "[There are no more matches. Each number is an offset.]"
        } else if self.pattern.as_str().contains('\n') || self.pattern.as_str().contains(r"\n") {
            "No line matches. A pattern cannot span lines, so use `context` instead.".to_owned()
        } else {
            "No line matches.".to_owned()
        }
    }

    /// Looks for a match at or shortly after `position` in `line`. Also returns where to look next.
    fn find_in_window(
        &self,
        text: &str,
        line: &Range<usize>,
        position: usize,
    ) -> (Option<Range<usize>>, usize) {
        let window_end = text.floor_char_boundary(position + 2 * MAX_MATCH_BYTES).min(line.end);
        let is_last_window = window_end == line.end;
        let next_window = if is_last_window {
            line.end + 1
        } else {
            text.ceil_char_boundary(position + MAX_MATCH_BYTES)
        };
        let window = &text[line.start..window_end];
        let window =
            if is_last_window { window.strip_suffix('\r').unwrap_or(window) } else { window };
        let found = self.pattern.find_at(window, (position - line.start).min(window.len()));
        let found = found.map(|found| line.start + found.start()..line.start + found.end());
        match found.filter(|found| found.start < next_window) {
            Some(found) if self.is_short(line) => (Some(found), line.end + 1),
            Some(found) => {
                let next = text.ceil_char_boundary(found.end.max(position + 1));
                (Some(found), next)
            }
            None => (None, next_window),
        }
    }

    fn margin(&self) -> usize {
        EXCERPT_MARGIN.min(self.room / 8)
    }

    fn is_short(&self, line: &Range<usize>) -> bool {
        line.len() <= 4 * self.margin()
    }

    /// Returns the text to show for a match. That is its line with the lines of context, or of a long
    /// line, such as one of compact JSON, only the text around the match.
    fn excerpt(&self, text: &str, line: &Range<usize>, found: &Range<usize>) -> Range<usize> {
        let max_bytes = self.room / 2;
        if !self.is_short(line) {
            let start = text.ceil_char_boundary(found.start.saturating_sub(self.margin()));
            let start = start.max(line.start);
            let end = (found.end + self.margin()).min(start + max_bytes).min(line.end);
            return start..text.floor_char_boundary(end);
        }
        let mut excerpt = line.clone();
        for _ in 0..self.context_lines {
            let start = line_around(text, excerpt.start.saturating_sub(1)).start;
            let has_next_line = excerpt.end + 1 < text.len();
            let end =
                if has_next_line { line_around(text, excerpt.end + 1).end } else { excerpt.end };
            if end - start > max_bytes || (start..end) == excerpt {
                break;
            }
            excerpt = start..end;
        }
        excerpt
    }
}

/// Returns the line that contains `offset`, without its newline.
fn line_around(text: &str, offset: usize) -> Range<usize> {
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let end = text[offset..].find('\n').map_or(text.len(), |newline| offset + newline);
    start..end
}
