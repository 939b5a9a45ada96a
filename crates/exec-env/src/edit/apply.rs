//! Applies hunks to a file.

use std::{borrow::Cow, ops::Range};

use super::{
    indent::Indents,
    locate::Locator,
    patch::{Hunk, Role},
    text::{Line, Text, end_near},
    unknown_encoding::Spellings,
};

/// Gives the file's new bytes. Context comes from the file, so a lenient match changes none of it.
pub(crate) fn apply(text: &Text<'_>, hunks: &[Hunk<'_>]) -> Result<Vec<u8>, String> {
    apply_named(text, hunks, |index| format!("hunk {}", index + 1))
}

/// `name` says what an error is to call the hunk at an index.
pub(super) fn apply_named(
    text: &Text<'_>,
    hunks: &[Hunk<'_>],
    name: fn(usize) -> String,
) -> Result<Vec<u8>, String> {
    let old = text.lines();
    let shown: Vec<Cow<'_, str>> = old.iter().map(|line| text.show(line)).collect();
    let (locator, mut splices) = (Locator::new(&shown), Vec::new());
    let (mut end, mut trailing) = (0, 0);
    for (index, hunk) in hunks.iter().enumerate() {
        let failed = |why| format!("{} {why}", name(index));
        // A hunk may begin with the context that the one above it ends with.
        let from = end - context(hunk.lines.iter()).min(trailing);
        let start = locator.locate(hunk, from).map_err(failed)?;
        let indents = Indents::learn(hunk, &shown, start).ok_or_else(|| {
            failed(format!(
                "matches at line {}, but is indented unlike the file in a way that leaves the \
                 depth of its new lines unclear, so copy the file's indentation exactly",
                start + 1
            ))
        })?;
        (end, trailing) = (start, context(hunk.lines.iter().rev()));
        for run in hunk.lines.chunk_by(|a, b| (a.0 == Role::Context) == (b.0 == Role::Context)) {
            let lines = end..end + run.iter().filter(|(role, _)| *role != Role::Added).count();
            end = lines.end;
            if context(run.iter()) == 0 {
                let spellings = Spellings::new(text, &old[lines.clone()]);
                let added = run.iter().filter(|(role, _)| *role == Role::Added);
                let added = added.map(|(_, line)| spellings.spell(&indents.apply(line)));
                splices.push(Splice { lines, added: added.collect::<Result<_, _>>()?, index });
            }
        }
    }
    splices.sort_by_key(|splice| (splice.lines.start, splice.lines.end));
    if let Some((a, b)) = splices.iter().zip(splices.iter().skip(1)).find(|(a, b)| a.clashes(b)) {
        let (a, b, line) = (name(a.index), name(b.index), b.lines.start + 1);
        return Err(format!("{a} and {b} both change line {line}"));
    }
    Ok(text.encode(&join(&spliced(&old, &splices), &old)))
}

/// One run of changed lines. Only these have to stay apart, while context may be shared.
struct Splice {
    lines: Range<usize>,
    added: Vec<Vec<u8>>,
    /// Which hunk it comes from.
    index: usize,
}

impl Splice {
    fn clashes(&self, next: &Self) -> bool {
        next.lines.start < self.lines.end || self.lines == next.lines && self.added == next.added
    }
}

/// How many lines of context come first.
fn context<'a>(lines: impl Iterator<Item = &'a (Role, &'a str)>) -> usize {
    lines.take_while(|(role, _)| *role == Role::Context).count()
}

fn spliced<'a>(old: &[Line<'a>], splices: &'a [Splice]) -> Vec<Line<'a>> {
    let (mut new, mut next) = (Vec::with_capacity(old.len()), 0);
    for Splice { lines, added, .. } in splices {
        new.extend(&old[next..lines.start]);
        next = lines.end;
        let end = end_near(old, next.saturating_sub(1));
        new.extend(added.iter().map(|text| Line { text, end }));
    }
    new.extend(&old[next..]);
    new
}

/// The file ends with a line end only if it did before.
fn join(new: &[Line<'_>], old: &[Line<'_>]) -> Vec<u8> {
    let is_open_ended = old.last().is_some_and(|line| line.end.is_empty());
    let mut body = Vec::new();
    for (place, line) in new.iter().enumerate() {
        body.extend(line.text);
        if !is_open_ended || place + 1 < new.len() {
            body.extend(if line.end.is_empty() { end_near(old, old.len()) } else { line.end });
        }
    }
    body
}
