//! The limits and features of a model and its provider.

use serde::{Deserialize, Serialize};

use crate::{Attachment, Price, Usage};

/// The limits and features of a model and its provider. Start from the default, and set the fields
/// that differ.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Capabilities {
    /// The maximum number of tokens in one request and its reply together.
    pub context_window: usize,
    /// Whether the context window is a default or a guess from the model's name, because neither
    /// the user nor the server has stated it.
    ///
    /// Some servers silently truncate a prompt that is too long. When the window is assumed, an
    /// agent loop therefore checks the server's count of the prompt's tokens.
    #[serde(default)]
    pub window_is_assumed: bool,
    /// The maximum number of tokens in one request, if that is less than the context window.
    #[serde(default)]
    pub max_input_tokens: Option<usize>,
    /// The maximum number of tokens in one reply.
    pub max_output_tokens: usize,
    /// The size of the history, in tokens, at which it is compacted. If this is `None`, the history
    /// is compacted shortly before the [price](Self::price) rises. In either case it is compacted
    /// no later than at 90 % of the [input limit](Self::input_limit).
    #[serde(default)]
    pub auto_compact_token_limit: Option<usize>,
    /// The most tokens of one tool result that the model is shown. It can read the rest of a longer
    /// result with `read_result`. See [`max_result_bytes`](Self::max_result_bytes).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_output_token_limit: Option<usize>,
    /// The maximum number of tools in one request, if there is a limit.
    pub max_tools: Option<usize>,
    /// Whether the model can see images.
    pub images: bool,
    /// Whether the model can read a PDF.
    #[serde(default)]
    pub pdfs: bool,
    /// Whether one reply may contain several calls, which may then run concurrently.
    pub parallel_calls: bool,
    /// Whether the model edits files better with patches than by replacing text.
    pub prefers_patches: bool,
    /// Whether the model is good at writing scripts that call tools.
    #[serde(default)]
    pub writes_scripts: bool,
    /// Whether the provider may search the web during a reply. The results are billed as input, so
    /// the cost of a request cannot be told from its size.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub searches_the_web: bool,
    /// Whether the provider signs reasoning together with everything that precedes it. Such a
    /// provider rejects earlier reasoning once the system prompt or the tool list has changed.
    pub binds_reasoning: bool,
    /// Whether an empty reply directly after a tool result means that the model has finished.
    #[serde(default)]
    pub may_end_silently: bool,
    /// The price of the model's tokens, if it is known.
    #[serde(default)]
    pub price: Option<Price>,
}

impl Capabilities {
    /// The approximate size of a token, for estimates that are made before the provider has counted
    /// the tokens.
    pub const BYTES_PER_TOKEN: usize = 4;

    /// Returns the maximum number of tokens in one request.
    pub fn input_limit(&self) -> usize {
        self.context_window.min(self.max_input_tokens.unwrap_or(usize::MAX))
    }

    /// Returns `usage` with its cost at this model's price, unless it has a cost already or no tokens.
    pub fn priced(&self, usage: Usage) -> Usage {
        let price = self.price.as_ref().filter(|_| usage.tokens() > 0);
        Usage { cost_usd: usage.cost_usd.or(price.map(|price| price.of(&usage))), ..usage }
    }

    /// Returns whether the model can be shown `attachment`.
    pub fn accepts(&self, attachment: &Attachment) -> bool {
        if attachment.is_pdf() { self.pdfs } else { self.images }
    }

    /// Returns how much of one tool result's text the model is shown.
    ///
    /// That is the [`tool_output_token_limit`](Self::tool_output_token_limit), which is 40 KiB by
    /// default and at least 1 KiB. It is never more than a quarter of the context window.
    pub fn max_result_bytes(&self) -> usize {
        const DEFAULT_TOKENS: usize = 10 * 1024;
        const MIN_TOKENS: usize = 256;
        let tokens = self.tool_output_token_limit.unwrap_or(DEFAULT_TOKENS).max(MIN_TOKENS);
        tokens.min(self.context_window / 4).saturating_mul(Self::BYTES_PER_TOKEN)
    }
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            context_window: 128_000,
            window_is_assumed: false,
            max_input_tokens: None,
            max_output_tokens: 32_000,
            auto_compact_token_limit: None,
            tool_output_token_limit: None,
            max_tools: None,
            images: true,
            pdfs: true,
            parallel_calls: true,
            prefers_patches: false,
            writes_scripts: false,
            searches_the_web: false,
            binds_reasoning: false,
            may_end_silently: false,
            price: None,
        }
    }
}
