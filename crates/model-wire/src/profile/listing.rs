//! Looks up a model's price and context window in the generated part of `profiles.toml`.

use memchr::memmem;
use serde::Deserialize;
use turn_core::Price;

use super::name::ModelName;

pub(crate) const ANY_SELLER: &str = "*";

/// What one seller lists for one model.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listing {
    pub(crate) context_window: Option<usize>,
    /// The rates for each size of request, from the smallest. This is empty if they are unknown.
    #[serde(default)]
    prices: Vec<Rates>,
}

/// US dollars per million tokens.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rates {
    /// These rates apply to a request with more input tokens than this.
    #[serde(default)]
    above: u64,
    input: f64,
    output: f64,
    cached_input: Option<f64>,
    cache_write: Option<f64>,
}

impl Listing {
    /// Finds the listing of the first of `sellers` that has the model. [`ANY_SELLER`] matches the
    /// first listing with the model's name, and the models' makers come first in the file.
    ///
    /// Parsing thousands of listings would take longer than the rest of a program's start. So this
    /// searches the text for lines of the form `seller."name" = { … }`, and parses only one.
    pub(super) fn find(listings: &str, name: &ModelName, sellers: &[&str]) -> Option<Self> {
        let spellings = name.spellings();
        let line_starts = sellers.iter().map(|&seller| match seller {
            ANY_SELLER => String::new(),
            seller => format!("\n{seller}"),
        });
        let mut keys = line_starts
            .flat_map(|start| spellings.iter().map(move |name| format!("{start}.\"{name}\" = ")));
        let value = keys.find_map(|key| {
            let index = memmem::find(listings.as_bytes(), key.as_bytes())?;
            listings[index + key.len()..].lines().next()
        })?;
        Self::deserialize(toml::de::ValueDeserializer::parse(value).ok()?).ok()
    }

    /// Returns the price with all of its steps.
    pub(crate) fn price(&self, caches_for_an_hour: bool) -> Option<Price> {
        let mut next_step: Option<(u64, Price)> = None;
        for rates in self.prices.iter().rev() {
            let mut price = rates.to_price(caches_for_an_hour);
            if let Some((above, next_price)) = next_step {
                price = price.above(above, next_price);
            }
            next_step = Some((rates.above, price));
        }
        next_step.map(|(_, price)| price)
    }
}

impl Rates {
    fn to_price(&self, caches_for_an_hour: bool) -> Price {
        let cache_write = match self.cache_write {
            // Only Anthropic caches for an hour, and it charges twice the input rate for that.
            Some(_) if caches_for_an_hour => 2.0 * self.input,
            rate => rate.unwrap_or(self.input),
        };
        Price::per_million(self.input, self.output)
            .cached_input(self.cached_input.unwrap_or(self.input))
            .cache_write(cache_write)
    }
}
