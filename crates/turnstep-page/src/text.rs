//! Text of any length, in a page that stays short.

use maud::{Markup, Render, html};

use crate::figures::plural;

/// How much stands in the open. The rest is behind a fold.
const OPEN_LINES: usize = 16;
const OPEN_BYTES: usize = 2_000;
/// How many characters a title or a preview has.
const BRIEF: usize = 160;

/// All of `text`, with its line breaks.
pub(crate) fn long(text: &str) -> Markup {
    let lines = text.split_inclusive('\n').take(OPEN_LINES).map(str::len).sum::<usize>();
    let (open, rest) = text.split_at(text.floor_char_boundary(lines.min(OPEN_BYTES)));
    html! {
        div.text {
            (open)
            @if !rest.is_empty() { (more(rest.lines().count(), "line", rest)) }
        }
    }
}

/// All of `items`, each of which is a `noun`.
pub(crate) fn list(items: &[Markup], noun: &str) -> Markup {
    let (open, rest) = items.split_at(items.len().min(OPEN_LINES));
    let all = |items: &[Markup]| html! { @for item in items { (item) } };
    html! {
        (all(open))
        @if !rest.is_empty() { (more(rest.len(), noun, all(rest))) }
    }
}

fn more(count: usize, noun: &str, rest: impl Render) -> Markup {
    html! { details.more { summary { (plural(count, &format!("more {noun}"))) } (rest) } }
}

/// The start of `text` on one line, with `…` if there is more. Its whole must be shown elsewhere.
pub(crate) fn brief(text: &str) -> String {
    let spaced = text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars()));
    let mut characters = spaced.skip(1);
    let mut line: String = characters.by_ref().take(BRIEF).collect();
    line.extend(characters.next().map(|_| '…'));
    line
}
