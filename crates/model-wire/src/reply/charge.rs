//! Reads what a reply costs from the `usage` that a provider reports.

use serde::Deserialize;
use serde_json::Value;
use turn_core::Usd;

/// xAI states costs in ten-billionths of a dollar.
const TICKS_PER_DOLLAR: f64 = 1e10;

/// The input tokens that were read from the cache or written to it, on Chat and Responses.
#[derive(Default, Deserialize)]
pub(crate) struct CacheCounts {
    pub(crate) cached_tokens: Option<u64>,
    pub(crate) cache_write_tokens: Option<u64>,
}

/// The fields of `usage` in which a provider or a gateway states its own charge. They are read as
/// any JSON, so that an unexpected form never fails a reply.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Charge {
    /// A number at OpenRouter and LiteLLM, and a table at Perplexity.
    cost: Value,
    cost_in_usd_ticks: Value,
    /// Whether OpenRouter used the user's own key for the provider. `cost` is then only its fee.
    is_byok: Value,
    cost_details: Value,
}

impl Charge {
    /// Returns the whole cost of the request, if the provider has stated it.
    pub(crate) fn total(&self) -> Option<Usd> {
        let in_ticks = || Some(self.cost_in_usd_ticks.as_f64()? / TICKS_PER_DOLLAR);
        let mut dollars =
            self.cost.as_f64().or(self.cost["total_cost"].as_f64()).or_else(in_ticks)?;
        if self.is_byok == true {
            dollars += self.cost_details["upstream_inference_cost"].as_f64()?;
        }
        // A gateway may state zero for a model whose price it does not know.
        (dollars > 0.0).then(|| dollars.into())
    }
}

/// Returns the number of output tokens that are billed. Gemini and xAI leave thinking out of the
/// `output` that they report, and count it only in the `total`.
pub(crate) fn output_tokens(input: Option<u64>, output: Option<u64>, total: Option<u64>) -> u64 {
    let beyond_input = total.zip(input).map(|(total, input)| total.saturating_sub(input));
    output.max(beyond_input).unwrap_or(0)
}
