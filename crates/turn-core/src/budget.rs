use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::Usd;

/// How much one Turn may spend. The default has no limit.
///
/// Tokens and cost are checked before each request, so the last may pass them. Time ends every
/// wait, as a cancellation does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Budget {
    /// Tokens of input, cached or not, and of output, over all of its requests.
    pub tokens: Option<u64>,
    /// What those cost. The model must have a [`Price`](crate::Price).
    pub cost: Option<Usd>,
    /// The time that it runs. A wait for an approver counts, and the time that it is paused does not.
    pub time: Option<Duration>,
}

impl Budget {
    /// Limits the tokens.
    pub fn tokens(self, tokens: u64) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    /// Limits the cost, in US dollars.
    pub fn cost(self, dollars: impl Into<Usd>) -> Self {
        Self { cost: Some(dollars.into()), ..self }
    }

    /// Limits the time.
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }
}

/// One limit of a [`Budget`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// So many tokens.
    Tokens(u64),
    /// So much money.
    Cost(Usd),
    /// So much time.
    Time(Duration),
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
