//! What a running turn shares with its calls, and so with the agents that run in them.

use std::{collections::BTreeSet, iter::successors, sync::Arc};

use parking_lot::Mutex;
use turn_core::{Budget, CancellationToken, Grant, Usage};

use super::approvals::Approvals;
use crate::{Hook, TurnError, event::Events, live::LiveState};

/// A Turn holds this only weakly, so a tool that keeps its context keeps no session alive.
pub(crate) struct Link {
    pub(crate) state: Arc<LiveState>,
    pub(crate) events: Events,
    pub(crate) budget: Budget,
    pub(crate) hooks: Vec<Arc<dyn Hook>>,
    pub(crate) approvals: Approvals,
    /// What the user has granted for the session during this turn.
    pub(crate) session_grants: Mutex<Vec<Grant>>,
    /// Once this is cancelled, no further request or call starts.
    pub(crate) suspension: CancellationToken,
    /// The calls that have been told to wait.
    pub(crate) paused: Mutex<BTreeSet<String>>,
    /// Why an agent among those could not go on for now, if it was not for an approval.
    pub(crate) setback: Mutex<Option<TurnError>>,
    /// What the attempts cost that the provider gave no count of, so that a budget still holds.
    pub(crate) estimated: Mutex<Usage>,
    /// The turn that this one runs in, as a tool.
    pub(crate) parent: Option<Arc<Link>>,
}

impl Link {
    /// This, and then each turn that it runs in.
    pub(crate) fn and_above(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |link| link.parent.as_deref())
    }

    /// Those of the turns above come last, so that nothing below can undo what they rule.
    pub(super) fn call_hooks(&self) -> impl Iterator<Item = &Arc<dyn Hook>> {
        self.and_above().flat_map(|link| &link.hooks)
    }
}
