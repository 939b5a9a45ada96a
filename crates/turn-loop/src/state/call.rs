//! The state of each call in the last reply, or in one of its [scripts](super::script).
//!
//! ```text
//! Planned ──▶ Running ──▶ Finished
//!    │         ▲   │         ▲
//!    │         │   ▼         │
//!    └───────▶ Waiting ──────┘
//! ```
//!
//! The turn pauses when no unfinished call can go on in this process.

use std::sync::Arc;

use serde_json::Value;
use tool_router::Effects;
use turn_core::{Secrets, ToolCall, ToolOutput, ToolResult};

use super::{Next, Phase, State, approval::Approval, script::Script};
use crate::{
    CheckedCall,
    record::{Decisions, Question, Record},
};

pub(super) const UNKNOWN: &str = "The session was interrupted during this call. Its outcome is \
                                  unknown: it may have run. Check before you repeat it.";
pub(super) const NOT_STARTED: &str =
    "The call was not run: the session was interrupted before it started.";
const NOT_APPROVED: &str = "The call was not run: it waited for the user's approval, and got none.";
const NO_RESULT: &str =
    "The call was handed to the user's side, and no result came back. It may have run.";
const HAD_A_SECRET: &str =
    "The call was not run: it held a secret, which is not kept when a turn stops.";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Call {
    /// The call as the model wrote it, with secrets masked.
    pub(crate) written: ToolCall,
    pub(crate) status: CallStatus,
    /// The arguments that the tool received, if they differ from what the model wrote.
    sent_arguments: Option<String>,
    /// Whether the turn has been continued since the model wrote the call. Only the masked call is left then.
    pub(super) is_resumed: bool,
    /// When the call last started.
    pub(crate) started_at: Option<u64>,
    /// What the user has been asked about the call.
    pub(super) approval: Option<Approval>,
    /// The result that was supplied for a call that has run elsewhere, until the hooks have seen it.
    pub(crate) supplied_result: Option<ToolOutput>,
    /// The records of the work that runs inside the call, such as another agent's session.
    pub(crate) nested: Vec<Record>,
    /// The decisions that this process received for that work.
    pub(crate) nested_decisions: Decisions,
    /// The script that the call runs, from its start until the call has a result.
    pub(crate) script: Option<Box<Script>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum CallStatus {
    /// The call has had no side effect, and any process may run it.
    Planned,
    /// The call cannot go on until something arrives. It is safe to stop the process meanwhile.
    Waiting(Wait),
    /// The call may have had side effects, so no other process may run it again.
    Running {
        /// Why a hook wants the user to approve the result.
        hold_reason: Option<String>,
    },
    /// The call's result is in the history.
    Finished { duration_ms: u64 },
}

/// What a call is waiting for.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Wait {
    /// The answer to its question, such as an approval to run.
    Answer {
        /// Whether the handler itself asked, so that it carries on as soon as it has an answer.
        is_from_handler: bool,
    },
    /// The user's approval to show this result to the model or to a script.
    Release { result: ToolResult, effects: Box<Effects> },
    /// The work inside the call, which has paused.
    Child,
    /// The result of a call that [runs elsewhere](super::external).
    Result,
}

/// What can be done for one call now.
pub(super) enum Progress {
    /// It can be run.
    Runnable,
    /// It needs this action.
    Needs(Box<Next>),
    /// It is waiting for something that will not arrive in this process.
    Blocked,
    Done,
}

impl Call {
    pub(super) fn new(written: ToolCall) -> Self {
        Self {
            written,
            status: CallStatus::Planned,
            sent_arguments: None,
            is_resumed: false,
            started_at: None,
            approval: None,
            supplied_result: None,
            nested: Vec::new(),
            nested_decisions: Decisions::new(),
            script: None,
        }
    }

    /// The arguments that the tool receives.
    pub(crate) fn arguments(&self) -> &str {
        self.sent_arguments.as_ref().unwrap_or(&self.written.arguments)
    }

