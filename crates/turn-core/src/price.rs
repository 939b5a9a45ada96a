//! Token prices, and exact amounts of money.

use std::{fmt, ops::Add};

use serde::{Deserialize, Serialize};

use crate::Usage;

/// The number of tokens that a rate is quoted for.
const TOKENS_PER_RATE: u128 = 1_000_000;
const BILLIONTHS_PER_DOLLAR: f64 = 1e9;
/// What both OpenAI and Anthropic charge for one web search, in US dollars.
const USUAL_WEB_SEARCH_FEE: f64 = 0.01;

/// The prices of a model's tokens, in US dollars per million tokens.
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
    /// The price of input that is neither read from nor written to the cache.
    input: Usd,
    /// The price of input that is read from the cache.
    cached_input: Usd,
    /// The price of input that is written to the cache.
    cache_write: Usd,
    /// The price of output.
    output: Usd,
    /// The fee for one web search, if it is not the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    web_search: Option<Usd>,
    /// A number of input tokens, and the price that applies to requests with more than that.
    above: Option<(u64, Box<Price>)>,
}

impl Price {
    /// Creates a price from the rates for input and output. Cache reads and writes cost the same as
    /// other input.
    pub fn per_million(input: f64, output: f64) -> Self {
        let (input, output) = (input.into(), output.into());
        Self {
            input,
            cached_input: input,
            cache_write: input,
            output,
            web_search: None,
            above: None,
        }
    }

    /// Sets the price of input that is read from the cache.
    pub fn cached_input(self, per_million: f64) -> Self {
        Self { cached_input: per_million.into(), ..self }
    }

    /// Sets the price of input that is written to the cache.
    pub fn cache_write(self, per_million: f64) -> Self {
        Self { cache_write: per_million.into(), ..self }
    }

    /// Sets the fee for each web search that the provider runs. The default is $0.01, which is what
    /// OpenAI and Anthropic charge.
    pub fn web_search(self, per_search: f64) -> Self {
        Self { web_search: Some(per_search.into()), ..self }
    }

    /// Sets a different price for requests with more than `input_tokens` tokens of input. That
    /// price applies to the whole request, not only to the excess.
    pub fn above(self, input_tokens: u64, price: Self) -> Self {
        Self { above: Some((input_tokens, price.into())), ..self }
    }

    /// Returns the number of input tokens past which the price first changes, if it ever does.
    pub fn first_step(&self) -> Option<u64> {
        self.above.as_ref().map(|(input_tokens, _)| *input_tokens)
    }

    /// Returns the cost of one request and its reply.
    pub fn of(&self, usage: &Usage) -> Usd {
        let Usd(fee) = self.web_search.unwrap_or(USUAL_WEB_SEARCH_FEE.into());
        self.of_tokens(usage) + Usd(fee.saturating_mul(usage.web_searches))
    }

    fn of_tokens(&self, usage: &Usage) -> Usd {
        if let Some((threshold, price)) = &self.above
            && usage.input_tokens > *threshold
        {
            return price.of_tokens(usage);
        }
        let cache_tokens = usage.cached_tokens.saturating_add(usage.cache_write_tokens);
        let rates_and_tokens = [
            (self.input, usage.input_tokens.saturating_sub(cache_tokens)),
            (self.cached_input, usage.cached_tokens),
            (self.cache_write, usage.cache_write_tokens),
            (self.output, usage.output_tokens),
        ];
        // The rates are per million tokens. Dividing last means that the cost is rounded only once.
        let products =
            rates_and_tokens.map(|(rate, tokens)| u128::from(rate.0) * u128::from(tokens));
        let billionths =
            products.into_iter().fold(0, u128::saturating_add).div_ceil(TOKENS_PER_RATE);
        Usd(billionths.try_into().unwrap_or(u64::MAX))
    }
}

/// An amount of US dollars, stored as a whole number of billionths so that sums are exact.
///
/// An amount converts to and from `f64`, and is serialized as a JSON number. A negative amount
/// becomes zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Usd(u64);

impl From<f64> for Usd {
    fn from(dollars: f64) -> Self {
        Self((dollars * BILLIONTHS_PER_DOLLAR).round() as u64)
    }
}

impl From<Usd> for f64 {
    fn from(amount: Usd) -> Self {
        amount.0 as Self / BILLIONTHS_PER_DOLLAR
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Formats the amount in dollars and cents. An amount below one dollar has up to three significant
/// digits, so that only zero is shown as zero.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MIN_DECIMALS: usize = 2;
        const MAX_DECIMALS: usize = 9;
        const SIGNIFICANT_DIGITS: usize = 3;

        let digits = self.0.max(1).ilog10() as usize + 1;
        let insignificant_digits = digits.saturating_sub(SIGNIFICANT_DIGITS);
        let decimals = MAX_DECIMALS.saturating_sub(insignificant_digits).max(MIN_DECIMALS);
        let text = format!("{:.decimals$}", f64::from(*self));
        let (cents, fraction_of_cent) = text.split_at(text.len() - (decimals - MIN_DECIMALS));
        write!(f, "${cents}{}", fraction_of_cent.trim_end_matches('0'))
    }
}
