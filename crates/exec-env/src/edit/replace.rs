//! Replaces a piece of text that occurs exactly once in a file.

use std::iter;

use memchr::{memchr_iter, memmem::Finder};

use super::{
    apply::apply_named,
    locate::explain_ambiguity,
    patch::{Hunk, Role},
    text::{Line, Text, line_ending_near},
    unknown_encoding::ONLY_ASCII,
};

/// Replaces the only occurrence of `old` with `new`, and returns the file's new bytes.
///
/// `old` must not be empty. LF and CRLF line endings match each other.
pub(crate) fn replace(text: &Text<'_>, old: &str, new: &str) -> Result<Vec<u8>, String> {
    let old = old.replace("\r\n", "\n");
    let new = new.replace("\r\n", "\n");
    let lines = text.lines();
    // The search runs on a copy of the body in which every line ending is LF.
    let lf_body = lines.iter().flat_map(|line| line.text.iter().chain(line.end.last()));
    let lf_body: Vec<u8> = lf_body.copied().collect();
    let line_at = |offset: usize| memchr_iter(b'\n', &lf_body[..offset]).count();

    let Some(start) = find_once(&lf_body, &old)? else {
        let (old, new) = widen_to_whole_lines(text, &lines, old, new)?;
        return apply_named(text, &[as_hunk(&old, &new)], |_| "`old`".to_owned());
    };

    // The prefix and suffix that `old` and `new` share are left alone, so they keep their line
    // endings.
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let (prefix, suffix) = common_prefix_and_suffix(old, new);
    let from = start + prefix;
    let to = start + old.len() - suffix;
    let added = &new[prefix..new.len() - suffix];
    if text.has_unknown_encoding() && !added.is_ascii() {
        return Err(ONLY_ASCII.to_owned());
    }
    let added: Vec<&[u8]> = added.split(|byte| *byte == b'\n').collect();
    let added = added.join(line_ending_near(&lines, line_at(from)));
    let body_offset = |offset: usize| {
        offset + lines[..line_at(offset)].iter().filter(|line| line.end == b"\r\n").count()
    };
    let body = text.body();
    Ok(text.encode(&[&body[..body_offset(from)], &added, &body[body_offset(to)..]].concat()))
}

/// Returns the offset of `old` in `text`, or `None` if it does not occur. Fails if it occurs more
/// than once.
fn find_once(text: &[u8], old: &str) -> Result<Option<usize>, String> {
    // Matches may overlap. A few are enough to show that there are too many.
    let finder = Finder::new(old);
    let next = |last: &usize| Some(last + 1 + finder.find(text.get(last + 1..)?)?);
    let starts: Vec<usize> = iter::successors(finder.find(text), next).take(6).collect();
    if starts.len() < 2 {
        return Ok(starts.first().copied());
    }
    let line_at = |offset: usize| memchr_iter(b'\n', &text[..offset]).count();
    let mut line_indexes: Vec<usize> = starts.into_iter().map(line_at).collect();
    line_indexes.dedup();
    Err(format!("`old` {}", explain_ambiguity(&line_indexes)))
}

/// Widens `old` and `new` to whole lines if `old` occurs in the file as the model was shown it,
/// which can differ from the file's bytes. Only whole lines can be traced back to their bytes.
fn widen_to_whole_lines(
    text: &Text<'_>,
    lines: &[Line<'_>],
    old: String,
    new: String,
) -> Result<(String, String), String> {
    let shown: String = lines.iter().flat_map(|line| [text.as_shown(line), "\n".into()]).collect();
    let Some(start) = find_once(shown.as_bytes(), &old)? else { return Ok((old, new)) };
    let before = shown[..start].rsplit('\n').next().unwrap_or_default();
    let after = shown[start + old.len()..].split_inclusive('\n').next().unwrap_or_default();
    Ok((format!("{before}{old}{after}"), format!("{before}{new}{after}")))
}

/// Expresses the replacement as a hunk of whole lines, which can be matched leniently.
fn as_hunk<'a>(old: &'a str, new: &'a str) -> Hunk<'a> {
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let (prefix, suffix) = common_prefix_and_suffix(&old, &new);
    let parts = [
        (Role::Context, &old[..prefix]),
        (Role::Removed, &old[prefix..old.len() - suffix]),
        (Role::Added, &new[prefix..new.len() - suffix]),
        (Role::Context, &old[old.len() - suffix..]),
    ];
    let lines =
        parts.into_iter().flat_map(|(role, lines)| lines.iter().map(move |line| (role, *line)));
    Hunk { lines: lines.collect(), ..Hunk::default() }
}

/// Returns the length of the common prefix, and the length of the common suffix of what remains.
fn common_prefix_and_suffix<T: PartialEq>(old: &[T], new: &[T]) -> (usize, usize) {
    let prefix = iter::zip(old, new).take_while(|(a, b)| a == b).count();
    let rests = iter::zip(old[prefix..].iter().rev(), new[prefix..].iter().rev());
    (prefix, rests.take_while(|(a, b)| a == b).count())
}
