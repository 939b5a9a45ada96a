//! A unified diff, with its signs kept beside the colours.

use maud::{Markup, html};

use crate::text;

pub(crate) fn diff(hunks: &str) -> Markup {
    let lines: Vec<_> = hunks.lines().collect();
    let runs: Vec<_> = lines.chunk_by(|a, b| sign(a) == sign(b)).collect();
    let mut rows = Vec::new();
    for (place, run) in runs.iter().enumerate() {
        let (other_place, other_sign) = match sign(run[0]) {
            Some('-') => (place.checked_add(1), Some('+')),
            Some('+') => (place.checked_sub(1), Some('-')),
            _ => (None, None),
        };
        // Only where as many lines came as went is it clear which became which.
        let others = other_place.and_then(|it| runs.get(it));
        let others = others.filter(|it| it.len() == run.len() && sign(it[0]) == other_sign);
        rows.extend(run.iter().enumerate().map(|(n, line)| row(line, others.map(|it| it[n]))));
    }
    html! { div.diff { (text::list(&rows, "line")) } }
}

fn sign(line: &str) -> Option<char> {
    line.chars().next()
}

/// Marks the words in which a line differs from the `other`, its old or new form.
fn row(line: &str, other: Option<&str>) -> Markup {
    let words = || {
        let (same_start, own, same_end) = match other {
            Some(other) => around_the_change(&line[1..], &other[1..]),
            None => (&line[1..], "", ""),
        };
        html! { i { (line[..1]) } (same_start) @if !own.is_empty() { mark { (own) } } (same_end) }
    };
    html! {
        @match sign(line) {
            Some('+') => ins { (words()) },
            Some('-') => del { (words()) },
            Some(' ') => div { (words()) },
            _ => div.hunk { (line) },
        }
    }
}

/// Splits `line` into the words that `other` starts with too, its own, and those that both end with.
fn around_the_change<'a>(line: &'a str, other: &'a str) -> (&'a str, &'a str, &'a str) {
    let words = |text: &'a str| text.split_inclusive(' ');
    let same = |(ours, theirs): (&str, &str)| (ours == theirs).then_some(ours.len());
    let start = words(line).zip(words(other)).map_while(same).sum();
    let ((same_start, rest), other) = (line.split_at(start), &other[start..]);
    let end: usize = words(rest).rev().zip(words(other).rev()).map_while(same).sum();
    let (own, same_end) = rest.split_at(rest[..rest.len() - end].trim_end().len());
    (same_start, own, same_end)
}
