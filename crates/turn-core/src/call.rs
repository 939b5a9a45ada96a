use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, Weak},
};

use futures::lock::Mutex;
use serde::{Deserialize, Serialize};

use crate::{ApprovalPolicy, ApprovalRequest, Decision, Extensions, FileEdit, Refusal, Turn};

/// What a tool's handler knows of its call. Clones are cheap.
#[derive(Clone)]
pub struct CallContext {
    id: Arc<str>,
    key: Option<Arc<str>>,
    scope: CallScope,
    can_pause: bool,
}

impl CallContext {
    /// The call's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// An idempotency key for the call's effect, of 32 hex digits. It is the same in every process that
    /// takes the call up, and no other call of any session has it, but for one: if the model repeats a
    /// call whose process died while it ran, with the same arguments and in the same turn, the repeat
    /// has that call's key. Outside a session, it is the call's id.
    pub fn key(&self) -> &str {
        self.key.as_ref().unwrap_or(&self.id)
    }

    /// The same, with this [key](Self::key).
    #[must_use]
    pub fn with_key(self, key: impl Into<Arc<str>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The Turn of the Step that offered the tool: directory, permissions, data and cancellation.
    pub fn turn(&self) -> &Turn {
        &self.scope.turn
    }

    /// The typed store of the Step that offered the tool.
    pub fn extensions(&self) -> &Extensions {
        &self.scope.extensions
    }

    /// Whether both calls come from one reply.
    pub fn shares_reply_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.scope.successor, &other.scope.successor)
    }

    pub(crate) fn reply(&self) -> ReplyId {
        Arc::downgrade(&self.scope.successor)
    }

    /// Tells whoever watches the turn how far the call has come.
    pub fn report(&self, progress: Progress) {
        if let Some(listener) = &self.scope.listener {
            listener(&self.id, progress);
        }
    }

    /// Has the user shown what the call did to a file. That comes with the call's result.
    pub fn report_edit(&self, edit: FileEdit) {
        self.scope.notes.lock().edits.push((self.id.clone(), edit));
    }

    /// The Turn with all that the user has granted by now, in this reply too.
    pub async fn successor(&self) -> Turn {
        self.scope.successor().await
    }

    /// The same, for a call that has had no effect so far. Only such a call can wait in a paused
    /// turn, since it is then run from its start.
    #[must_use]
    pub fn pausable(self) -> Self {
        Self { can_pause: true, ..self }
    }

    /// Asks the user for approval, unless they have allowed the same subject for this turn.
    pub async fn approve(&self, request: &ApprovalRequest) -> Result<(), Refusal> {
        let (id, can_pause) = (self.id().to_owned(), self.can_pause);
        let request = &ApprovalRequest { id, can_pause, ..request.clone() };
        let asking = async {
            // Holding the lock puts one question at a time, and lets its answer cover the next.
            let mut turn = self.scope.successor.lock().await;
            if turn.has_granted(request) {
                return Ok(());
            }
            let decision = match (turn.permissions().approval, turn.approver()) {
                (ApprovalPolicy::OnRequest, Some(approver)) => approver.decide(request).await,
                _ => Decision::NobodyToAsk,
            };
            match decision {
                Decision::AllowOnce => {}
                Decision::AllowForTurn => *turn = turn.granting(request),
                Decision::AllowForSession => *turn = turn.granting_for_session(request),
                Decision::Refuse => return Err(Refusal::ByUser),
                Decision::Pause if can_pause => return Err(Refusal::Paused),
                Decision::Pause | Decision::NobodyToAsk => {
                    return Err(Refusal::NobodyToAsk { remedy: request.remedy.clone() });
                }
            }
            Ok(())
        };
        self.scope.notes.lock().asking.extend(can_pause.then(|| self.id.clone()));
        let answer = self.turn().unless_cancelled(asking).await.unwrap_or(Err(Refusal::Cancelled));
        self.scope.notes.lock().asking.remove(&self.id);
        answer
    }
}

impl fmt::Debug for CallContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallContext").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Tells one reply from another by its address, and keeps nothing of it alive.
pub(crate) type ReplyId = Weak<Mutex<Turn>>;

/// What the calls of one reply share. A loop makes one for each reply.
#[derive(Clone)]
pub struct CallScope {
    turn: Turn,
    successor: Arc<Mutex<Turn>>,
    extensions: Extensions,
    listener: Option<Arc<Listener>>,
    notes: Arc<parking_lot::Mutex<Notes>>,
}

type Listener = dyn Fn(&str, Progress) + Send + Sync;

/// What calls leave for whoever runs them, by their ids.
#[derive(Default)]
struct Notes {
    edits: Vec<(Arc<str>, FileEdit)>,
    asking: BTreeSet<Arc<str>>,
}

impl CallScope {
    /// A scope for calls that run in `turn`.
    pub fn new(turn: Turn) -> Self {
        let successor = Arc::new(Mutex::new(turn.clone()));
        let (extensions, notes) = Default::default();
        Self { turn, successor, extensions, listener: None, notes }
    }

    /// Gives the calls their Step's typed store.
    #[must_use]
    pub fn with_extensions(self, extensions: Extensions) -> Self {
        Self { extensions, ..self }
    }

    /// Passes each report of progress to `listener`, with its call's id.
    #[must_use]
    pub fn on_progress(self, listener: impl Fn(&str, Progress) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// The Turn that the calls run in.
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    /// The context for one call.
    pub fn context(&self, call_id: &str) -> CallContext {
        CallContext { id: call_id.into(), key: None, scope: self.clone(), can_pause: false }
    }

    /// Takes the edits that a call has reported.
    pub fn take_edits(&self, call_id: &str) -> Vec<FileEdit> {
        self.notes
            .lock()
            .edits
            .extract_if(.., |(id, _)| **id == *call_id)
            .map(|(_, it)| it)
            .collect()
    }

    /// Whether a call waits for approval, or did when it was dropped, and has had no effect.
    pub fn is_asking(&self, call_id: &str) -> bool {
        self.notes.lock().asking.contains(call_id)
    }

    /// The Turn for later Steps: the same baseline, with what the user granted in this reply.
    pub async fn successor(&self) -> Turn {
        self.successor.lock().await.clone()
    }
}

/// How far a call has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// What the tool is doing.
    pub message: Option<String>,
    /// Units of work done.
    pub done: Option<f64>,
    /// Units of work in all.
    pub total: Option<f64>,
}
