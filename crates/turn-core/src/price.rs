use std::{fmt, ops::Add};

use serde::{Deserialize, Serialize};

use crate::Usage;

/// What a model's tokens cost, in US dollars a million.
///
/// ```
/// use turn_core::{Price, Usage};
///
/// let price = Price::per_million(2.0, 10.0).cached_input(0.1).cache_write(2.5);
/// let usage = Usage { input_tokens: 50_000, cached_tokens: 40_000, output_tokens: 600, ..Usage::default() };
/// assert_eq!(price.of(&usage).to_string(), "$0.03");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Price {
    input: Usd,
    cached_input: Usd,
    cache_write: Usd,
    output: Usd,
    above: Option<(u64, Box<Price>)>,
}

impl Price {
    /// A price at which the cache makes no difference.
    pub fn per_million(input: f64, output: f64) -> Self {
        let (input, output) = (input.into(), output.into());
        Self { input, cached_input: input, cache_write: input, output, above: None }
    }

    /// Sets the price of input that is read from the cache.
    pub fn cached_input(self, per_million: f64) -> Self {
        Self { cached_input: per_million.into(), ..self }
    }

    /// Sets the price of input that is written to the cache.
    pub fn cache_write(self, per_million: f64) -> Self {
        Self { cache_write: per_million.into(), ..self }
    }

    /// Sets the price of the whole of a request that has more than `input_tokens`.
    pub fn above(self, input_tokens: u64, price: Self) -> Self {
        Self { above: Some((input_tokens, price.into())), ..self }
    }

    /// What one request and its reply cost.
    pub fn of(&self, usage: &Usage) -> Usd {
        if let Some((_, price)) = self.above.as_ref().filter(|it| usage.input_tokens > it.0) {
            return price.of(usage);
        }
        let through_the_cache = usage.cached_tokens.saturating_add(usage.cache_write_tokens);
        let parts = [
            (self.input, usage.input_tokens.saturating_sub(through_the_cache)),
            (self.cached_input, usage.cached_tokens),
            (self.cache_write, usage.cache_write_tokens),
            (self.output, usage.output_tokens),
        ];
        let millions = parts.map(|(rate, tokens)| u128::from(rate.0) * u128::from(tokens));
        let billionths = millions.into_iter().fold(0, u128::saturating_add).div_ceil(1_000_000);
        Usd(billionths.try_into().unwrap_or(u64::MAX))
    }
}

/// An amount of US dollars, to a billionth, so that sums are exact. It converts to and from `f64`,
/// and is a number in JSON. An amount below zero becomes zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Usd(u64);

impl From<f64> for Usd {
    fn from(dollars: f64) -> Self {
        Self((dollars * 1e9).round() as u64)
    }
}

impl From<Usd> for f64 {
    fn from(amount: Usd) -> Self {
        amount.0 as Self / 1e9
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Cents, or three digits that count if those are finer, so that nothing but zero shows as zero.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = 11_usize.saturating_sub(self.0.max(1).ilog10() as usize).clamp(2, 9);
        let text = format!("{:.decimals$}", f64::from(*self));
        let (cents, finer) = text.split_at(text.len() - (decimals - 2));
        write!(f, "${cents}{}", finer.trim_end_matches('0'))
    }
}
