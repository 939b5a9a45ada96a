//! Re-indents a hunk's new lines to suit the file, when the hunk matched with different
//! indentation.
//!
//! In Python, YAML or a Makefile, indentation carries meaning, so it is better to fail than to
//! guess wrong.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use super::patch::{Hunk, Role};

/// The common ratios when the hunk and the file indent with the same character. In this list and
/// the next two, the most likely ratio comes first.
const SAME_CHARACTER: [Ratio; 3] = [(1, 1), (2, 4), (4, 2)];
const SPACES_TO_TABS: [Ratio; 3] = [(4, 1), (2, 1), (8, 1)];
const TABS_TO_SPACES: [Ratio; 3] = [(1, 4), (1, 2), (1, 8)];

/// The widest indentation to produce. This keeps an odd ratio from turning a short line into a huge
/// one.
const MAX_WIDTH: usize = 1024;

/// How many characters one level of indentation takes in the hunk, and how many in the file.
type Ratio = (isize, isize);

/// Maps each indentation in a hunk to the file's equivalent. An indentation that is not in the map
/// is already correct.
#[derive(Default)]
pub(super) struct IndentMap<'a>(HashMap<&'a str, String>);

impl<'a> IndentMap<'a> {
    /// Infers the map by comparing the hunk with the lines of `file` that it matched, which begin
    /// at index `start`. Returns `None` if their indentation does not differ in one consistent way.
    pub(super) fn infer(hunk: &Hunk<'a>, file: &[Cow<'_, str>], start: usize) -> Option<Self> {
        let old = hunk.lines.iter().filter(|(role, _)| *role != Role::Added).zip(&file[start..]);
        let pairs = old.filter_map(|((role, in_hunk), in_file)| {
            Some((*role, indent_of(in_hunk)?, indent_of(in_file)?))
        });
        let pairs: Vec<(Role, &str, &str)> = pairs.collect();
        let added = hunk.lines.iter().filter(|(role, _)| *role == Role::Added);
        let mut needed: Vec<&str> = added.filter_map(|(_, line)| indent_of(line)).collect();
        if needed.is_empty() || pairs.iter().all(|(_, in_hunk, in_file)| in_hunk == in_file) {
            return Some(Self::default());
        }

        let mut known: Vec<(&str, &str)> =
            pairs.iter().map(|&(_, in_hunk, in_file)| (in_hunk, in_file)).collect();
        known.sort_by_key(|(in_hunk, in_file)| (width(in_hunk), *in_file));
        known.dedup();
        let mut indents =
            Self(known.iter().map(|&(in_hunk, in_file)| (in_hunk, in_file.to_owned())).collect());
        // Models sometimes omit the space that marks a context line. The parser then takes the
        // first space of the line's indentation for the marker.
        let lacks_context_markers = pairs.iter().all(|&(role, in_hunk, in_file)| {
            in_hunk == in_file
                || role == Role::Context && in_file.strip_prefix(' ') == Some(in_hunk)
        });
        let is_ambiguous = indents.0.len() < known.len();
        if is_ambiguous {
            return None;
        }
        if lacks_context_markers {
            return Some(indents);
        }
        // A line that is deeper in the hunk must also be deeper in the file.
        if !known.is_sorted_by(|(_, outer), (_, inner)| width(outer) < width(inner)) {
            return None;
        }
        needed.retain(|indent| !indents.0.contains_key(indent));
        if !needed.is_empty() {
            indents.0.extend(extrapolate(&known, needed, file)?);
        }
        Some(indents)
    }

    /// Returns a line of the hunk with the file's indentation.
    pub(super) fn apply(&self, line: &str) -> String {
        match indent_of(line).and_then(|indent| self.0.get(indent)) {
            Some(indent) => format!("{indent}{}", line.trim_start()),
            None => line.to_owned(),
        }
    }
}

/// Converts the `needed` indentations, which no matched line has, by a ratio that fits all the
/// `known` pairs of hunk and file indentation. `known` is sorted with the deepest last.
fn extrapolate<'a>(
    known: &[(&str, &str)],
    mut needed: Vec<&'a str>,
    file: &[Cow<'_, str>],
) -> Option<Vec<(&'a str, String)>> {
    let &(in_hunk, in_file) = known.last()?;
    let file_indents = || file.iter().filter_map(|line| indent_of(line));
    let file_char = indent_char([in_file].into_iter().chain(file_indents())).unwrap_or(' ');
    let hunk_char =
        indent_char([in_hunk].into_iter().chain(needed.iter().copied())).unwrap_or(file_char);
    let consists_of =
        |indent: &str, expected: char| indent.chars().all(|character| character == expected);
    // A model may misquote the old lines, and still indent the new ones as the file does. Those
    // need no conversion.
    needed.retain(|indent| consists_of(indent, hunk_char) || !consists_of(indent, file_char));
    if !known.iter().all(|(_, in_file)| consists_of(in_file, file_char))
        || !needed.iter().all(|indent| consists_of(indent, hunk_char))
    {
        return None;
    }

    let deepest = (width(in_hunk), width(in_file));
    let ratios = match (hunk_char, file_char) {
        _ if hunk_char == file_char => [&SAME_CHARACTER[..], &[deepest]].concat(),
        (_, '\t') => [&[deepest], &SPACES_TO_TABS[..]].concat(),
        _ => [&[deepest], &TABS_TO_SPACES[..]].concat(),
    };
    let try_ratio = |(hunk_level, file_level): Ratio| {
        let convert = |indent: &str| {
            let offset = (width(indent) - deepest.0) * file_level;
            let width = usize::try_from(deepest.1 + offset.checked_div(hunk_level)?).ok()?;
            (offset % hunk_level == 0 && width <= MAX_WIDTH)
                .then(|| file_char.to_string().repeat(width))
        };
        let fits =
            |&(in_hunk, in_file): &(&str, &str)| convert(in_hunk).as_deref() == Some(in_file);
        if file_level == 0 || !known.iter().all(fits) {
            return None;
        }
        needed.iter().map(|indent| Some((*indent, convert(indent)?))).collect::<Option<Vec<_>>>()
    };
    let candidates: Vec<_> = ratios.into_iter().filter_map(try_ratio).collect();
    let file_indents: HashSet<_> = file_indents().collect();
    // If several ratios fit, the best guess is one that produces only indentations that the file
    // already uses.
    candidates.into_iter().min_by_key(|candidate| {
        candidate.iter().any(|(_, indent)| !file_indents.contains(indent.as_str()))
    })
}

/// Returns a line's indentation, or `None` if the line is blank.
fn indent_of(line: &str) -> Option<&str> {
    line.find(|character: char| !character.is_whitespace()).map(|length| &line[..length])
}

/// Returns the first character of the first indentation that is not empty.
fn indent_char<'a>(mut indents: impl Iterator<Item = &'a str>) -> Option<char> {
    indents.find_map(|indent| indent.chars().next())
}

fn width(indent: &str) -> isize {
    indent.chars().count() as isize
}
