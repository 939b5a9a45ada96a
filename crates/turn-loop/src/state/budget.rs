//! Decides whether a turn may send another request.

use turn_core::{Budget, Limit};

use super::{Conditions, State};
use crate::TurnError;

impl State {
    /// Returns the error that forbids another request, if there is one. An agent that runs as a tool
    /// also spends from the budgets of its callers, and stops when one of them has a safety stop.
    pub(super) fn forbids_requests(&self, conditions: &Conditions) -> Option<TurnError> {
        let callers = conditions.callers.iter().map(|(budget, state)| (budget, &**state));
        [(&conditions.budget, self)].into_iter().chain(callers).find_map(|(budget, spender)| {
            if let Some(error) = spender.safety_stop() {
                Some(TurnError::Model { error: error.clone(), attempts: 1 })
            } else if budget.cost.is_some() && self.turn.limits.is_some_and(|it| !it.has_price) {
                Some(TurnError::NoPrice(self.model.clone()))
            } else {
                spender.reached_limit(budget).map(TurnError::OverBudget)
            }
        })
    }

    fn reached_limit(&self, budget: &Budget) -> Option<Limit> {
        let mut spent = self.turn.estimated;
        spent += self.turn.usage;
        budget.limit_reached_by(spent)
    }
}
