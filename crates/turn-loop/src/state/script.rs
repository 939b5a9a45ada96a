//! The calls that a script has made.
//!
//! Each is a [`Call`] like the model's, and the same records change it. The differences are that it
//! lives inside its script's call, and that its result goes to the script and not into the history.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tool_router::{Effects, ScriptLog, ScriptOutcome, StoredValues};
use turn_core::{Content, ToolCall, ToolOutput, ToolResult};

use super::{Call, State, call::Progress};

/// What the model is told about a script that was paused or killed, and never continued.
pub(super) const UNFINISHED: &str = "The script did not finish, because the session was interrupted \
                                     or one of its calls got no approval.";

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

    /// Decides what must happen before the script can run again. A call of unknown outcome needs
    /// nothing, because the script ends when it gets there.
    pub(super) fn next(&self) -> Progress {
        let mut progress = Progress::Runnable;
        for call in self.open_calls().filter(|call| !call.outcome_would_be_unknown()) {
            match (call.next(), &progress) {
                (needs @ Progress::Needs(_), _) if call.needs_running() => return needs,
                (needs @ Progress::Needs(_), Progress::Runnable | Progress::Blocked) => {
                    progress = needs;
                }
                (Progress::Blocked, Progress::Runnable) => progress = Progress::Blocked,
                _ => {}
            }
        }
        progress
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
    /// Returns what the script of the call with this id needs in order to run, or to run again.
    pub(crate) fn script_log(&self, id: &str) -> Option<ScriptLog> {
        Some(self.call(id)?.script.as_ref()?.log(self.stored.clone()))
    }

    /// If a script made the call with this id, returns the script's id and the call's number in it.
    pub(crate) fn place_in_script(&self, id: &str) -> Option<(&str, usize)> {
        self.turn.calls.iter().find_map(|outer| {
            let index = outer.script.as_ref()?.index_by_id.get(id)?;
            Some((outer.written.id.as_str(), index + 1))
        })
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

    /// Returns the script that made the call with this id, if one did.
    pub(super) fn script_with_call(&mut self, id: &str) -> Option<&mut Script> {
        let mut scripts = self.turn.calls.iter_mut().filter_map(|call| call.script.as_deref_mut());
        scripts.find(|script| script.index_by_id.contains_key(id))
    }

    /// Gives a result to the script that made its call. Returns `false` if the model made the call.
    pub(super) fn give_result_to_script(&mut self, result: &ToolResult, effects: &Effects) -> bool {
        let Some(script) = self.script_with_call(&result.call_id) else { return false };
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
            if let Some(log) = self.script_log(&call.written.id) {
                let mut output = ToolOutput::error(UNFINISHED);
                output.content.extend(log.describe_earlier_calls().map(Content::text));
                self.history.set_result(&call.written.id, output);
            }
        }
    }
}
