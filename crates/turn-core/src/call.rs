//! The context that a tool call runs in, including how it asks for approval.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use futures::lock::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{
    ApprovalPolicy, ApprovalRequest, CallChanges, Checkpoint, Decision, Extensions, FileEdit,
    Refusal, Turn,
};

/// The information and services that a tool's handler has for one call. Clones are cheap.
#[derive(Clone)]
pub struct CallContext {
    id: Arc<str>,
    key: Option<Arc<str>>,
    scope: CallScope,
    can_pause: bool,
    /// Is cancelled once the user has sent a steer.
    steer: Option<CancellationToken>,
}

impl CallContext {
    /// Returns the call's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns an idempotency key for the call's side effects, as 32 hex digits.
    ///
    /// The key is the same in every process that resumes the call. No other call in any session has
    /// the same key, with one exception: if a process dies while a call runs, and the model repeats
    /// that call with the same arguments in the same turn, the repeat receives the original key.
    ///
    /// Outside a session, the key is the call's id.
    pub fn key(&self) -> &str {
        self.key.as_ref().unwrap_or(&self.id)
    }

    /// Returns this context with its [idempotency key](Self::key) set to `key`.
    #[must_use]
    pub fn with_key(self, key: impl Into<Arc<str>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Returns the Turn of the Step that offered the tool. The Turn provides the working directory,
    /// the permissions, the embedder's data and the cancellation token.
    pub fn turn(&self) -> &Turn {
        &self.scope.turn
    }

    /// Returns the extensions of the Step that offered the tool.
    pub fn extensions(&self) -> &Extensions {
        &self.scope.extensions
    }

    /// Adds a value to the [extensions](Self::extensions) of this call only.
    #[must_use]
    pub fn with_extension(mut self, value: impl Any + Send + Sync) -> Self {
        self.scope.extensions.insert(value);
        self
    }

    /// Returns whether both calls come from the same reply.
    pub fn shares_reply_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.scope.successor, &other.scope.successor)
    }

    /// Returns whether a script made the call. A script receives the whole result, so a handler that
    /// pages its output for the model should return all of it instead.
    pub fn is_from_script(&self) -> bool {
        self.scope.script_approvals.is_some()
    }

    /// Reports the call's progress to the [listener](CallScope::on_progress), if there is one.
    pub fn report(&self, progress: Progress) {
        if let Some(listener) = &self.scope.listener {
            listener(&self.id, progress);
        }
    }

    /// Records an edit to a file, which is shown to the user together with the call's result.
    pub fn report_edit(&self, edit: FileEdit) {
        self.scope.state.lock().edits.push((self.id.clone(), edit));
    }

    /// Returns the Turn with everything that the user has granted so far, including during this
    /// reply.
    pub async fn successor(&self) -> Turn {
        self.scope.successor().await
    }

    /// Returns this context with pausing allowed, so that an approver may answer
    /// [`Decision::Pause`].
    ///
    /// Use this only for a call that has had no side effects so far, because a paused call is run
    /// again from its start when the turn continues.
    #[must_use]
    pub fn pausable(self) -> Self {
        Self { can_pause: true, ..self }
    }

    /// Returns this context with the token that an agent loop cancels when the user sends a steer.
    #[must_use]
    pub fn with_steer_signal(self, signal: CancellationToken) -> Self {
        Self { steer: Some(signal), ..self }
    }

    /// Returns whether the user has sent a steer. The model receives it only after this call, so a
    /// handler that is merely waiting should return.
    pub fn is_steered(&self) -> bool {
        self.steer.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    /// Declares that the call returns before its work is done. The later calls of the same reply
    /// may depend on that work, so they are not run. If a script made the call, it receives an error.
    pub fn leave_unfinished(&self) {
        self.scope.state.lock().unfinished.insert(self.id.clone());
    }

    /// Returns whether this call has needed the user's approval, and has received it.
    pub fn was_approved(&self) -> bool {
        self.scope.state.lock().approved.contains(&self.id)
    }

    /// Asks the user for approval, unless they have already allowed the same subject for this turn.
    ///
    /// # Errors
    ///
    /// Returns a [`Refusal`] if the user refuses, nobody can be asked, the turn is paused to wait
    /// for the answer, or the Turn is cancelled. If the approver asks to pause a call that is not
    /// [pausable](Self::pausable), the error is [`Refusal::NobodyToAsk`].
    pub async fn approve(&self, request: &ApprovalRequest) -> Result<(), Refusal> {
        let can_pause = self.can_pause;
        let (id, is_from_script) = (self.id().to_owned(), self.is_from_script());
        let request = &ApprovalRequest { id, can_pause, is_from_script, ..request.clone() };
        let script_approvals = self.scope.script_approvals.as_deref();
        let ask = async {
            // The lock is held while the user is asked. They see one question at a time, and their
            // answer can cover the calls that are waiting for the lock.
            let mut turn = self.scope.successor.lock().await;
            if turn.is_approved(request)
                || script_approvals.is_some_and(|all| all.lock().contains(&request.subject))
            {
                return Ok(());
            }
            let decision = match (turn.permissions().approval, turn.approver()) {
                (ApprovalPolicy::OnRequest, Some(approver)) => {
                    self.scope.while_user_decides(&self.id, approver.decide(request)).await
                }
                _ => Decision::NobodyToAsk,
            };
            match decision {
                Decision::AllowOnce => {}
                Decision::AllowForScript => {
                    if let Some(all) = script_approvals {
                        all.lock().insert(request.subject.clone());
                    }
                }
                Decision::AllowForTurn => *turn = turn.with_turn_approval(request),
                Decision::AllowForSession => *turn = turn.with_session_approval(request),
                Decision::Refuse => return Err(Refusal::ByUser),
                Decision::Pause if can_pause => return Err(Refusal::Paused),
                Decision::Pause | Decision::NobodyToAsk => {
                    return Err(Refusal::NobodyToAsk { remedy: request.remedy.clone() });
                }
            }
            Ok(())
        };
        if can_pause {
            self.scope.state.lock().awaiting_approval.insert(self.id.clone());
        }
        let answer = self.turn().unless_cancelled(ask).await.unwrap_or(Err(Refusal::Cancelled));
        let mut state = self.scope.state.lock();
        state.awaiting_approval.remove(&self.id);
        if answer.is_ok() {
            state.approved.insert(self.id.clone());
        }
        answer
    }
}

