//! A limit on what many turns spend together.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, Notify};
use turn_core::{Limit, Usage, Usd};

/// A limit that any number of sessions spend from, such as one for each tenant. Clones share it.
///
/// While a request is under way, the most that it can cost is reserved. Another request waits if the
/// spending and the reservations together have reached the limit, and fails its turn with
/// [`SharedBudgetSpent`](crate::TurnError::SharedBudgetSpent) once the spending alone has. So the spending
/// exceeds the limit by about the cost of one request at most, however many turns run at once.
///
/// The budget lives in one process. To keep it across restarts, store what [`on_spend`](Self::on_spend)
/// reports, and pass the total to [`set_spent`](Self::set_spent).
#[derive(Clone)]
pub struct SharedBudget(Arc<Shared>);

struct Shared {
    limit: Limit,
    ledger: Mutex<Ledger>,
    /// Makes waiting requests go ahead in the order they came. A request that has several budgets joins
    /// only the queue of the one that it waits for.
    queue: AsyncMutex<()>,
    /// Is notified whenever there may be more room.
    changed: Notify,
}

#[derive(Default)]
struct Ledger {
    spent: Usage,
    /// The most that each request under way can cost.
    reserved: Vec<Usage>,
    listener: Option<Arc<dyn Fn(Usage) + Send + Sync>>,
}

impl SharedBudget {
    /// Creates a budget that limits the cost, in US dollars. Every model that spends from it needs a
    /// [`Price`](turn_core::Price).
    pub fn dollars(limit: impl Into<Usd>) -> Self {
        Self::new(Limit::Cost(limit.into()))
    }

    /// Creates a budget that limits the sum of input and output tokens.
    pub fn tokens(limit: u64) -> Self {
        Self::new(Limit::Tokens(limit))
    }

    fn new(limit: Limit) -> Self {
        Self(Arc::new(Shared {
            limit,
            ledger: Mutex::default(),
            queue: AsyncMutex::default(),
            changed: Notify::new(),
        }))
    }

    /// Calls `listener` with the usage of each request, exactly once. It runs on the session's task,
    /// so it must not block. A budget and all of its clones have one listener, which this replaces.
    #[must_use]
    pub fn on_spend(self, listener: impl Fn(Usage) + Send + Sync + 'static) -> Self {
        self.0.ledger.lock().listener = Some(Arc::new(listener));
        self
    }

    /// Returns the limit.
    pub fn limit(&self) -> Limit {
        self.0.limit
    }

    /// Returns what has been spent so far.
    pub fn spent(&self) -> Usage {
        self.0.ledger.lock().spent
    }

    /// Replaces what has been spent, for example after a restart or at the start of a month.
    pub fn set_spent(&self, spent: Usage) {
        self.0.ledger.lock().spent = spent;
        self.0.changed.notify_waiters();
    }

    /// Waits until there is room for a request that costs up to `most`. Fails if the budget is spent.
    async fn reserve(&self, most: Usage) -> Result<Reservation, Limit> {
        let _next_in_line = self.0.queue.lock().await;
        loop {
            let changed = self.0.changed.notified();
            if let Some(reservation) = self.try_reserve(most)? {
                return Ok(reservation);
            }
            changed.await;
        }
    }

    pub(crate) fn charge(&self, usage: Usage) {
        let listener = {
            let mut ledger = self.0.ledger.lock();
            ledger.spent = add(ledger.spent, usage);
            ledger.listener.clone()
        };
        if let Some(listener) = listener {
            listener(usage);
        }
    }

    /// Returns a number that only this budget and its clones have.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn try_reserve(&self, most: Usage) -> Result<Option<Reservation>, Limit> {
        let (limit, mut ledger) = (self.0.limit, self.0.ledger.lock());
        if limit.is_reached_by(ledger.spent) {
            return Err(limit);
        }
        if limit.is_reached_by(ledger.reserved.iter().copied().fold(ledger.spent, add)) {
            return Ok(None);
        }
        ledger.reserved.push(most);
        Ok(Some(Reservation { budget: self.clone(), most }))
    }
}

/// Reserves room for a request in all of the `budgets`. While it waits for one, it holds none of the
/// others. Otherwise a tenant at its own limit could use up a budget that all tenants share.
pub(crate) async fn reserve_all(
    budgets: &[&SharedBudget],
    most: Usage,
) -> Result<Vec<Reservation>, Limit> {
    let mut awaited = 0;
    'again: loop {
        let Some(first) = budgets.get(awaited) else { return Ok(Vec::new()) };
        let mut reservations = vec![first.reserve(most).await?];
        for (index, budget) in budgets.iter().enumerate() {
            if index != awaited {
                let Some(reservation) = budget.try_reserve(most)? else {
                    awaited = index;
                    continue 'again;
                };
                reservations.push(reservation);
            }
        }
        return Ok(reservations);
    }
}

/// Adds two usages. Unlike `+=`, this keeps the known cost even if some tokens have none.
fn add(mut sum: Usage, more: Usage) -> Usage {
    let cost_usd = sum.cost_usd.into_iter().chain(more.cost_usd).reduce(|sum, more| sum + more);
    sum += more;
    Usage { cost_usd, ..sum }
}

impl fmt::Debug for SharedBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (limit, spent) = (self.limit(), self.spent());
        f.debug_struct("SharedBudget").field("limit", &limit).field("spent", &spent).finish()
    }
}

/// Room for one request. Drop it once the request has been charged.
pub(crate) struct Reservation {
    budget: SharedBudget,
    most: Usage,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut ledger = self.budget.0.ledger.lock();
        if let Some(index) = ledger.reserved.iter().position(|reserved| *reserved == self.most) {
            ledger.reserved.swap_remove(index);
        }
        self.budget.0.changed.notify_waiters();
    }
}
