//! The calls that a script has made.
//!
//! Each is a [`Call`] like the model's, and the same records change it. The differences are that it
//! lives inside its script's call, and that its result goes to the script and not into the history.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tool_router::{Effects, ScriptLog, ScriptOutcome, StoredValues};
use turn_core::{Content, ToolCall, ToolOutput, ToolResult};

use super::{Call, CallStatus, OpenApproval, State, call::Progress};

/// A script that has started and not ended. It may make many thousands of calls, so nothing that is
/// done for each of them looks at the finished ones.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Script {
    /// When the script first started.
    started_at: u64,
    /// Its calls, in the order that it made them.
    calls: Vec<Call>,
    index_by_id: HashMap<String, usize>,
    /// The indexes of the calls that have not finished.
    open: BTreeSet<usize>,
    /// The outcomes of the other calls, in the order that they finished.
    outcomes: Vec<ScriptOutcome>,
    /// Whether the user has been asked about any of its calls.
    pub(super) has_asked: bool,
    /// What the user has approved for the rest of the script: a label for each subject's digest.
    ///
    /// A journal alone grants nothing, so a continuing process keeps these only if it is given an
    /// approval for one of the script's calls. The listing of that call names them.
    pub(super) standing_approvals: BTreeMap<String, String>,
}

impl Script {
    pub(super) fn call(&self, id: &str) -> Option<&Call> {
        self.calls.get(*self.index_by_id.get(id)?)
    }

    pub(super) fn call_mut(&mut self, id: &str) -> Option<&mut Call> {
        self.calls.get_mut(*self.index_by_id.get(id)?)
    }

    pub(crate) fn open_calls(&self) -> impl Iterator<Item = &Call> {
        self.open.iter().map(|index| &self.calls[*index])
    }

    pub(super) fn update_open_calls(&mut self, mut update: impl FnMut(&mut Call)) {
        for index in &self.open {
            update(&mut self.calls[*index]);
        }
    }

    /// Decides what must happen before the script can run again. A call that was denied, or whose
    /// outcome is unknown, needs nothing yet: the script meets it after the calls before it.
    pub(super) fn next(&self) -> Progress {
        let mut progress = Progress::Runnable;
        for call in self.open_calls() {
            match call.next() {
                release @ Progress::Needs(_) if !call.needs_running() => return release,
                Progress::Blocked => progress = Progress::Blocked,
                _ => {}
            }
        }
        progress
    }

    /// Returns what the model is told if the script is never continued.
    pub(super) fn placeholder(&self) -> ToolOutput {
        let is_waiting = |call: &Call| matches!(call.status, CallStatus::Waiting(_));
        ToolOutput::error(if self.open_calls().any(is_waiting) {
            "The script did not finish: a call waited for the user's approval, and got none."
        } else {
            "The script did not finish: the session was interrupted."
        })
    }

    /// Adds which calls the script has made to `output`, which says why it will not run again.
    pub(crate) fn with_earlier_calls(&self, mut output: ToolOutput) -> ToolOutput {
        let calls = self.log(StoredValues::default()).describe_earlier_calls();
        output.content.extend(calls.map(Content::text));
        output
    }

    /// Adds what else an approval would cover to the listing of one of the script's questions.
    pub(super) fn mention_standing_approvals(&self, listed: &mut OpenApproval) {
        if !self.standing_approvals.is_empty() {
            let mut labels: Vec<_> = self.standing_approvals.values().map(String::as_str).collect();
            labels.sort_unstable();
            let renewed = labels.join(", ");
            let reason =
                format!("{}\nApproving also renews, for this script: {renewed}", listed.reason);
            reason.trim_start().clone_into(&mut listed.reason);
        }
    }

    fn log(&self, stored: StoredValues) -> ScriptLog {
        let may_have_run = |index: &usize| self.calls[*index].outcome_would_be_unknown();
        let mut log = ScriptLog::default();
        log.started_at = self.started_at;
        log.stored = stored;
        log.calls = self.calls.iter().map(|call| call.written.clone()).collect();
        log.outcomes.clone_from(&self.outcomes);
        log.unknown = self.open.iter().copied().filter(may_have_run).collect();
        log
    }