impl fmt::Debug for CallContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallContext").field("id", &self.id).finish_non_exhaustive()
    }
}

/// The state that the calls of one reply share. An agent loop creates one scope for each reply.
#[derive(Clone)]
pub struct CallScope {
    /// The Turn that the calls run in.
    turn: Turn,
    /// The same Turn, plus what the user has granted during this reply.
    successor: Arc<Mutex<Turn>>,
    extensions: Extensions,
    listener: Option<Arc<ProgressListener>>,
    state: Arc<parking_lot::Mutex<SharedCallState>>,
    /// In the scope of a script's calls, the subjects that the user has approved for that script.
    script_approvals: Option<Arc<parking_lot::Mutex<BTreeSet<String>>>>,
}

type ProgressListener = dyn Fn(&str, Progress) + Send + Sync;

/// What the calls record for the code that runs them.
#[derive(Default)]
struct SharedCallState {
    /// The reported edits, each with the id of its call.
    edits: Vec<(Arc<str>, FileEdit)>,
    /// The ids of the pausable calls that are waiting for approval.
    awaiting_approval: BTreeSet<Arc<str>>,
    /// The ids of the calls that have received an approval.
    approved: BTreeSet<Arc<str>>,
    /// The ids of the calls that have returned before their work was done.
    unfinished: BTreeSet<Arc<str>>,
    /// The checkpoints of each running call, keyed by its id.
    checkpoints: BTreeMap<Arc<str>, Vec<Box<dyn Checkpoint>>>,
    /// What each call's checkpoints saw before it asked for approval.
    earlier_changes: BTreeMap<Arc<str>, CallChanges>,
}

impl CallScope {
    /// Creates a scope for calls that run in `turn`.
    pub fn new(turn: Turn) -> Self {
        let successor = Arc::new(Mutex::new(turn.clone()));
        Self {
            turn,
            successor,
            extensions: Extensions::default(),
            listener: None,
            state: Arc::default(),
            script_approvals: None,
        }
    }

    /// Returns the scope for the calls of one script that runs in this scope. They share everything
    /// with the reply's other calls, except for what the user approves for that script alone.
    #[must_use]
    pub fn for_script(&self) -> Self {
        Self { script_approvals: Some(Arc::default()), ..self.clone() }
    }

