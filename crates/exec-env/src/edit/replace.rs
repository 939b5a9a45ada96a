//! Replaces the one place where some text occurs.

use std::iter;

use memchr::{memchr_iter, memmem::Finder};

use super::{
    apply::apply_named,
    locate::ambiguous,
    patch::{Hunk, Role},
    text::{Line, Text, end_near},
    unknown_encoding::ONLY_ASCII,
};

/// Gives the file's new bytes. `old` is not empty, and the kind of line end plays no part in it.
pub(crate) fn replace(text: &Text<'_>, old: &str, new: &str) -> Result<Vec<u8>, String> {
    let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    let lines = text.lines();
    let plain = lines.iter().flat_map(|it| it.text.iter().chain(it.end.last()));
    let plain: Vec<u8> = plain.copied().collect();
    let line_at = |offset: usize| memchr_iter(b'\n', &plain[..offset]).count();

    let Some(start) = find_once(&plain, &old)? else {
        let (old, new) = in_whole_lines(text, &lines, old, new)?;
        return apply_named(text, &[as_hunk(&old, &new)], |_| "`old`".to_owned());
    };

    // What both texts start and end with keeps the line ends that it has.
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let (head, tail) = shared_ends(old, new);
    let (from, to, added) = (start + head, start + old.len() - tail, &new[head..new.len() - tail]);
    if text.has_unknown_encoding() && !added.is_ascii() {
        return Err(ONLY_ASCII.to_owned());
    }
    let added: Vec<&[u8]> = added.split(|byte| *byte == b'\n').collect();
    let added = added.join(end_near(&lines, line_at(from)));
    let in_body = |offset: usize| {
        offset + lines[..line_at(offset)].iter().filter(|line| line.end == b"\r\n").count()
    };
    let body = text.body();
    Ok(text.encode(&[&body[..in_body(from)], &added, &body[in_body(to)..]].concat()))
}

fn find_once(text: &[u8], old: &str) -> Result<Option<usize>, String> {
    // Matches may overlap. A few are enough to show that there are too many.
    let finder = Finder::new(old);
    let next = |last: &usize| Some(last + 1 + finder.find(text.get(last + 1..)?)?);
    let starts: Vec<usize> = iter::successors(finder.find(text), next).take(6).collect();
    if starts.len() < 2 {
        return Ok(starts.first().copied());
    }
    let line_at = |offset: usize| memchr_iter(b'\n', &text[..offset]).count();
    let mut places: Vec<usize> = starts.into_iter().map(line_at).collect();
    places.dedup();
    Err(format!("`old` {}", ambiguous(&places)))
}

/// If `old` quotes the file as it was shown and not as it is, widens both texts to whole lines,
/// since only those can be traced back to their bytes.
fn in_whole_lines(
    text: &Text<'_>,
    lines: &[Line<'_>],
    old: String,
    new: String,
) -> Result<(String, String), String> {
    let shown: String = lines.iter().flat_map(|line| [text.show(line), "\n".into()]).collect();
    let Some(start) = find_once(shown.as_bytes(), &old)? else { return Ok((old, new)) };
    let before = shown[..start].rsplit('\n').next().unwrap_or_default();
    let after = shown[start + old.len()..].split_inclusive('\n').next().unwrap_or_default();
    Ok((format!("{before}{old}{after}"), format!("{before}{new}{after}")))
}

/// The same change in whole lines, which can be matched leniently.
fn as_hunk<'a>(old: &'a str, new: &'a str) -> Hunk<'a> {
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let (head, tail) = shared_ends(&old, &new);
    let parts = [
        (Role::Context, &old[..head]),
        (Role::Removed, &old[head..old.len() - tail]),
        (Role::Added, &new[head..new.len() - tail]),
        (Role::Context, &old[old.len() - tail..]),
    ];
    let lines = parts.into_iter().flat_map(|(role, lines)| lines.iter().map(move |it| (role, *it)));
    Hunk { lines: lines.collect(), ..Hunk::default() }
}

/// How many items both start with, and how many of the rest both end with.
fn shared_ends<T: PartialEq>(old: &[T], new: &[T]) -> (usize, usize) {
    let head = iter::zip(old, new).take_while(|(a, b)| a == b).count();
    let rests = iter::zip(old[head..].iter().rev(), new[head..].iter().rev());
    (head, rests.take_while(|(a, b)| a == b).count())
}