    fn add_call(&mut self, call: &ToolCall) {
        self.index_by_id.insert(call.id.clone(), self.calls.len());
        self.open.insert(self.calls.len());
        self.calls.push(Call::new(call.clone()));
    }

    fn add_outcome(&mut self, result: &ToolResult, effects: &Effects) {
        if let Some(&index) = self.index_by_id.get(&result.call_id)
            && self.open.remove(&index)
        {
            self.outcomes.push(ScriptOutcome::new(index, &result.output, effects.clone()));
        }
    }
}

impl State {
    /// Returns the script that the call with this id runs, if it has started and not ended.
    pub(crate) fn script_run_by(&self, id: &str) -> Option<&Script> {
        self.call(id)?.script.as_deref()
    }

    /// Returns what the script of the call with this id needs in order to run, or to run again.
    pub(crate) fn script_log(&self, id: &str) -> Option<ScriptLog> {
        Some(self.script_run_by(id)?.log(self.stored.clone()))
    }

    /// If a script made the call with this id, returns the script's id and the call's number in it.
    pub(crate) fn place_in_script(&self, id: &str) -> Option<(&str, usize)> {
        self.turn.calls.iter().find_map(|outer| {
            let index = outer.script.as_ref()?.index_by_id.get(id)?;
            Some((outer.written.id.as_str(), index + 1))
        })
    }

    /// Whether the script that made the call with this id has a standing approval for `subject`.
    pub(crate) fn is_approved_for_script(&self, id: &str, subject: &str) -> bool {
        self.script_of(id).is_some_and(|script| script.standing_approvals.contains_key(subject))
    }

    /// Returns the script that made the call with this id, if one did.
    pub(super) fn script_of(&self, id: &str) -> Option<&Script> {
        let mut scripts = self.turn.calls.iter().filter_map(|call| call.script.as_deref());
        scripts.find(|script| script.index_by_id.contains_key(id))
    }

    pub(super) fn script_of_mut(&mut self, id: &str) -> Option<&mut Script> {
        let mut scripts = self.turn.calls.iter_mut().filter_map(|call| call.script.as_deref_mut());
        scripts.find(|script| script.index_by_id.contains_key(id))
    }

    pub(super) fn approve_for_script(&mut self, id: &str, subject: &str, label: &str) {
        if let Some(script) = self.script_of_mut(id) {
            script.standing_approvals.insert(subject.to_owned(), label.to_owned());
        }
    }

    pub(super) fn begin_script(&mut self, id: &str, at: u64) {
        let script = Script { started_at: at, ..Script::default() };
        self.update_call(id, |call| call.script = Some(script.into()));
    }

    pub(super) fn add_script_call(&mut self, script_id: &str, call: &ToolCall) {
        self.update_call(script_id, |outer| {
            if let Some(script) = &mut outer.script {
                script.add_call(call);
            }
        });
        self.match_repeated_call(call);
    }

    /// Gives a result to the script that made its call. Returns `false` if the model made the call.
    pub(super) fn give_result_to_script(&mut self, result: &ToolResult, effects: &Effects) -> bool {
        let Some(script) = self.script_of_mut(&result.call_id) else { return false };
        script.add_outcome(result, effects);
        true
    }

    pub(super) fn store_values(&mut self, effects: &Effects) {
        for (key, value) in &effects.stored {
            let stored = Arc::make_mut(&mut self.stored);
            match value {
                Some(value) => stored.insert(key.clone(), value.clone()),
                None => stored.remove(key),
            };
        }
    }

    /// Tells the model what each script of the last turn had done, since none can be continued now.
    pub(super) fn abandon_scripts(&mut self) {
        for call in &self.turn.calls {
            if let Some(script) = &call.script {
                let output = script.with_earlier_calls(script.placeholder());
                self.history.set_result(&call.written.id, output);
            }
        }
    }
}
