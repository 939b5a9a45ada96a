//! Finds the one place in a file that a hunk is about, or says why there is none.

use std::{borrow::Cow, cell::Cell};

use super::patch::{Hunk, Role};

/// Bounds the search in a file of many like lines. It is counted in lines compared.
const MAX_COMPARISONS: usize = 20_000_000;

type Likeness = fn(&str, &str) -> bool;

const EXACT: Likeness = |line, wanted| line == wanted;
const LOOSEST: Likeness = |line, wanted| plain_words(line).eq(plain_words(wanted));

/// From strict to lenient. The first that finds anything decides.
const LIKENESSES: [Likeness; 4] = [
    EXACT,
    |line, wanted| line.trim_end() == wanted.trim_end(),
    |line, wanted| line.split_whitespace().eq(wanted.split_whitespace()),
    LOOSEST,
];

/// An anchor is often only the start of a line, such as `fn main`.
const ANCHOR_LIKENESSES: [Likeness; 2] = [LOOSEST, |line, wanted| line.contains(wanted)];

pub(super) struct Locator<'a> {
    /// As the model was shown them.
    lines: &'a [Cow<'a, str>],
    comparisons: Cell<usize>,
}

impl<'a> Locator<'a> {
    pub(super) fn new(lines: &'a [Cow<'a, str>]) -> Self {
        Self { lines, comparisons: Cell::new(0) }
    }

    /// The index of the hunk's first line. It is before `from` only if it cannot be after.
    pub(super) fn locate(&self, hunk: &Hunk<'_>, from: usize) -> Result<usize, String> {
        let old = hunk.lines.iter().filter(|(role, _)| *role != Role::Added);
        let old: Vec<&str> = old.map(|(_, text)| *text).collect();
        let mut places = self.search(&old, &hunk.anchors, hunk.ends_file, from);
        if hunk.is_numbered && !places.as_ref().is_ok_and(|places| !places.is_empty()) {
            // The heading of a unified diff's hunk is a hint, and may name a line inside it.
            places = self.search(&old, &[], hunk.ends_file, from);
        }
        let located = places.and_then(|places| match places[..] {
            [place] => Ok(place),
            [] => Err(self.explain_miss(&old)),
            _ => Err(ambiguous(&places)),
        });
        if self.comparisons.get() > MAX_COMPARISONS {
            return Err("is too costly to find in a file this long or repetitive".to_owned());
        }
        located
    }

    fn search(
        &self,
        old: &[&str],
        anchors: &[&str],
        ends_file: bool,
        from: usize,
    ) -> Result<Vec<usize>, String> {
        let search = |from| {
            self.follow(anchors, from).map(|anchors| match (old, anchors) {
                ([], Some(anchors)) if !ends_file => anchors.iter().map(|it| it + 1).collect(),
                ([], _) => vec![self.lines.len()],
                (_, anchors) => self.places(old, from, anchors.as_deref(), ends_file),
            })
        };
        let is_free = anchors.is_empty() && !ends_file;
        match search(from) {
            found if from == 0 => found,
            Ok(places) if !places.is_empty() => match places[..] {
                // A loose match in order is no likelier than an exact one out of order.
                [place] if is_free && self.agreement(old, place, EXACT) < old.len() => {
                    Ok([self.starts(old, 0, EXACT), places].concat())
                }
                _ => Ok(places),
            },
            _ => search(0),
        }
    }

    /// Each line that the last anchor may mean, if there are anchors.
    fn follow(&self, anchors: &[&str], from: usize) -> Result<Option<Vec<usize>>, String> {
        let mut places: Option<Vec<usize>> = None;
        for anchor in anchors {
            let mut attempts = ANCHOR_LIKENESSES.iter().map(|likeness| {
                // Several hunks may name one function, whose first line is then behind us.
                let all = self.starts(&[anchor], 0, *likeness);
                match &places {
                    Some(outer) => first_after_each(&all, outer.iter().map(|place| place + 1)),
                    None if all.last().is_some_and(|last| *last < from) => all,
                    None => all.into_iter().filter(|place| *place >= from).collect(),
                }
            });
            let found = attempts.find(|found| !found.is_empty());
            places = Some(found.ok_or(format!("follows `@@ {anchor}`, but no line is like that"))?);
        }
        Ok(places)
    }

    fn places(
        &self,
        old: &[&str],
        from: usize,
        anchors: Option<&[usize]>,
        ends_file: bool,
    ) -> Vec<usize> {
        let from =
            if ends_file { from.max(self.lines.len().saturating_sub(old.len())) } else { from };
        let mut attempts = LIKENESSES.iter().map(|likeness| {
            let all = self.starts(old, from, *likeness);
            match anchors {
                Some(anchors) => first_after_each(&all, anchors.iter().copied()),
                None => all,
            }
        });
        attempts.find(|places| !places.is_empty()).unwrap_or_default()
    }

    fn starts(&self, old: &[&str], from: usize, likeness: Likeness) -> Vec<usize> {
        let fits = |start: &usize| self.agreement(old, *start, likeness) == old.len();
        (from..self.lines.len()).filter(fits).collect()
    }

    /// How many of the first lines of `old` are there at `start`.
    fn agreement(&self, old: &[&str], start: usize, likeness: Likeness) -> usize {
        if self.comparisons.get() > MAX_COMPARISONS {
            return 0;
        }
        let pairs = self.lines[start..].iter().zip(old);
        let count = pairs.take_while(|(line, old)| likeness(line, old)).count();
        self.comparisons.set(self.comparisons.get() + count + 1);
        count
    }

    fn explain_miss(&self, old: &[&str]) -> String {
        let starts = (0..self.lines.len()).rev();
        let tries = starts.map(|start| (start, self.agreement(old, start, LOOSEST)));
        let (start, count) = tries.max_by_key(|(_, count)| *count).unwrap_or_default();
        let (first, differing) = (start + 1, start + count + 1);
        match (old.get(count), self.lines.get(start + count)) {
            (Some(wanted), _) if count == 0 => format!("is not there: no line is like `{wanted}`"),
            (Some(wanted), Some(line)) => format!(
                "is not there: the nearest match starts at line {first}, but line {differing} is \
                 `{line}` and not `{wanted}`"
            ),
            (Some(wanted), None) => format!(
                "is not there: the nearest match starts at line {first}, but the file ends before \
                 `{wanted}`"
            ),
            (None, _) => format!(
                "matches at line {first}, but that is before its `@@` line, or not at the end of \
                 the file as it says"
            ),
        }
    }
}

/// Says where several matches are. `places` are indexes of lines.
pub(super) fn ambiguous(places: &[usize]) -> String {
    const SHOWN: usize = 5;
    let numbers: Vec<_> = places.iter().take(SHOWN).map(|place| (place + 1).to_string()).collect();
    let more = if places.len() > SHOWN { " and more" } else { "" };
    let (lines, numbers) = (if places.len() == 1 { "line" } else { "lines" }, numbers.join(", "));
    format!("matches more than once, at {lines} {numbers}{more}, so give more context")
}

fn first_after_each(places: &[usize], starts: impl Iterator<Item = usize>) -> Vec<usize> {
    let first = |start| places.get(places.partition_point(|place| *place < start)).copied();
    let mut firsts: Vec<usize> = starts.filter_map(first).collect();
    firsts.dedup();
    firsts
}

/// The words with a space after each, and typography as models tend to retype it.
fn plain_words(line: &str) -> impl Iterator<Item = char> {
    line.split_whitespace().flat_map(|word| word.chars().chain([' '])).map(|it| match it {
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        _ => it,
    })
}
