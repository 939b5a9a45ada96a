//! Prices what a turn spends, charges its shared budgets, and stops it at its limit on time.

use std::{cmp::max_by_key, future::pending, pin::pin, time::Duration};

use futures::future::{Either, select};
use tokio::time::sleep;
use turn_core::{Limit, Turn, Usage};

use super::Runner;
use crate::{
    SharedBudget, TurnError,
    record::Record,
    shared_budget::{Reservation, reserve_all},
};

impl Runner<'_> {
    pub(super) fn priced(&self, usage: Usage) -> Usage {
        self.turn.capabilities().priced(usage)
    }

    /// Waits until each shared budget has room for the next request, and reserves the most that the
    /// request can cost.
    pub(super) async fn reserve_shared_budgets(&self) -> Result<Vec<Reservation>, TurnError> {
        let budgets = self.shared_budgets();
        if budgets.is_empty() {
            return Ok(Vec::new());
        }
        let most = self.most_a_request_costs();
        if most.cost_usd.is_none() && budgets.iter().any(|it| matches!(it.limit(), Limit::Cost(_)))
        {
            return Err(TurnError::NoPrice(self.model.name().to_owned()));
        }
        let reserving = self.context.signals.unless_suspended(reserve_all(&budgets, most));
        self.turn.unless_cancelled(reserving).await??.map_err(TurnError::SharedBudgetSpent)
    }

    /// Assumes the longest reply, and that all input is written to the cache. If the provider may search,
    /// its results are assumed to fill the context window.
    fn most_a_request_costs(&self) -> Usage {
        let capabilities = self.turn.capabilities();
        let input_tokens = if capabilities.searches_the_web {
            capabilities.context_window as u64
        } else {
            self.context.state().history.tokens() as u64
        };
        let output_tokens = capabilities.max_output_tokens as u64;
        let plain = Usage { input_tokens, output_tokens, ..Usage::default() };
        let written = Usage { cache_write_tokens: input_tokens, ..plain };
        max_by_key(self.priced(plain), self.priced(written), |usage| usage.cost_usd)
    }

    pub(super) fn charge_shared_budgets(&self, record: &Record) {
        let mut usage = record.usage();
        usage += record.estimated_usage();
        if usage != Usage::default() {
            for budget in self.shared_budgets() {
                budget.charge(usage);
            }
        }
    }

    /// Returns the shared budgets of this turn and of those that it runs inside, each once.
    fn shared_budgets(&self) -> Vec<&SharedBudget> {
        let turns = self.context.ancestry();
        let mut budgets: Vec<_> = turns.flat_map(|turn| &turn.agent.shared_budgets).collect();
        budgets.sort_unstable_by_key(|budget| budget.identity());
        budgets.dedup_by_key(|budget| budget.identity());
        budgets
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
