//! Applies the hunks of a patch to a file.

use std::{borrow::Cow, ops::Range};

use super::{
    indent::IndentMap,
    locate::Locator,
    patch::{Hunk, Role},
    text::{Line, Text, line_ending_near},
    unknown_encoding::OriginalBytes,
};

/// Applies `hunks` to `text`, and returns the file's new bytes.
///
/// Context lines are copied from the file and not from the hunk, so a lenient match never changes
/// them.
pub(crate) fn apply(text: &Text<'_>, hunks: &[Hunk<'_>]) -> Result<Vec<u8>, String> {
    apply_named(text, hunks, |index| format!("hunk {}", index + 1))
}

/// Like [`apply`], but error messages call the hunk at each index by the name that `hunk_name`
/// returns.
pub(super) fn apply_named(
    text: &Text<'_>,
    hunks: &[Hunk<'_>],
    hunk_name: fn(usize) -> String,
) -> Result<Vec<u8>, String> {
    let old = text.lines();
    let shown: Vec<Cow<'_, str>> = old.iter().map(|line| text.as_shown(line)).collect();
    let locator = Locator::new(&shown);
    let mut splices = Vec::new();
    // The index of the line after the previous hunk, and how many context lines that hunk ended
    // with.
    let mut end = 0;
    let mut trailing_context = 0;
    for (index, hunk) in hunks.iter().enumerate() {
        let failed = |why| format!("{} {why}", hunk_name(index));
        // A hunk may begin with the same context lines that the previous hunk ends with.
        let from = end - count_context(hunk.lines.iter()).min(trailing_context);
        let start = locator.locate(hunk, from).map_err(failed)?;
        if text.has_unseen_change {
            check_removed_lines(hunk, &shown, start).map_err(failed)?;
        }
        let indents = IndentMap::infer(hunk, &shown, start).ok_or_else(|| {
            failed(format!(
                "matches at line {}, but is indented unlike the file, so the indentation of its \
                 new lines is unclear. Copy the file's indentation exactly",
                start + 1
            ))
        })?;
        end = start;
        trailing_context = count_context(hunk.lines.iter().rev());
        // Each run is either all context or all changes.
        for run in hunk.lines.chunk_by(|a, b| (a.0 == Role::Context) == (b.0 == Role::Context)) {
            let lines = end..end + run.iter().filter(|(role, _)| *role != Role::Added).count();
            end = lines.end;
            if count_context(run.iter()) == 0 {
                let original_bytes = OriginalBytes::new(text, &old[lines.clone()]);
                let added = run.iter().filter(|(role, _)| *role == Role::Added);
                let added = added.map(|(_, line)| original_bytes.encode_line(&indents.apply(line)));
                let added = added.collect::<Result<_, _>>()?;
                splices.push(Splice { lines, added, hunk_index: index });
            }
        }
    }
    splices.sort_by_key(|splice| (splice.lines.start, splice.lines.end));
    for (first, second) in splices.iter().zip(splices.iter().skip(1)) {
        if first.conflicts_with(second) {
            let a = hunk_name(first.hunk_index);
            let b = hunk_name(second.hunk_index);
            let line = second.lines.start + 1;
            return Err(format!("{a} and {b} both change line {line}"));
        }
    }
    Ok(text.encode(&join_lines(&apply_splices(&old, &splices), &old)))
}

/// Checks that each line that `hunk` removes is quoted exactly, given that it matched at `start`.
///
/// If the file has changed, a difference that lenient matching forgives may be someone's edit, which
/// the hunk would undo. Only the indentation may differ, because the new lines take on the file's.
fn check_removed_lines(hunk: &Hunk<'_>, file: &[Cow<'_, str>], start: usize) -> Result<(), String> {
    let quoted_lines = hunk.lines.iter().filter(|(role, _)| *role != Role::Added);
    for ((role, quoted), (index, line)) in quoted_lines.zip(file.iter().enumerate().skip(start)) {
        if *role == Role::Removed && quoted.trim_start() != line.trim_start() {
            return Err(format!("would overwrite line {}, which is now `{line}`", index + 1));
        }
    }
    Ok(())
}

/// One run of changed lines. Hunks may share context, but their splices must not overlap.
struct Splice {
    /// The indexes of the lines to remove. The range is empty for an insertion.
    lines: Range<usize>,
    /// The lines to insert, without line endings.
    added: Vec<Vec<u8>>,
    /// The index of the hunk that this splice comes from.
    hunk_index: usize,
}

impl Splice {
    /// Returns whether `next`, which follows in sorted order, overlaps or duplicates this splice.
    fn conflicts_with(&self, next: &Self) -> bool {
        next.lines.start < self.lines.end || self.lines == next.lines && self.added == next.added
    }
}

/// Counts the context lines at the start of `lines`.
fn count_context<'a>(lines: impl Iterator<Item = &'a (Role, &'a str)>) -> usize {
    lines.take_while(|(role, _)| *role == Role::Context).count()
}

/// Returns the lines of the edited file. `splices` must be sorted, and must not overlap.
fn apply_splices<'a>(old: &[Line<'a>], splices: &'a [Splice]) -> Vec<Line<'a>> {
    let mut new = Vec::with_capacity(old.len());
    let mut next = 0;
    for Splice { lines, added, .. } in splices {
        new.extend(&old[next..lines.start]);
        next = lines.end;
        let end = line_ending_near(old, next.saturating_sub(1));
        new.extend(added.iter().map(|text| Line { text, end }));
    }
    new.extend(&old[next..]);
    new
}

/// Joins the `new` lines. The result ends with a line ending unless the `old` file's last line had
/// none.
fn join_lines(new: &[Line<'_>], old: &[Line<'_>]) -> Vec<u8> {
    let lacks_final_newline = old.last().is_some_and(|line| line.end.is_empty());
    let mut body = Vec::new();
    for (line_index, line) in new.iter().enumerate() {
        body.extend(line.text);
        if !lacks_final_newline || line_index + 1 < new.len() {
            body.extend(if line.end.is_empty() {
                line_ending_near(old, old.len())
            } else {
                line.end
            });
        }
    }
    body
}
