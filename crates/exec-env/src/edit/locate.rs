//! Finds the one place in a file where a hunk applies, or explains why there is no such place.

use std::{borrow::Cow, cell::Cell};

use super::patch::{Hunk, Role};

/// The maximum number of line comparisons. This bounds the search in a file with many similar
/// lines.
const MAX_COMPARISONS: usize = 20_000_000;

/// Returns whether a line of the file matches the line that a hunk wants.
type LineMatcher = fn(&str, &str) -> bool;

const EXACT: LineMatcher = |line, wanted| line == wanted;
const LOOSEST: LineMatcher = |line, wanted| normalized_chars(line).eq(normalized_chars(wanted));

/// The ways to compare lines, from strict to lenient. The first one that finds any match is used.
const MATCHERS: [LineMatcher; 4] = [
    EXACT,
    |line, wanted| line.trim_end() == wanted.trim_end(),
    |line, wanted| line.split_whitespace().eq(wanted.split_whitespace()),
    LOOSEST,
];

/// The ways to compare a line with an anchor. An anchor is often only the start of a line, such as
/// `fn main`, so a substring also matches.
const ANCHOR_MATCHERS: [LineMatcher; 2] = [LOOSEST, |line, wanted| line.contains(wanted)];

/// Searches one file for hunks.
pub(super) struct Locator<'a> {
    /// The file's lines, as the model was shown them.
    lines: &'a [Cow<'a, str>],
    /// How many lines have been compared so far, for all hunks together.
    comparisons: Cell<usize>,
}