    /// Returns the arguments with sorted keys, so that they have the same text in every process.
    pub(super) fn parsed_arguments(&self) -> Value {
        let mut arguments = CheckedCall::parse_arguments(self.arguments());
        arguments.sort_all_objects();
        arguments
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self.status, CallStatus::Running { .. })
    }

    /// Returns the result that is waiting for the user to release it, if there is one.
    pub(crate) fn held_result(&self) -> Option<(ToolResult, Effects)> {
        let CallStatus::Waiting(Wait::Release { result, effects }) = &self.status else {
            return None;
        };
        Some((result.clone(), Effects::clone(effects)))
    }

    /// Returns the reason not to run the call, if the user denied it when the turn was continued.
    pub(crate) fn denial(&self) -> Option<String> {
        Some(match self.approval.as_ref()?.denial()?.trim() {
            "" => "the user refused it.".to_owned(),
            reason => format!("the user refused it. Their reason: {reason}"),
        })
    }

    /// Whether the call has yet to run, or to finish running.
    pub(crate) fn needs_running(&self) -> bool {
        match self.status {
            CallStatus::Planned
            | CallStatus::Running { .. }
            | CallStatus::Waiting(Wait::Answer { .. } | Wait::Child | Wait::Result) => true,
            CallStatus::Waiting(Wait::Release { .. }) | CallStatus::Finished { .. } => false,
        }
    }

    /// Whether the call is waiting for something that will not arrive in this process.
    pub(crate) fn is_blocked(&self) -> bool {
        self.open_script_calls().any(Self::is_blocked) || matches!(self.next(), Progress::Blocked)
    }

    /// Returns the unfinished calls of this call's script, if it runs one.
    pub(crate) fn open_script_calls(&self) -> impl Iterator<Item = &Self> {
        self.script.iter().flat_map(|script| script.open_calls())
    }

    /// Whether nobody could tell what came of the call if its process died now. An agent's or a
    /// script's records would, and so would a result that was supplied.
    pub(crate) fn outcome_would_be_unknown(&self) -> bool {
        self.is_running()
            && self.nested.is_empty()
            && self.script.is_none()
            && self.supplied_result.is_none()
    }

    /// Decides what the call needs. The runner asks only between its actions, so a call that is still
    /// running was started by a process that has died.
    pub(super) fn next(&self) -> Progress {
        let approval = self.approval.as_ref();
        let skip = |text: &str| {
            let result = ToolResult::new(&self.written.id, ToolOutput::error(text));
            Progress::Needs(Next::SkipCall(result).into())
        };
        match &self.status {
            CallStatus::Finished { .. } => Progress::Done,
            CallStatus::Waiting(Wait::Child | Wait::Result) => Progress::Blocked,
            CallStatus::Waiting(Wait::Answer { .. } | Wait::Release { .. })
                if approval.is_some_and(Approval::is_deferred) =>
            {
                Progress::Blocked
            }
            CallStatus::Waiting(Wait::Release { result, effects }) => {
                let (result, effects) = (result.clone(), Effects::clone(effects));
                Progress::Needs(Next::ReleaseResult { result, effects }.into())
            }
            CallStatus::Running { .. } if self.outcome_would_be_unknown() => skip(UNKNOWN),
            CallStatus::Running { .. } if self.supplied_result.is_some() => Progress::Runnable,
            CallStatus::Planned
            | CallStatus::Running { .. }
            | CallStatus::Waiting(Wait::Answer { .. }) => {
                if let Some(reason) = self.denial() {
                    skip(&format!("The call was not run: {reason}"))
                } else if self.is_resumed && self.written.arguments.contains(Secrets::MASK) {
                    skip(HAD_A_SECRET)
                } else {
                    self.script.as_ref().map_or(Progress::Runnable, |script| script.next())
                }
            }
        }
    }

    /// What the model is told if the call never finishes.
    fn placeholder(&self) -> Option<ToolOutput> {
        if let Some(script) = &self.script {
            return Some(script.placeholder());
        }
        Some(match &self.status {
            CallStatus::Planned => ToolOutput::error(NOT_STARTED),
            CallStatus::Waiting(Wait::Answer { .. }) if self.nested.is_empty() => {
                ToolOutput::error(NOT_APPROVED)
            }
            CallStatus::Waiting(Wait::Result) => ToolOutput::error(NO_RESULT),
            CallStatus::Waiting(Wait::Release { .. }) => withheld("the user did not release it."),
            CallStatus::Waiting(Wait::Answer { .. } | Wait::Child) | CallStatus::Running { .. } => {
                ToolOutput::error(UNKNOWN)
            }
            CallStatus::Finished { .. } => return None,
        })
    }

    pub(super) fn start(&mut self, arguments: Option<&str>, at: u64) {
        self.status = CallStatus::Running { hold_reason: None };
        self.started_at = Some(at);
        if let Some(arguments) = arguments {
            self.sent_arguments = Some(arguments.to_owned());
        }
    }

    pub(super) fn hold_for(&mut self, reason: Option<String>) {
        if let CallStatus::Running { hold_reason } = &mut self.status {
            *hold_reason = reason;
        }
    }

    pub(super) fn ask(&mut self, question: &Question) {
        let is_from_handler = self.is_running();
        let is_about_the_result = !self.needs_running();
        // A question that comes before the handler shows the arguments themselves. Any other shows
        // something of its own, such as a diff.
        let arguments = if is_from_handler || is_about_the_result {
            self.parsed_arguments().to_string()
        } else {
            question.detail.clone()
        };
        let approval = self.approval.get_or_insert_with(|| Approval::new(&self.written.id));
        approval.ask(arguments, question);
        if !is_about_the_result {
            self.status = CallStatus::Waiting(Wait::Answer { is_from_handler });
        }
    }

    pub(super) fn decide(&mut self, is_allowed: bool) {
        if let (CallStatus::Waiting(_), Some(approval)) = (&self.status, &mut self.approval) {
            approval.decide(is_allowed);
        }
        if self.status == CallStatus::Waiting(Wait::Answer { is_from_handler: true }) {
            self.status = CallStatus::Running { hold_reason: None };
        }
    }

    pub(super) fn wait_for_child(&mut self) {
        self.status = CallStatus::Waiting(Wait::Child);
    }

    /// Hands the call to a new process, which may try its nested work again.
    pub(super) fn resume(&mut self) {
        self.is_resumed = true;
        if self.status == CallStatus::Waiting(Wait::Child) {
            self.status = CallStatus::Running { hold_reason: None };
        }
    }
}

