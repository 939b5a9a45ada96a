//! Tells the model which of a script's calls ran. It sees nothing else of them.

use std::collections::BTreeMap;

use turn_core::ToolCall;

use super::ScriptLog;
use crate::{run::MAX_CONCURRENT_CALLS, text};

/// How many of each tool's last calls a list quotes. The rest are only counted.
const MAX_QUOTED_CALLS: usize = 3;
/// How many calls a list quotes in all. That is enough for every call that can run at one time.
const MAX_LINES: usize = MAX_CONCURRENT_CALLS;
/// How much of a call's arguments or of its error is quoted.
const MAX_QUOTED_BYTES: usize = 200;

/// How a script ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Succeeded,
    Failed,
    /// Any call that was running may have had its effect, so the model must be told of each.
    Cancelled,
}

/// Returns the report on a script that has ended, unless it succeeded and so did all of its calls.
pub(super) fn report(log: &ScriptLog, ending: Ending) -> Option<String> {
    let mut outcomes: Vec<_> = log.outcomes.iter().collect();
    outcomes.sort_by_key(|outcome| outcome.index);
    let (mut succeeded, mut failed, mut noted) = (Vec::new(), Vec::new(), Vec::new());
    for outcome in outcomes {
        let Some(call) = log.calls.get(outcome.index) else { continue };
        match &outcome.failure {
            Some(failure) => failed.push((call, failure.as_str())),
            None => succeeded.push((call, "")),
        }
        noted.extend(outcome.value.note.as_deref().map(|note| (call, note)));
    }
    let unknown = log.unknown.iter().filter_map(|index| Some((log.calls.get(*index)?, "")));

    let successes = match ending {
        Ending::Succeeded => None,
        _ if log.calls.is_empty() => Some("It made no calls.".to_owned()),
        _ => list("These calls succeeded, and are not undone", &succeeded, MAX_QUOTED_CALLS),
    };
    let max_failures = if ending == Ending::Cancelled { MAX_LINES } else { MAX_QUOTED_CALLS };
    let check_these = "The outcome of these calls is unknown. Check before you repeat them";
    let parts = [
        successes,
        list(check_these, &unknown.collect::<Vec<_>>(), MAX_LINES),
        list("Calls that failed", &failed, max_failures),
        list("Notes on calls", &noted, MAX_QUOTED_CALLS),
    ];
    parts.into_iter().flatten().reduce(|report, part| report + "\n" + &part)
}

/// Lists the last calls of each tool with their remarks, so that one tool's many failures cannot hide
/// another's. If that is not all of the calls, it also counts them.
fn list(heading: &str, calls: &[(&ToolCall, &str)], max_per_tool: usize) -> Option<String> {
    let mut counts = BTreeMap::<&str, usize>::new();
    let mut lines = Vec::new();
    for (call, remark) in calls.iter().rev() {
        let count = counts.entry(&call.name).or_default();
        *count += 1;
        if *count <= max_per_tool && lines.len() < MAX_LINES {
            let separator = if remark.is_empty() { "" } else { ": " };
            lines.push(format!("\n- {}{separator}{}", describe(call), brief(remark)));
        }
    }
    let mut text = format!("{heading}:");
    if lines.len() < calls.len() {
        let counts: Vec<_> =
            counts.iter().map(|(name, count)| format!("{count} × {name}")).collect();
        let counts = counts.join(", ");
        text += &format!(" {}. The last of each were:", text::clip(&counts, 5 * MAX_QUOTED_BYTES));
    }
    text.extend(lines.into_iter().rev());
    (!calls.is_empty()).then_some(text)
}

pub(super) fn describe(call: &ToolCall) -> String {
    brief(&format!("{} {}", call.name, call.arguments))
}

/// Returns the start of `text` on one line.
pub(super) fn brief(text: &str) -> String {
    text::clip(text.trim(), MAX_QUOTED_BYTES).replace('\n', " ")
}