    /// Sets the extensions that the calls receive, which are those of their Step.
    #[must_use]
    pub fn with_extensions(self, extensions: Extensions) -> Self {
        Self { extensions, ..self }
    }

    /// Sets a listener that receives each progress report, together with the id of its call.
    #[must_use]
    pub fn on_progress(self, listener: impl Fn(&str, Progress) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// Returns the Turn that the calls run in.
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    /// Returns the extensions that the calls share.
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// Creates the context for one call.
    pub fn context(&self, call_id: &str) -> CallContext {
        CallContext {
            id: call_id.into(),
            key: None,
            scope: self.clone(),
            can_pause: false,
            steer: None,
        }
    }

    /// Takes a [checkpoint](crate::Environment::checkpoint) in each environment before a call runs,
    /// and returns the warnings for the user.
    pub async fn take_checkpoints(&self, call_id: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        for (environment, _) in self.turn.environments() {
            if let Some(checkpoint) = environment.checkpoint(&self.turn).await {
                warnings.extend(checkpoint.warning().map(str::to_owned));
                self.state.lock().checkpoints.entry(call_id.into()).or_default().push(checkpoint);
            }
        }
        warnings
    }

    /// Finishes a call's checkpoints, and returns what has changed since they were taken.
    pub async fn finish_checkpoints(&self, call_id: &str) -> CallChanges {
        let checkpoints = self.state.lock().checkpoints.remove(call_id);
        let mut all = self.state.lock().earlier_changes.remove(call_id).unwrap_or_default();
        for checkpoint in checkpoints.into_iter().flatten() {
            let changes = checkpoint.finish().await;
            all.edits.extend(changes.edits);
            all.warnings.extend(changes.warnings);
        }
        all
    }

    /// Waits for a decision outside the call's checkpoints. The user may save a file while they
    /// think, and that version must be recorded as theirs before the call can overwrite it.
    async fn while_user_decides(
        &self,
        call_id: &Arc<str>,
        decision: impl Future<Output = Decision>,
    ) -> Decision {
        if !self.state.lock().checkpoints.contains_key(call_id) {
            return decision.await;
        }
        let changes = self.finish_checkpoints(call_id).await;
        self.state.lock().earlier_changes.insert(call_id.clone(), changes);
        let decision = decision.await;
        let warnings = self.take_checkpoints(call_id).await;
        self.state
            .lock()
            .earlier_changes
            .entry(call_id.clone())
            .or_default()
            .warnings
            .extend(warnings);
        decision
    }

    /// Removes and returns the edits that a call has reported.
    pub fn take_edits(&self, call_id: &str) -> Vec<FileEdit> {
        self.state
            .lock()
            .edits
            .extract_if(.., |(id, _)| **id == *call_id)
            .map(|(_, edit)| edit)
            .collect()
    }

    /// Returns whether a [pausable](CallContext::pausable) call is waiting for approval, or was
    /// waiting when its future was dropped. Such a call has had no side effects.
    pub fn is_asking(&self, call_id: &str) -> bool {
        self.state.lock().awaiting_approval.contains(call_id)
    }

    /// Returns whether a call has [left its work unfinished](CallContext::leave_unfinished).
    pub fn has_unfinished_call(&self) -> bool {
        !self.state.lock().unfinished.is_empty()
    }

    /// Returns whether the call with this id has left its work unfinished.
    pub fn is_unfinished(&self, call_id: &str) -> bool {
        self.state.lock().unfinished.contains(call_id)
    }

    /// Returns the Turn for later Steps. It has the same baseline, plus what the user granted
    /// during this reply.
    pub async fn successor(&self) -> Turn {
        self.successor.lock().await.clone()
    }
}

/// A report of a call's progress.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// What the tool is doing.
    pub message: Option<String>,
    /// The number of units of work that are done.
    pub done: Option<f64>,
    /// The total number of units of work.
    pub total: Option<f64>,
}

impl Progress {
    /// Creates a report that says what the tool is doing.
    pub fn message(message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..Self::default() }
    }

    /// Creates a report of how many units of work are done, and how many there are if that is known.
    pub fn count(done: f64, total: Option<f64>) -> Self {
        Self { message: None, done: Some(done), total }
    }
}