impl State {
    pub(crate) fn call(&self, id: &str) -> Option<&Call> {
        self.turn.calls.iter().find_map(|call| {
            if call.written.id == id { Some(call) } else { call.script.as_ref()?.call(id) }
        })
    }

    /// Returns the last reply's calls, each after the unfinished calls of its script.
    pub(crate) fn current_calls(&self) -> impl Iterator<Item = &Call> {
        self.turn.calls.iter().flat_map(|call| call.open_script_calls().chain([call]))
    }

    /// Returns the next action for the open calls, or `None` if they are blocked.
    pub(super) fn advance_calls(&self) -> Option<Next> {
        let mut release = None;
        for call in &self.turn.calls {
            match call.next() {
                // The user is asked about results once every call has had its chance to run.
                Progress::Needs(next) if !call.needs_running() => release = release.or(Some(*next)),
                Progress::Needs(next) => return Some(*next),
                Progress::Runnable | Progress::Blocked | Progress::Done => {}
            }
        }
        if self.calls_to_run().is_empty() { release } else { Some(Next::RunCalls) }
    }

    /// Returns the calls of the last reply that can go on now.
    ///
    /// Calls keep their order, so those after a blocked one wait behind it. A call that has run
    /// elsewhere needs only to have its result recorded, and waits for nothing.
    pub(crate) fn calls_to_run(&self) -> Vec<&Call> {
        let open = self.turn.calls.iter().filter(|call| call.needs_running());
        let supplied: Vec<_> = open.clone().filter(|call| call.supplied_result.is_some()).collect();
        if !supplied.is_empty() {
            return supplied;
        }
        open.take_while(|call| !matches!(call.next(), Progress::Blocked)).collect()
    }

