//! What the user has been asked about a call, an input or an answer, and what they decided.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, CallStatus, Phase, State, call::Wait};
use crate::record::{Choice, Decisions, Question, is_default};

/// Something that a paused or killed turn is waiting for: the user's decision, or the result of a call
/// that runs elsewhere.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OpenApproval {
    /// The id to approve or deny it by. For a call this is the call's id, or a path such as
    /// `call_1/call_2` inside another agent and `call_1/3` inside a script. A second question about one call ends in `~2`, and so on.
    pub id: String,
    /// The tool's name. A hook may also ask about the `input` or the `answer`.
    pub name: String,
    /// Exactly what the tool would receive, as JSON, or the text of the input or the answer.
    pub arguments: String,
    /// What to show a person, such as a command, a diff, a result or the arguments.
    pub detail: String,
    /// Why it needs approval. May be empty.
    pub reason: String,
    /// Whether a script made the call, so that one approval can cover the rest of that script.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_from_script: bool,
    /// Whether the call runs elsewhere, so that it needs a result and not an approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_result: bool,
}

impl OpenApproval {
    /// Returns the id of the call that this is about, which is the same for each question about it.
    pub fn call_id(&self) -> &str {
        call_id_of(&self.id)
    }
}

/// Removes the version from the id of an [`OpenApproval`].
pub(crate) fn call_id_of(approval_id: &str) -> &str {
    approval_id.split_once('~').map_or(approval_id, |(call_id, _version)| call_id)
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Approval {
    /// The id of the call, input or answer.
    id: String,
    shown: Shown,
    status: ApprovalStatus,
    /// Each different version that was open while the turn was stopped, oldest first.
    listed: Vec<Shown>,
    /// The answer that this process received when it continued the turn, and what that answered.
    answer: Option<(Choice, Shown)>,
}

/// Everything that the user sees. An approval covers exactly this.
#[derive(Debug, Clone, Default, PartialEq)]
struct Shown {
    arguments: String,
    /// The user has allowed all but the last of these.
    questions: Vec<Question>,
}

/// The state of the last question.
#[derive(Debug, Clone, Copy, PartialEq)]
enum ApprovalStatus {
    Open,
    /// The answer will come in a later process.
    Deferred,
    Allowed,
    Refused,
}

impl Approval {
    pub(super) fn new(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            shown: Shown::default(),
            status: ApprovalStatus::Open,
            listed: Vec::new(),
            answer: None,
        }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn is_deferred(&self) -> bool {
        self.status == ApprovalStatus::Deferred
    }

    /// Whether the user had the chance to decide on it while the turn was stopped.
    pub(crate) fn was_listed(&self) -> bool {
        !self.listed.is_empty()
    }

    /// Returns the user's reason, if they denied it when the turn was continued.
    pub(crate) fn denial(&self) -> Option<&str> {
        if let Some((Choice::Deny(reason), _)) = &self.answer { Some(reason) } else { None }
    }

    /// Returns why the user was last asked.
    pub(crate) fn reason(&self) -> Option<&str> {
        self.shown.questions.last().map(|question| question.reason.as_str())
    }

    pub(super) fn ask(&mut self, arguments: String, question: &Question) {
        if self.shown.arguments != arguments {
            self.shown = Shown { arguments, questions: Vec::new() };
        } else if self.status != ApprovalStatus::Allowed {
            self.shown.questions.pop();
        }
        self.shown.questions.retain(|earlier| earlier != question);
        self.shown.questions.push(question.clone());
        self.status = ApprovalStatus::Open;
    }

    pub(super) fn decide(&mut self, is_allowed: bool) {
        self.status = if is_allowed { ApprovalStatus::Allowed } else { ApprovalStatus::Refused };
    }

    /// Starts again for a call's result, which an approval of the call itself does not cover.
    pub(super) fn change_subject(&mut self) {
        self.shown = Shown::default();
        self.answer = None;
    }

    /// Each version has its own id, so that a decision which arrives twice approves nothing unseen.
    fn public_id(&self) -> String {
        match self.listed.iter().take_while(|listed| **listed != self.shown).count() {
            0 => self.id.clone(),
            earlier_versions => format!("{}~{}", self.id, earlier_versions + 1),
        }
    }

    /// Replaces the previous process's decision with the one that this process has received.
    fn receive(&mut self, choice: Option<&Choice>) {
        self.answer = choice.map(|choice| (choice.clone(), self.shown.clone()));
        if !self.listed.contains(&self.shown) {
            self.listed.push(self.shown.clone());
        }
        if self.is_deferred() {
            self.status = ApprovalStatus::Open;
        }
    }

    fn to_open_approval(&self, name: &str) -> OpenApproval {
        let joined = |part: fn(&Question) -> &str| {
            let parts = self.shown.questions.iter().map(part).filter(|part| !part.is_empty());
            parts.collect::<Vec<_>>().join("\n")
        };
        OpenApproval {
            id: self.public_id(),
            name: name.to_owned(),
            arguments: self.shown.arguments.clone(),
            detail: joined(|question| &question.detail),
            reason: joined(|question| &question.reason),
            is_from_script: false,
            needs_result: false,
        }
    }
}

impl State {
    /// Returns what the turn is waiting for, in the order of its calls.
    pub(crate) fn approvals(&self) -> Vec<OpenApproval> {
        if !self.is_open() {
            return Vec::new();
        }
        let mut open = Vec::new();
        for call in self.current_calls() {
            let mut of_call = nested_approvals(call);
            of_call.retain(|nested| result_kept_for(nested, call).is_none());
            for nested in &mut of_call {
                nested.id = nested_id(call, &nested.id);
            }
            let script = self.script_of(&call.written.id);
            if let Some(listed) = call.request_for_result().or_else(|| open_approval_of(call)) {
                of_call.push(OpenApproval { is_from_script: script.is_some(), ..listed });
            }
            for mut listed in of_call {
                if let Some(script) = script.filter(|_| !listed.needs_result) {
                    script.mention_standing_approvals(&mut listed);
                }
                open.push(listed);
            }
        }
        open.extend(self.turn.input_approval.iter().map(|it| it.to_open_approval("input")));
        open.extend(self.answer_approval().map(|it| it.to_open_approval("answer")));
        open
    }

    /// Returns the approval of the call, input or answer with this id, if the user has been asked.
    pub(crate) fn approval(&self, id: &str) -> Option<&Approval> {
        let of_call = self.call(id).and_then(|call| call.approval.as_ref());
        let mut all =
            of_call.into_iter().chain(&self.turn.input_approval).chain(self.answer_approval());
        all.find(|approval| approval.id == id)
    }

    /// Returns the answer to exactly this question, if the continuation had one.
    pub(crate) fn answer_to(&self, id: &str, question: &Question) -> Option<&Choice> {
        let (choice, shown) = self.approval(id)?.answer.as_ref()?;
        let arguments = self.call(id).map(|call| call.parsed_arguments().to_string());
        // A question that shows the arguments is the same question, however its reason is worded now.
        let index = if question.detail == shown.arguments {
            shown.questions.iter().rposition(|earlier| earlier.detail == question.detail)?
        } else if arguments.as_ref() == Some(&shown.arguments) {
            shown.questions.iter().position(|earlier| earlier == question)?
        } else {
            return None;
        };
        let was_allowed_before =
            index + 1 < shown.questions.len() && !matches!(choice, Choice::Deny(_));
        Some(if was_allowed_before { &Choice::Approve } else { choice })
    }

    pub(super) fn ask(&mut self, id: &str, question: &Question) {
        if let Some(script) = self.script_of_mut(id) {
            script.has_asked = true;
        }
        if self.call(id).is_some() {
            return self.update_call(id, |call| call.ask(question));
        }
        let approval = self.input_or_answer_approval(id).get_or_insert_with(|| Approval::new(id));
        approval.ask(question.detail.clone(), question);
    }

    pub(super) fn decide(&mut self, id: &str, is_allowed: bool) {
        if self.call(id).is_some() {
            self.update_call(id, |call| call.decide(is_allowed));
        } else if let Some(approval) = self.input_or_answer_approval(id) {
            approval.decide(is_allowed);
        }
    }

    pub(super) fn defer(&mut self, id: &str) {
        let defer = |approval: &mut Option<Approval>| {
            if let Some(approval) = approval {
                approval.status = ApprovalStatus::Deferred;
            }
        };
        if self.call(id).is_some() {
            self.update_call(id, |call| defer(&mut call.approval));
        } else {
            defer(self.input_or_answer_approval(id));
        }
    }

    /// Hands each decision of a continuing process to the approval that it names.
    pub(super) fn receive_decisions(&mut self, decisions: &Decisions) {
        for call in &mut self.turn.calls {
            pass_decisions_to(call, decisions);
        }
        let of_the_answer = match &mut self.turn.phase {
            Phase::Answering(answer) => answer.approval.as_mut(),
            _ => None,
        };
        for approval in self.turn.input_approval.iter_mut().chain(of_the_answer) {
            approval.receive(decisions.get(&approval.public_id()));
        }
    }

    fn answer_approval(&self) -> Option<&Approval> {
        if let Phase::Answering(answer) = &self.turn.phase {
            answer.approval.as_ref()
        } else {
            None
        }
    }

    fn input_or_answer_approval(&mut self, id: &str) -> &mut Option<Approval> {
        let is_about_the_answer = id == self.answer_id();
        match &mut self.turn.phase {
            Phase::Answering(answer) if is_about_the_answer => &mut answer.approval,
            _ => &mut self.turn.input_approval,
        }
    }
}

fn open_approval_of(call: &Call) -> Option<OpenApproval> {
    let is_asking =
        matches!(call.status, CallStatus::Waiting(Wait::Answer { .. } | Wait::Release { .. }));
    Some(call.approval.as_ref().filter(|_| is_asking)?.to_open_approval(&call.written.name))
}

/// Resumes a call with the decisions on it and on the work inside it, and returns those decisions.
fn pass_decisions_to(call: &mut Call, decisions: &Decisions) -> Vec<Choice> {
    call.resume();
    if let Some(choice) = decisions.get(&call.written.id)
        && call.receive_result(choice)
    {
        return vec![choice.clone()];
    }
    let nested = nested_approvals(call).into_iter().filter_map(|approval| {
        let earlier = result_kept_for(&approval, call);
        let choice = decisions.get(&nested_id(call, &approval.id)).or(earlier)?;
        Some((approval.id, choice.clone()))
    });
    call.nested_decisions = nested.collect();
    let mut choices: Vec<_> = call.nested_decisions.values().cloned().collect();
    if let Some(script) = &mut call.script {
        script.update_open_calls(|call| choices.extend(pass_decisions_to(call, decisions)));
        if !choices.iter().any(Choice::is_approval) {
            script.standing_approvals.clear();
        }
    }
    if let Some(approval) = &mut call.approval {
        let own = decisions.get(&approval.public_id());
        // A decision about something inside a call implies that the call itself may run.
        let implied = (!choices.is_empty()).then_some(&Choice::Approve);
        approval.receive(own.or(implied));
        choices.extend(own.cloned());
    }
    choices
}

/// Returns the result that `call` has received for the work inside it, until that work has taken it.
fn result_kept_for<'a>(nested: &OpenApproval, call: &'a Call) -> Option<&'a Choice> {
    call.nested_decisions.get(&nested.id).filter(|choice| nested.needs_result && choice.is_result())
}

fn nested_approvals(call: &Call) -> Vec<OpenApproval> {
    State::from_iter(&call.nested).approvals()
}

fn nested_id(call: &Call, id: &str) -> String {
    format!("{}/{id}", call.written.id)
}
