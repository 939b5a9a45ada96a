//! Compares the worlds of two Steps.

use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;
use step_capture::{Change, World};

/// One section or tool that differs between two Steps.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Which section or tool it is, and what happened to it.
    #[serde(flatten)]
    pub what: Change,
    /// Its text in the first Step, if it was there. A tool's text is its description and its schema.
    pub before: Option<String>,
    /// Its text in the second Step, if it was there.
    pub after: Option<String>,
    /// The lines that differ, as a unified diff.
    pub diff: String,
}

pub(super) fn worlds(from: &World, to: &World) -> Vec<Difference> {
    let difference = |what: &Change| {
        let text = |world: &World| match what.kind.as_str() {
            "tool" => {
                world.tool(&what.name).map(|it| format!("{}\n{:#}", it.description, it.schema))
            }
            kind => world.section(kind, &what.name).map(|section| section.text.to_string()),
        };
        let (before, after) = (text(from), text(to));
        let diff = text_diff(before.as_deref().unwrap_or(""), after.as_deref().unwrap_or(""));
        Difference { what: what.clone(), before, after, diff }
    };
    to.since(Some(from)).changes().iter().map(difference).collect()
}

pub(crate) fn text_diff(before: &str, after: &str) -> String {
    let ended = |text: &str| if text.is_empty() { String::new() } else { format!("{text}\n") };
    let (before, after) = (ended(before), ended(after));
    // After the time-out the diff is still correct, but may be longer than necessary.
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&before, &after);
    diff.unified_diff().context_radius(2).to_string()
}
