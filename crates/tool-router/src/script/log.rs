//! What a script has done so far, in a form from which it can be continued.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use turn_core::{Secrets, ToolCall, ToolOutput};

use super::report::{Ending, brief, report};
use crate::{Effects, ScriptValue};

/// The values that scripts have stored, as JSON, by their keys. Clones are cheap.
pub type StoredValues = Arc<BTreeMap<String, Arc<str>>>;

/// Everything from outside that a script depends on. The default is for a script that starts now.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ScriptLog {
    /// When the script first started, in milliseconds since 1970.
    pub started_at: u64,
    /// The values that earlier scripts stored.
    pub stored: StoredValues,
    /// The calls that the script has made, in order.
    pub calls: Vec<ToolCall>,
    /// The outcomes of its calls, in the order that they finished.
    pub outcomes: Vec<ScriptOutcome>,
    /// The indexes of the calls that were running when their process died.
    pub unknown: Vec<usize>,
}

impl ScriptLog {
    /// Tells the model which calls a script had made, if any, when it is not going to run again.
    pub fn describe_earlier_calls(&self) -> Option<String> {
        let report = report(self, Ending::Failed).filter(|_| !self.calls.is_empty())?;
        Some(format!("The script had already begun.\n{report}"))
    }

    /// Returns whether the script can receive a secret's mask from this log.
    pub(super) fn has_a_mask(&self) -> bool {
        let results = self.outcomes.iter().map(|outcome| &outcome.value.text);
        results.chain(self.stored.values()).any(|text| text.contains(Secrets::MASK))
    }
}

impl Default for ScriptLog {
    fn default() -> Self {
        Self {
            started_at: now(),
            stored: StoredValues::default(),
            calls: Vec::new(),
            outcomes: Vec::new(),
            unknown: Vec::new(),
        }
    }
}

/// How one of a script's calls ended.
#[derive(Debug, Clone, PartialEq)]
pub struct ScriptOutcome {
    /// The call's index among the script's calls.
    pub(super) index: usize,
    /// The start of the call's text, if it failed or was refused. The script may still receive a value.
    pub(super) failure: Option<String>,
    pub(super) value: ScriptValue,
    pub(super) effects: Effects,
}

impl ScriptOutcome {
    /// Creates the outcome of the call at `index` from what
    /// [`CallObserver::finished`](crate::CallObserver::finished) received for it. If `effects` has no
    /// [value](Effects::script_value), the script receives the output's text as an error.
    pub fn new(index: usize, output: &ToolOutput, mut effects: Effects) -> Self {
        let value = effects.script_value.take();
        let value = value.unwrap_or_else(|| ScriptValue::error(output.to_text(), 0));
        let has_failed = output.is_error || value.is_error;
        let failure = has_failed.then(|| brief(&output.to_text()));
        effects.edits = Vec::new();
        Self { index, failure, value, effects }
    }
}

pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
