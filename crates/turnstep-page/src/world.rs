//! What a Step captured that the one before had not.

use maud::{Markup, html};
use turnstep::{
    capture::{Change, ChangeKind},
    journal::Difference,
};

use crate::{diff::diff, session::Step, text};

/// A Step's record names no more files of one environment than this.
const MOST_FILES: usize = 50;

pub(crate) fn world(step: &Step) -> Markup {
    let entries = step.differences.iter().map(entry);
    let file = |change| html! { div.entry { div.line { (name(change)) } } };
    let entries: Vec<_> = entries.chain(files(step).map(file)).collect();
    let is_first = step.summary.number == 1;
    html! {
        @if step.summary.is_summary {
            p.quiet { "A request for a summary has the world of the Step before." }
        } @else if entries.is_empty() {
            p.quiet { @if is_first { "Captured: nothing." } @else { "Captured anew: no change." } }
        } @else {
            h4 { @if is_first { "Captured" } @else { "Captured anew: what changed" } }
            (text::list(&entries, "change"))
            @if files(step).count() >= MOST_FILES {
                p.quiet { "More files may have changed than the journal names." }
            }
        }
    }
}

pub(crate) fn has_changed(step: &Step) -> bool {
    !step.differences.is_empty() || files(step).next().is_some()
}

/// Files are news, and no part of the world that two Steps could differ in.
fn files(step: &Step) -> impl Iterator<Item = &Change> {
    step.summary.changes.iter().filter(|it| it.kind == "file")
}

fn entry(difference: &Difference) -> Markup {
    let whole = difference.after.as_ref().xor(difference.before.as_ref());
    // The first line of a diff gives only its place, in a text that is seldom a file.
    let (_, lines) = difference.diff.split_once('\n').unwrap_or_default();
    html! {
        details.entry open[whole.is_none()] {
            summary.line {
                (name(&difference.what))
                @if let Some(line) = whole.and_then(|it| it.lines().next()) {
                    span.preview { (text::brief(line)) }
                }
            }
            @match whole {
                Some(whole) => div.code { (text::long(whole)) },
                None => (diff(lines)),
            }
        }
    }
}

fn name(Change { kind, name, change, .. }: &Change) -> Markup {
    let sign = match change {
        ChangeKind::Added => "+",
        ChangeKind::Changed => "Δ",
        ChangeKind::Removed => "−",
    };
    html! {
        b.sign role="img" aria-label=(change.as_str()) title=(change.as_str()) { (sign) }
        span.kind { (kind.replace('_', " ")) }
        @if !name.is_empty() { code { (name) } }
    }
}
