//! Finishes a Step that another process began, without drift across the gap.

use std::{sync::Arc, time::SystemTime};

use tool_router::{Contracts, Router};
use turn_core::{Model, Reply, Request};

use super::{Sampled, StepRequest};
use crate::Step;

/// What a journal knows of a Step that was sent.
#[derive(Debug, Clone, Copy)]
pub struct Earlier<'a> {
    /// Its [contracts](Step::contracts).
    pub contracts: &'a Contracts,
    /// When it was captured. No file that changed since counts as one that the model knew.
    pub captured_at: SystemTime,
}

/// A new capture that stands in for an [`Earlier`] Step. It runs a call only if that tool's contract
/// is still the one which the model saw.
#[derive(Debug)]
#[must_use]
pub struct TakenUp {
    step: Step,
    held: Arc<Held>,
}

#[derive(Debug)]
pub(super) struct Held {
    pub(super) router: Router,
    pub(super) captured_at: SystemTime,
}

impl TakenUp {
    pub(crate) fn new(step: Step, Earlier { contracts, captured_at }: Earlier<'_>) -> Self {
        let router = step.frozen().toolset.router.held_to(contracts);
        Self { step, held: Held { router, captured_at }.into() }
    }

    /// Whether the contract of the tool `name` has changed, or the tool is gone.
    pub fn has_lost(&self, name: &str) -> bool {
        self.held.router.dropped().iter().any(|it| it.name == name)
    }

    /// The request that got no reply, to send the same `bytes` again.
    pub fn request(self, model: Arc<dyn Model>, bytes: Request) -> StepRequest {
        StepRequest { step: self.step, held: Some(self.held), model, bytes }
    }

    /// The calls of its reply that have not started, to run them.
    pub fn reply(self, reply: Reply) -> Sampled {
        Sampled { step: self.step, held: Some(self.held), reply }
    }
}
