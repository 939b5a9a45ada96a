//! Counts what a turn spends, and stops it at its limits.

use std::{future::pending, pin::pin, time::Duration};

use futures::future::{Either, select};
use tokio::time::sleep;
use turn_core::{Delta, Limit, ModelError, ModelErrorKind::*, Reply, Turn, Usage};

use super::{Link, Run};
use crate::{TurnError, state::tokens_in_reply};

impl Run<'_> {
    /// Comes before every request. An agent that runs as a tool spends from every budget above it.
    pub(super) fn within_budget(&self) -> Result<(), TurnError> {
        for Link { budget, state, estimated, .. } in self.link.and_above() {
            if budget.cost.is_some() && self.turn.capabilities().price.is_none() {
                return Err(TurnError::NoPrice(self.turn.model().to_owned()));
            }
            let mut spent = *estimated.lock();
            spent += state.get().usage();
            let tokens = budget.tokens.filter(|most| spent.tokens() >= *most).map(Limit::Tokens);
            let cost = budget.cost.filter(|most| spent.cost_usd.unwrap_or_default() >= *most);
            if let Some(limit) = tokens.or(cost.map(Limit::Cost)) {
                return Err(TurnError::OverBudget(limit));
            }
        }
        Ok(())
    }

    /// Keeps the provider's count, which is owed if the attempt is dropped, and gives any other delta.
    pub(super) fn count(&self, delta: Delta) -> Option<Delta> {
        let Delta::Usage(usage) = delta else { return Some(delta) };
        *self.streamed.lock() = usage;
        None
    }

    pub(super) fn take_count(&self) -> Usage {
        std::mem::take(&mut self.streamed.lock())
    }

    /// Comes after each attempt that was not dropped.
    pub(super) fn estimate_if_uncounted(&self, outcome: Result<&Reply, &ModelError>) {
        let output = match outcome {
            Ok(reply) if reply.usage.tokens() == 0 => tokens_in_reply(reply),
            Err(ModelError {
                kind: BrokenStream | CallTruncated | BadCall | Unfinished,
                usage,
                ..
            }) if usage.tokens() == 0 => 0,
            _ => return,
        };
        let (input_tokens, output_tokens) = (self.state.get().history.tokens as u64, output as u64);
        let usage = self.priced(Usage { input_tokens, output_tokens, ..Usage::default() });
        self.link.and_above().for_each(|link| *link.estimated.lock() += usage);
    }

    /// A model may have given the cost itself, and a provider that counts nothing tells none.
    pub(super) fn priced(&self, usage: Usage) -> Usage {
        let price = self.turn.capabilities().price.as_ref().filter(|_| usage.tokens() > 0);
        Usage { cost_usd: usage.cost_usd.or(price.map(|price| price.of(&usage))), ..usage }
    }
}

/// Runs a turn that has `run` so long before, and cancels it when its time is up. So it ends as cleanly as at the user's wish.
pub(crate) async fn in_time(
    turn: &Turn,
    run: Duration,
    work: impl Future<Output = Result<(), TurnError>>,
) -> Result<(), TurnError> {
    let time_up = async {
        let Some(time) = turn.budget().time else { return pending().await };
        if turn.unless_cancelled(sleep(time.saturating_sub(run))).await.is_err() {
            return pending().await;
        }
        turn.cancellation().cancel();
        time
    };
    match select(pin!(work), pin!(time_up)).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right((time, work)) => work.await.map_err(|error| match error {
            TurnError::Cancelled => TurnError::OverBudget(Limit::Time(time)),
            error => error,
        }),
    }
}
