//! Counts what a turn spends, and stops it at its limits.

use std::{future::pending, pin::pin};

use futures::future::{Either, select};
use tokio::time::sleep;
use turn_core::{Delta, Limit, ModelError, ModelErrorKind::*, Reply, Turn, Usage};

use super::Run;
use crate::{TurnError, state::tokens_in_reply};

/// What a turn spends that its records do not show.
#[derive(Default)]
pub(crate) struct Meter {
    /// What the provider has counted of the attempt that is under way.
    streamed: Usage,
    /// The attempts that it gave no count of, so that a budget still holds.
    estimated: Usage,
}

impl Run<'_> {
    /// Comes before every request.
    pub(super) fn within_budget(&self) -> Result<(), TurnError> {
        let (budget, state) = (self.turn.budget(), self.state.get());
        if budget.cost.is_some() && self.turn.capabilities().price.is_none() {
            return Err(TurnError::NoPrice(self.turn.model().to_owned()));
        }
        let mut spent = self.meter.lock().estimated;
        spent += state.usage();
        let tokens = budget.tokens.filter(|most| spent.tokens() >= *most).map(Limit::Tokens);
        let cost = budget.cost.filter(|most| spent.cost_usd.unwrap_or_default() >= *most);
        tokens.or(cost.map(Limit::Cost)).map_or(Ok(()), |limit| Err(TurnError::OverBudget(limit)))
    }

    /// Keeps the provider's count, which is owed if the attempt is dropped, and gives any other delta.
    pub(super) fn count(&self, delta: Delta) -> Option<Delta> {
        let Delta::Usage(usage) = delta else { return Some(delta) };
        self.meter.lock().streamed = usage;
        None
    }

    pub(super) fn take_count(&self) -> Usage {
        std::mem::take(&mut self.meter.lock().streamed)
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
        self.meter.lock().estimated +=
            self.priced(Usage { input_tokens, output_tokens, ..Usage::default() });
    }

    /// A model may have given the cost itself, and a provider that counts nothing tells none.
    pub(super) fn priced(&self, usage: Usage) -> Usage {
        let price = self.turn.capabilities().price.as_ref().filter(|_| usage.tokens() > 0);
        Usage { cost_usd: usage.cost_usd.or(price.map(|price| price.of(&usage))), ..usage }
    }
}

/// Runs a turn, and cancels it when its time is up. So it ends as cleanly as at the user's wish.
pub(crate) async fn in_time(
    turn: &Turn,
    work: impl Future<Output = Result<(), TurnError>>,
) -> Result<(), TurnError> {
    let time_up = async {
        let Some(time) = turn.budget().time else { return pending().await };
        if turn.unless_cancelled(sleep(time)).await.is_err() {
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
