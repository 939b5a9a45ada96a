//! Counts of the tokens that requests have used.

use std::{iter::Sum, ops::AddAssign};

use serde::{Deserialize, Serialize};

use crate::Usd;

/// Tokens spent, as the provider counts them, and what they cost.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct Usage {
    /// All tokens of the request, cached or not.
    pub input_tokens: u64,
    /// The input tokens that the provider read from its cache.
    pub cached_tokens: u64,
    /// The input tokens that the provider wrote to its cache.
    #[serde(default)]
    pub cache_write_tokens: u64,
    /// All tokens of the reply, reasoning included.
    pub output_tokens: u64,
    /// The web searches that the provider ran and charges for.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub web_searches: u64,
    /// The cost in US dollars. It is absent if any of these tokens has no known price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<f64>")]
    pub cost_usd: Option<Usd>,
    /// Whether some of this is estimated, because a reply stopped before the provider had counted it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_estimate: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Usage {
    /// Returns the sum of the input and output tokens.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Returns the fraction of the input that was read from the cache, from 0 to 1.
    pub fn cached_share(&self) -> f64 {
        self.cached_tokens as f64 / self.input_tokens.max(self.cached_tokens).max(1) as f64
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        let is_unpriced = |usage: &Self| usage.cost_usd.is_none() && usage.tokens() > 0;
        self.cost_usd = if is_unpriced(self) || is_unpriced(&other) {
            None
        } else {
            match (self.cost_usd, other.cost_usd) {
                (Some(cost), Some(other_cost)) => Some(cost + other_cost),
                (cost, None) | (None, cost) => cost,
            }
        };
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.web_searches = self.web_searches.saturating_add(other.web_searches);
        self.is_estimate |= other.is_estimate;
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        let mut sum = Self::default();
        for usage in usages {
            sum += usage;
        }
        sum
    }
}
