//! What a running turn shares with its calls, and with the agents that run inside them.

use std::{iter::successors, sync::Arc};

use turn_core::{CallContext, CancellationToken, Secrets, Turn};

use super::{Caller, approver::RecordingApprover};
use crate::{
    Event, Hook, TurnError, agent::Agent, event::Events, live::LiveState, record::Record,
    state::State,
};

/// A Turn and a call's context refer to this only weakly, so a tool that keeps either of them does
/// not keep the session alive.
pub(crate) struct RunContext {
    pub(crate) agent: Agent,
    pub(crate) live: Arc<LiveState>,
    pub(crate) events: Events,
    pub(crate) signals: StopSignals,
    /// The calling turn, if this one runs as a tool.
    pub(crate) parent: Option<Arc<RunContext>>,
}

impl RunContext {
    /// Returns the turn that made a call, unless the call runs outside a session.
    pub(crate) fn of(call: &CallContext) -> Option<Arc<Self>> {
        call.extensions().get::<Caller>()?.context.upgrade()
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.live.state()
    }

    pub(crate) fn commit(&self, record: Record) {
        self.live.commit(record, &self.events);
    }

    /// Returns this turn, followed by each turn that it runs inside.
    pub(crate) fn ancestry(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |context| context.parent.as_deref())
    }

    /// Everything that is masked in this turn.
    pub(super) fn secrets(&self) -> &Secrets {
        &self.events.secrets
    }

    pub(super) fn warn(&self, message: String) {
        self.events.send(|| Event::Warning { message });
    }

    /// Returns the hooks for a call. The calling turns' come last, so no inner hook can undo a ruling.
    pub(super) fn call_hooks(&self) -> impl Iterator<Item = &Arc<dyn Hook>> {
        self.ancestry().flat_map(|context| &context.agent.hooks)
    }

    pub(super) fn build_turn(self: &Arc<Self>) -> Turn {
        let builder = self.agent.turn_builder().approver(RecordingApprover(Arc::downgrade(self)));
        builder.cancellation(self.signals.abort.child_token()).build()
    }
}

/// The ways in which an embedder can stop a turn.
#[derive(Debug, Clone)]
pub(crate) struct StopSignals {
    /// Ends the turn.
    pub(crate) cancel: CancellationToken,
    /// Keeps the turn from starting another request or call, and leaves it open.
    pub(crate) suspend: CancellationToken,
    /// Drops whatever is running. Cancelling triggers this too.
    pub(crate) abort: CancellationToken,
}

impl StopSignals {
    pub(crate) fn new(cancel: CancellationToken) -> Self {
        Self { abort: cancel.child_token(), cancel, suspend: CancellationToken::new() }
    }

    /// Whether the turn should stop and stay open.
    pub(crate) fn is_suspended(&self) -> bool {
        self.suspend.is_cancelled() && !self.cancel.is_cancelled()
    }

    /// Runs `work`, which must be safe to drop, unless the turn is suspended first.
    pub(super) async fn unless_suspended<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, TurnError> {
        let outcome = self.suspend.run_until_cancelled(work).await;
        outcome.ok_or_else(|| {
            if self.is_suspended() { TurnError::Suspended } else { TurnError::Cancelled }
        })
    }
}
