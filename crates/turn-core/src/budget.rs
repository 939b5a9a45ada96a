//! Limits on the tokens, money and time that a turn may spend.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Usage, Usd};

/// The limits on what one Turn may spend. The default has no limits.
///
/// Tokens and cost are checked before each request, so the last request may exceed them. When time
/// runs out, everything that the Turn is waiting for is interrupted, as if it had been cancelled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Budget {
    /// The maximum number of tokens over all of the Turn's requests. Output and input both count,
    /// including cached input.
    pub tokens: Option<u64>,
    /// The maximum cost of the Turn's requests. The model must have a [`Price`](crate::Price).
    pub cost: Option<Usd>,
    /// The maximum time that the Turn may run. Time spent waiting for an approver counts, but time
    /// spent paused does not.
    pub time: Option<Duration>,
}

impl Budget {
    /// Sets the maximum number of tokens.
    pub fn tokens(self, tokens: u64) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    /// Sets the maximum cost, in US dollars.
    pub fn cost(self, dollars: impl Into<Usd>) -> Self {
        Self { cost: Some(dollars.into()), ..self }
    }

    /// Sets the maximum running time.
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Returns the limit on tokens or cost that `spent` has reached, if there is one.
    pub fn limit_reached_by(&self, spent: Usage) -> Option<Limit> {
        let limits = [self.tokens.map(Limit::Tokens), self.cost.map(Limit::Cost)];
        limits.into_iter().flatten().find(|limit| limit.is_reached_by(spent))
    }

    /// Returns the budget that has the lower of each limit in `self` and `other`.
    pub fn within(self, other: Self) -> Self {
        fn lower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
            one.into_iter().chain(other).min()
        }
        Self {
            tokens: lower(self.tokens, other.tokens),
            cost: lower(self.cost, other.cost),
            time: lower(self.time, other.time),
        }
    }
}

/// One limit of a [`Budget`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// A limit on the number of tokens.
    Tokens(u64),
    /// A limit on the cost.
    Cost(Usd),
    /// A limit on the running time.
    Time(Duration),
}

impl Limit {
    /// Returns whether `spent` has reached this limit. No usage reaches a limit on time.
    pub fn is_reached_by(self, spent: Usage) -> bool {
        match self {
            Self::Tokens(tokens) => spent.tokens() >= tokens,
            Self::Cost(cost) => spent.cost_usd.unwrap_or_default() >= cost,
            Self::Time(_) => false,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tokens(tokens) => write!(f, "{tokens} tokens"),
            Self::Cost(cost) => cost.fmt(f),
            Self::Time(time) => write!(f, "{time:?}"),
        }
    }
}
