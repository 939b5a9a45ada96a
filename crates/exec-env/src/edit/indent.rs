//! Gives a hunk's new lines the file's indentation, where the match has ignored it.
//!
//! In Python, YAML or a Makefile the indentation is the meaning, so no answer beats a wrong one.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use super::patch::{Hunk, Role};

/// How many characters one level commonly takes in a hunk and in its file, the likeliest first.
const SAME_KIND: [Ratio; 3] = [(1, 1), (2, 4), (4, 2)];
const SPACES_TO_TABS: [Ratio; 3] = [(4, 1), (2, 1), (8, 1)];
const TABS_TO_SPACES: [Ratio; 3] = [(1, 4), (1, 2), (1, 8)];

/// Keeps an odd ratio from making a huge line of a short one.
const MAX_WIDTH: usize = 1024;

type Ratio = (isize, isize);

/// The file's indentation for each of a hunk's. What it lacks is right as written.
#[derive(Default)]
pub(super) struct Indents<'a>(HashMap<&'a str, String>);

impl<'a> Indents<'a> {
    /// Compares the hunk with the lines that it matched from `start` on. Gives `None` if the two
    /// do not differ in one consistent way.
    pub(super) fn learn(hunk: &Hunk<'a>, file: &[Cow<'_, str>], start: usize) -> Option<Self> {
        let old = hunk.lines.iter().filter(|(role, _)| *role != Role::Added).zip(&file[start..]);
        let pairs = old.filter_map(|((role, ours), theirs)| Some((*role, of(ours)?, of(theirs)?)));
        let pairs: Vec<(Role, &str, &str)> = pairs.collect();
        let added = hunk.lines.iter().filter(|(role, _)| *role == Role::Added);
        let mut wanted: Vec<&str> = added.filter_map(|(_, line)| of(line)).collect();
        if wanted.is_empty() || pairs.iter().all(|(_, ours, theirs)| ours == theirs) {
            return Some(Self::default());
        }

        let mut known: Vec<(&str, &str)> = pairs.iter().map(|it| (it.1, it.2)).collect();
        known.sort_by_key(|(ours, theirs)| (width(ours), *theirs));
        known.dedup();
        let mut indents = Self(known.iter().map(|it| (it.0, it.1.to_owned())).collect());
        // Models leave out the space that marks context, and its own first space is taken for it.
        let lacks_marks = pairs.iter().all(|&(role, ours, theirs)| {
            ours == theirs || role == Role::Context && theirs.strip_prefix(' ') == Some(ours)
        });
        if indents.0.len() < known.len() {
            return None;
        } else if lacks_marks {
            return Some(indents);
        } else if !known.is_sorted_by(|outer, inner| width(outer.1) < width(inner.1)) {
            return None;
        }
        wanted.retain(|indent| !indents.0.contains_key(indent));
        if !wanted.is_empty() {
            indents.0.extend(extrapolate(&known, wanted, file)?);
        }
        Some(indents)
    }

    pub(super) fn apply(&self, line: &str) -> String {
        match of(line).and_then(|indent| self.0.get(indent)) {
            Some(indent) => format!("{indent}{}", line.trim_start()),
            None => line.to_owned(),
        }
    }
}

/// Finds the levels that the matched lines do not show, by a ratio that fits all that they do.
fn extrapolate<'a>(
    known: &[(&str, &str)],
    mut wanted: Vec<&'a str>,
    file: &[Cow<'_, str>],
) -> Option<Vec<(&'a str, String)>> {
    let &(ours, theirs) = known.last()?;
    let used = || file.iter().filter_map(|line| of(line));
    let to = kind([theirs].into_iter().chain(used())).unwrap_or(' ');
    let from = kind([ours].into_iter().chain(wanted.iter().copied())).unwrap_or(to);
    let is_all = |indent: &str, kind: char| indent.chars().all(|it| it == kind);
    // A model may misquote the old lines, and still write the new ones in the file's way.
    wanted.retain(|indent| is_all(indent, from) || !is_all(indent, to));
    if !known.iter().all(|it| is_all(it.1, to)) || !wanted.iter().all(|it| is_all(it, from)) {
        return None;
    }

    let proportion = (width(ours), width(theirs));
    let ratios = match (from, to) {
        _ if from == to => [&SAME_KIND[..], &[proportion]].concat(),
        (_, '\t') => [&[proportion], &SPACES_TO_TABS[..]].concat(),
        _ => [&[proportion], &TABS_TO_SPACES[..]].concat(),
    };
    let attempt = |(level, file_level): Ratio| {
        let convert = |indent: &str| {
            let offset = (width(indent) - proportion.0) * file_level;
            let width = usize::try_from(proportion.1 + offset.checked_div(level)?).ok()?;
            (offset % level == 0 && width <= MAX_WIDTH).then(|| to.to_string().repeat(width))
        };
        if file_level == 0 || known.iter().any(|it| convert(it.0).as_deref() != Some(it.1)) {
            return None;
        }
        wanted.iter().map(|indent| Some((*indent, convert(indent)?))).collect::<Option<Vec<_>>>()
    };
    let (fitting, used): (Vec<_>, HashSet<_>) =
        (ratios.into_iter().filter_map(attempt).collect(), used().collect());
    // Where several fit, one that gives only levels which the file has is the better guess.
    fitting.into_iter().min_by_key(|found| found.iter().any(|(_, it)| !used.contains(&**it)))
}

/// A line's indentation. A blank line has none to speak of.
fn of(line: &str) -> Option<&str> {
    line.find(|it: char| !it.is_whitespace()).map(|length| &line[..length])
}

fn kind<'a>(mut indents: impl Iterator<Item = &'a str>) -> Option<char> {
    indents.find_map(|indent| indent.chars().next())
}

fn width(indent: &str) -> isize {
    indent.chars().count() as isize
}