    /// Changes a call, and keeps its result in the history true to its status.
    pub(super) fn update_call(&mut self, id: &str, update: impl FnOnce(&mut Call)) {
        if let Some(call) = self.script_of_mut(id).and_then(|script| script.call_mut(id)) {
            return update(call);
        }
        let Some(call) = self.turn.calls.iter_mut().find(|call| call.written.id == id) else {
            return;
        };
        update(call);
        if let Some(placeholder) = call.placeholder() {
            self.history.set_result(id, placeholder);
        }
    }

    pub(super) fn hold_result(&mut self, result: &ToolResult, effects: &Effects, reason: &str) {
        self.update_call(&result.call_id, |call| {
            let wait = Wait::Release { result: result.clone(), effects: effects.clone().into() };
            call.status = CallStatus::Waiting(wait);
            call.script = None;
            call.supplied_result = None;
            if let Some(approval) = &mut call.approval {
                approval.change_subject();
            }
            call.ask(&Question { detail: held_text(result, effects), reason: reason.to_owned() });
        });
        if self.place_in_script(&result.call_id).is_none() {
            let mut effects = effects.clone();
            effects.withhold_result();
            self.set_effects(&result.call_id, effects);
        }
    }

    pub(super) fn finish_call(&mut self, result: &ToolResult, effects: &Effects, at: u64) {
        self.update_call(&result.call_id, |call| {
            let duration_ms = call.started_at.map_or(0, |start| at.saturating_sub(start));
            call.status = CallStatus::Finished { duration_ms };
            call.supplied_result = None;
            call.nested = Vec::new();
            call.script = None;
        });
        if !result.output.is_error {
            self.settle_unknown_outcome(&result.call_id);
        }
        if !self.give_result_to_script(result, effects) {
            self.give_result_to_model(result, effects);
        }
    }

    fn give_result_to_model(&mut self, result: &ToolResult, effects: &Effects) {
        self.history.set_result(&result.call_id, result.output.clone());
        self.set_effects(&result.call_id, effects.clone());
        self.store_values(effects);
        if let Some(whole) = effects.whole_result {
            Arc::make_mut(&mut self.whole_texts).insert(result.call_id.clone(), whole.key);
        } else if self.whole_texts.contains_key(&result.call_id) {
            // After a compaction, a call may have the id of an earlier one.
            Arc::make_mut(&mut self.whole_texts).remove(&result.call_id);
        }
        let is_finished = |call: &Call| matches!(call.status, CallStatus::Finished { .. });
        if self.turn.phase == Phase::Calling && self.turn.calls.iter().all(is_finished) {
            self.count_repeats();
            self.turn.finish_calls();
        }
    }

    /// A held result keeps its position when it is released, since later calls may have written since.
    fn set_effects(&mut self, id: &str, mut effects: Effects) {
        effects.edits = Vec::new();
        effects.ui_data = Vec::new();
        match self.effects.iter_mut().find(|(call_id, _)| call_id == id) {
            Some((_, earlier)) => *earlier = effects,
            None => self.effects.push((id.to_owned(), effects)),
        }
    }
}

/// Returns the text that the user is asked to release. A script would receive the whole value.
pub(crate) fn held_text(result: &ToolResult, effects: &Effects) -> String {
    let value = effects.script_value.as_ref();
    value.map_or_else(|| result.output.to_text(), |value| value.text.to_string())
}

/// What the model is told instead of a result that it may not see.
pub(crate) fn withheld(reason: &str) -> ToolOutput {
    ToolOutput::error(format!("The call ran, but its result is withheld: {reason}"))
}
