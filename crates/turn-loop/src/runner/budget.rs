//! Prices what a turn spends, and stops the turn at its limit on time.

use std::{future::pending, pin::pin, time::Duration};

use futures::future::{Either, select};
use tokio::time::sleep;
use turn_core::{Limit, ModelError, ModelErrorKind::*, Reply, Turn, Usage};

use super::Runner;
use crate::{TurnError, state::tokens_in_reply};

impl Runner<'_> {
    /// Adds the cost to `usage`, unless the model has reported one or nothing was counted.
    pub(super) fn priced(&self, usage: Usage) -> Usage {
        let price = self.turn.capabilities().price.as_ref().filter(|_| usage.tokens() > 0);
        Usage { cost_usd: usage.cost_usd.or(price.map(|price| price.of(&usage))), ..usage }
    }

    /// Estimates what a reply cost, if the provider did not count it.
    pub(super) fn estimate_reply(&self, reply: &Reply) -> Usage {
        if reply.usage.tokens() > 0 {
            Usage::default()
        } else {
            self.estimate(tokens_in_reply(reply))
        }
    }

    /// Estimates what a failed attempt cost, if the provider began a reply and did not count it.
    pub(super) fn estimate_failure(&self, error: &ModelError) -> Usage {
        let was_billed = matches!(error.kind, BrokenStream | CallTruncated | BadCall | Unfinished);
        if was_billed && error.usage.tokens() == 0 { self.estimate(0) } else { Usage::default() }
    }

    fn estimate(&self, output_tokens: usize) -> Usage {
        let input_tokens = self.context.state().history.tokens() as u64;
        self.priced(Usage { input_tokens, output_tokens: output_tokens as u64, ..Usage::default() })
    }
}

/// Runs `work` for a turn that has already run for `elapsed`. When its time is up, the turn is
/// cancelled, so that it ends as cleanly as it would at the user's request.
pub(crate) async fn within_time_limit(
    turn: &Turn,
    elapsed: Duration,
    work: impl Future<Output = Result<(), TurnError>>,
) -> Result<(), TurnError> {
    let time_is_up = async {
        let Some(limit) = turn.budget().time else { return pending().await };
        if turn.unless_cancelled(sleep(limit.saturating_sub(elapsed))).await.is_err() {
            return pending().await;
        }
        turn.cancellation().cancel();
        limit
    };
    match select(pin!(work), pin!(time_is_up)).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right((limit, work)) => work.await.map_err(|error| match error {
            TurnError::Cancelled => TurnError::OverBudget(Limit::Time(limit)),
            error => error,
        }),
    }
}
