//! Replaces a quoted piece of text in a file.

use std::{iter, ops::Range};

use memchr::{memchr_iter, memmem::Finder};

use super::{
    apply::apply_named,
    locate::explain_ambiguity,
    patch::{Hunk, Role},
    text::{Line, Text, line_ending_near},
    unknown_encoding::ONLY_ASCII,
};

/// What error messages call the quoted text.
const QUOTE_NAME: &str = "`old_string`";
/// The maximum size of all the replacements together.
const MAX_ADDED_BYTES: usize = 16 << 20;

/// Which occurrences of the quoted text to replace.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occurrences {
    /// The text must occur exactly once.
    One,
    /// Every exact occurrence is replaced. If there is none, one lenient match is accepted.
    All,
}

/// Replaces `old` with `new`, and returns the file's new bytes.
///
/// `old` must not be empty. LF and CRLF line endings match each other.
pub(crate) fn replace(
    text: &Text<'_>,
    old: &str,
    new: &str,
    occurrences: Occurrences,
) -> Result<Vec<u8>, String> {
    let old = old.replace("\r\n", "\n");
    let new = new.replace("\r\n", "\n");
    let lines = text.lines();
    // The search runs on a copy of the body in which every line ending is LF.
    let lf_body = lines.iter().flat_map(|line| line.text.iter().chain(line.end.last()));
    let lf_body: Vec<u8> = lf_body.copied().collect();

    let starts: Vec<usize> = match occurrences {
        Occurrences::One => find_once(&lf_body, &old)?.into_iter().collect(),
        Occurrences::All => Finder::new(&old).find_iter(&lf_body).collect(),
    };
    if starts.is_empty() {
        let (old, new) = widen_to_whole_lines(text, &lines, old, new)?;
        return apply_named(text, &[as_hunk(&old, &new)], |_| QUOTE_NAME.to_owned());
    }

    // If someone has changed `limit = 1` to `limit = 15`, the old quote must not match its start.
    let mut ends = starts.iter().flat_map(|start| [*start, start + old.len()]);
    if text.has_unseen_change && ends.any(|offset| is_inside_word(&lf_body, offset)) {
        return Err(format!("{QUOTE_NAME} now matches only a part of a word or a number"));
    }

    // The prefix and suffix that `old` and `new` share are left alone, so they keep their line
    // endings.
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let (prefix, suffix) = common_prefix_and_suffix(old, new);
    let added = &new[prefix..new.len() - suffix];
    if text.has_unknown_encoding() && !added.is_ascii() {
        return Err(ONLY_ASCII.to_owned());
    }
    if added.len().saturating_mul(starts.len()) > MAX_ADDED_BYTES {
        return Err(format!("the new text would exceed the limit of {MAX_ADDED_BYTES} bytes"));
    }
    let ranges = starts.iter().map(|start| start + prefix..start + old.len() - suffix);
    let body = splice(text.body(), &lines, ranges, added);
    // Nobody has looked at each of several matches, and the model cannot see those in a secret.
    if occurrences == Occurrences::All && text.would_lose_secret(&body) {
        return Err(format!(
            "{QUOTE_NAME} also occurs in a secret that is masked for you. Replace the other \
             occurrences one at a time"
        ));
    }
    Ok(text.encode(&body))
}

/// Returns whether `offset` lies inside a word, or between a number and its fraction.
fn is_inside_word(text: &[u8], offset: usize) -> bool {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    match (text[..offset].last(), &text[offset..]) {
        (Some(b'0'..=b'9'), [b'.', b'0'..=b'9', ..]) => true,
        (Some(before), [after, ..]) => is_word(before) && is_word(after),
        _ => false,
    }
}

/// Returns `body` with `added` in place of each of the sorted `ranges`.
///
/// The ranges count every line ending as one byte. `added` has LF endings, which are converted to
/// those of the surrounding `lines`.
fn splice(
    body: &[u8],
    lines: &[Line<'_>],
    ranges: impl Iterator<Item = Range<usize>>,
    added: &[u8],
) -> Vec<u8> {
    // These hold where each line starts, as the ranges count and as the body does.
    let mut line_starts = vec![(0, 0)];
    let (mut lf_offset, mut body_offset) = (0, 0);
    for line in lines.iter().filter(|line| !line.end.is_empty()) {
        lf_offset += line.text.len() + 1;
        body_offset += line.text.len() + line.end.len();
        line_starts.push((lf_offset, body_offset));
    }
    let line_at = |offset| line_starts.partition_point(|(start, _)| *start <= offset) - 1;
    let to_body_offset = |offset| {
        let (lf_start, body_start) = line_starts[line_at(offset)];
        body_start + (offset - lf_start)
    };

    let added_lines: Vec<&[u8]> = added.split(|byte| *byte == b'\n').collect();
    let mut new_body = Vec::with_capacity(body.len());
    let mut copied = 0;
    for range in ranges {
        new_body.extend(&body[copied..to_body_offset(range.start)]);
        new_body.extend(added_lines.join(line_ending_near(lines, line_at(range.start))));
        copied = to_body_offset(range.end);
    }
    new_body.extend(&body[copied..]);
    new_body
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
    Err(format!("{QUOTE_NAME} {}", explain_ambiguity(&line_indexes)))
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