impl<'a> Locator<'a> {
    pub(super) fn new(lines: &'a [Cow<'a, str>]) -> Self {
        Self { lines, comparisons: Cell::new(0) }
    }

    /// Returns the index of the line where `hunk` starts. The index is less than `from` only if the
    /// hunk matches nowhere from that line on.
    pub(super) fn locate(&self, hunk: &Hunk<'_>, from: usize) -> Result<usize, String> {
        let old = hunk.lines.iter().filter(|(role, _)| *role != Role::Added);
        let old: Vec<&str> = old.map(|(_, text)| *text).collect();
        let mut positions = self.search(&old, &hunk.anchors, hunk.ends_file, from);
        if hunk.has_line_numbers && !positions.as_ref().is_ok_and(|positions| !positions.is_empty())
        {
            // In a unified diff, a hunk's heading is only a hint, and may name a line inside the
            // hunk. So the search is repeated without it.
            positions = self.search(&old, &[], hunk.ends_file, from);
        }
        let located = positions.and_then(|positions| match positions[..] {
            [position] => Ok(position),
            [] => Err(self.explain_miss(&old)),
            _ => Err(explain_ambiguity(&positions)),
        });
        if self.comparisons.get() > MAX_COMPARISONS {
            return Err("takes too long to find in a file this long or repetitive".to_owned());
        }
        located
    }

    /// Returns each index where the `old` lines may start. Searches from line `from` first, and
    /// then from the top of the file if that finds nothing.
    fn search(
        &self,
        old: &[&str],
        anchors: &[&str],
        ends_file: bool,
        from: usize,
    ) -> Result<Vec<usize>, String> {
        let search = |from| {
            self.find_anchors(anchors, from).map(|anchors| match (old, anchors) {
                ([], Some(anchors)) if !ends_file => {
                    anchors.iter().map(|anchor| anchor + 1).collect()
                }
                ([], _) => vec![self.lines.len()],
                (_, anchors) => self.find_matches(old, from, anchors.as_deref(), ends_file),
            })
        };
        let is_unanchored = anchors.is_empty() && !ends_file;
        match search(from) {
            found if from == 0 => found,
            Ok(positions) if !positions.is_empty() => match positions[..] {
                // A lenient match after the previous hunk is no more likely to be right than an
                // exact match before it, so both are returned.
                [position]
                    if is_unanchored
                        && self.matching_prefix_len(old, position, EXACT) < old.len() =>
                {
                    Ok([self.match_starts(old, 0, EXACT), positions].concat())
                }
                _ => Ok(positions),
            },
            _ => search(0),
        }
    }

    /// Finds the anchors one after another, and returns the index of each line that the last one
    /// may refer to. Returns `None` if there are no anchors.
    fn find_anchors(&self, anchors: &[&str], from: usize) -> Result<Option<Vec<usize>>, String> {
        let mut positions: Option<Vec<usize>> = None;
        for anchor in anchors {
            let mut attempts = ANCHOR_MATCHERS.iter().map(|matcher| {
                // Several hunks may name the same function, whose first line is then before `from`.
                // So the whole file is searched.
                let all = self.match_starts(&[anchor], 0, *matcher);
                match &positions {
                    Some(outer) => {
                        first_after_each(&all, outer.iter().map(|position| position + 1))
                    }
                    None if all.last().is_some_and(|last| *last < from) => all,
                    None => all.into_iter().filter(|position| *position >= from).collect(),
                }
            });
            let found = attempts.find(|found| !found.is_empty());
            positions =
                Some(found.ok_or(format!("follows `@@ {anchor}`, but no line matches that"))?);
        }
        Ok(positions)
    }

    /// Returns where `old` matches under the strictest matcher that finds it. If there are
    /// `anchors`, only the first match at or after each of them counts.
    fn find_matches(
        &self,
        old: &[&str],
        from: usize,
        anchors: Option<&[usize]>,
        ends_file: bool,
    ) -> Vec<usize> {
        let from =
            if ends_file { from.max(self.lines.len().saturating_sub(old.len())) } else { from };
        let mut attempts = MATCHERS.iter().map(|matcher| {
            let all = self.match_starts(old, from, *matcher);
            match anchors {
                Some(anchors) => first_after_each(&all, anchors.iter().copied()),
                None => all,
            }
        });
        attempts.find(|positions| !positions.is_empty()).unwrap_or_default()
    }

    /// Returns every index, starting at `from`, where all the `old` lines match.
    fn match_starts(&self, old: &[&str], from: usize, matcher: LineMatcher) -> Vec<usize> {
        let fits = |start: &usize| self.matching_prefix_len(old, *start, matcher) == old.len();
        (from..self.lines.len()).filter(fits).collect()
    }

    /// Returns how many leading lines of `old` match the file at index `start`. Returns 0 once
    /// [`MAX_COMPARISONS`] is exceeded.
    fn matching_prefix_len(&self, old: &[&str], start: usize, matcher: LineMatcher) -> usize {
        if self.comparisons.get() > MAX_COMPARISONS {
            return 0;
        }
        let pairs = self.lines[start..].iter().zip(old);
        let count = pairs.take_while(|(line, old)| matcher(line, old)).count();
        self.comparisons.set(self.comparisons.get() + count + 1);
        count
    }

    /// Explains why `old` was not found, by describing its nearest match.
    fn explain_miss(&self, old: &[&str]) -> String {
        let starts = (0..self.lines.len()).rev();
        let tries = starts.map(|start| (start, self.matching_prefix_len(old, start, LOOSEST)));
        let (start, count) = tries.max_by_key(|(_, count)| *count).unwrap_or_default();
        let first = start + 1;
        let differing = start + count + 1;
        match (old.get(count), self.lines.get(start + count)) {
            (Some(wanted), _) if count == 0 => format!("was not found: no line matches `{wanted}`"),
            (Some(wanted), Some(line)) => format!(
                "was not found: the nearest match starts at line {first}, but line {differing} is \
                 `{line}` and not `{wanted}`"
            ),
            (Some(wanted), None) => format!(
                "was not found: the nearest match starts at line {first}, but the file ends before \
                 `{wanted}`"
            ),
            (None, _) => format!(
                "matches at line {first}, but that is before its `@@` line, or not at the end of \
                 the file as `*** End of File` requires"
            ),
        }
    }
}

/// Returns a message that lists where several matches are. `positions` holds line indexes.
pub(super) fn explain_ambiguity(positions: &[usize]) -> String {
    const MAX_LISTED: usize = 5;
    let numbers: Vec<_> =
        positions.iter().take(MAX_LISTED).map(|position| (position + 1).to_string()).collect();
    let more = if positions.len() > MAX_LISTED { " and more" } else { "" };
    let lines = if positions.len() == 1 { "line" } else { "lines" };
    let numbers = numbers.join(", ");
    format!(
        "matches more than once, at {lines} {numbers}{more}. Quote more of the surrounding text"
    )
}

/// Returns the first of the sorted `positions` at or after each of the `starts`, without
/// duplicates.
fn first_after_each(positions: &[usize], starts: impl Iterator<Item = usize>) -> Vec<usize> {
    let first =
        |start| positions.get(positions.partition_point(|position| *position < start)).copied();
    let mut firsts: Vec<usize> = starts.filter_map(first).collect();
    firsts.dedup();
    firsts
}

/// Returns the words of `line` with one space after each. Typographic quotes and dashes become
/// ASCII, which is how models tend to retype them.
fn normalized_chars(line: &str) -> impl Iterator<Item = char> {
    let spaced_words = line.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    spaced_words.map(|character| match character {
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        _ => character,
    })
}
