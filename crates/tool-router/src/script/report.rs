//! Tells the model which of a script's calls ran. It sees nothing else of them.

use std::{collections::BTreeMap, fmt::Write};

use turn_core::ToolCall;

use super::ScriptLog;
use crate::{run::MAX_CONCURRENT_CALLS, text};

/// How many calls that succeeded are quoted. The rest are only counted.
const MAX_SUCCESSES: usize = 8;
/// The same for the other lists. They can name all calls that were running at one time.
const MAX_LISTED: usize = MAX_CONCURRENT_CALLS;
/// How much of a call's arguments or of its error is quoted.
const MAX_QUOTED_BYTES: usize = 200;

/// Returns the report on a script that has ended, unless it succeeded and so did all of its calls.
pub(super) fn report(log: &ScriptLog, has_failed: bool) -> Option<String> {
    let quoted = |index: usize| log.calls.get(index).map(describe).unwrap_or_default();
    let mut outcomes: Vec<_> = log.outcomes.iter().collect();
    outcomes.sort_by_key(|outcome| outcome.index);
    let mut report = String::new();

    if has_failed {
        let succeeded = outcomes.iter().filter(|outcome| outcome.failure.is_none());
        let succeeded = succeeded.filter_map(|outcome| log.calls.get(outcome.index));
        report += &describe_successes(&succeeded.collect::<Vec<_>>());
    }
    let unknown = log.unknown.iter().map(|index| quoted(*index));
    let heading = "The outcome of these calls is unknown. Check before you repeat them";
    add_list(&mut report, heading, unknown.collect());
    let failed = outcomes.iter().filter_map(|outcome| {
        Some(format!("{}: {}", quoted(outcome.index), outcome.failure.as_ref()?))
    });
    add_list(&mut report, "Calls that failed", failed.collect());
    let noted = outcomes.iter().filter_map(|outcome| {
        Some(format!("{}: {}", quoted(outcome.index), brief(outcome.value.note.as_ref()?)))
    });
    add_list(&mut report, "Notes on calls", noted.collect());

    (!report.is_empty()).then(|| report.trim_end().to_owned())
}

/// Counts the calls of each tool, and quotes the last calls, from which the model can carry on.
fn describe_successes(calls: &[&ToolCall]) -> String {
    if calls.is_empty() {
        return "No call succeeded.\n".to_owned();
    }
    let mut text = "These calls succeeded, and are not undone".to_owned();
    let (earlier, last) = calls.split_at(calls.len().saturating_sub(MAX_SUCCESSES));
    if !earlier.is_empty() {
        let mut counts = BTreeMap::<&str, usize>::new();
        for call in calls {
            *counts.entry(&call.name).or_default() += 1;
        }
        let counts: Vec<_> =
            counts.iter().map(|(name, count)| format!("{count} × {name}")).collect();
        let _ = write!(text, ": {}. The last were", counts.join(", "));
    }
    last.iter().fold(text + ":\n", |text, call| text + "- " + &describe(call) + "\n")
}

fn add_list(report: &mut String, heading: &str, lines: Vec<String>) {
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(MAX_LISTED));
    let _ = match (earlier, last) {
        (_, []) => return,
        ([], _) => writeln!(report, "{heading}:"),
        _ => writeln!(report, "{heading}: {}. The last were:", lines.len()),
    };
    for line in last {
        let _ = writeln!(report, "- {line}");
    }
}

pub(super) fn describe(call: &ToolCall) -> String {
    brief(&format!("{} {}", call.name, call.arguments))
}

/// Returns the start of `text` on one line.
pub(super) fn brief(text: &str) -> String {
    text::clip(text.trim(), MAX_QUOTED_BYTES).replace('\n', " ")
}
