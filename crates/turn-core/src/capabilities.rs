use serde::{Deserialize, Serialize};

use crate::{Attachment, Price};

/// What a model and its provider accept. Start from the default and set what differs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Capabilities {
    /// Tokens that one request and its reply may hold.
    pub context_window: usize,
    /// Whether neither the user nor the server has stated the window, so that it is a default or
    /// goes by the model's name. Some servers cut a longer prompt in silence, so a loop then checks
    /// their count of its tokens.
    #[serde(default)]
    pub window_is_assumed: bool,
    /// Tokens that one reply may hold. It is sent only where the wire needs it.
    pub max_output_tokens: usize,
    /// How many tools one request may offer, where there is a limit.
    pub max_tools: Option<usize>,
    /// Whether the model can see images.
    pub images: bool,
    /// Whether the model can read a PDF.
    #[serde(default)]
    pub pdfs: bool,
    /// Whether one reply may hold several calls, which may then run side by side.
    pub parallel_calls: bool,
    /// Whether the model edits files better with patches than by replacing text.
    pub prefers_patches: bool,
    /// Whether the provider signs reasoning together with all that came before it, and so rejects
    /// it once the system prompt or the tool list has changed.
    pub binds_reasoning: bool,
    /// Whether a reply with nothing in it, right after a tool's result, means that the model is done.
    #[serde(default)]
    pub may_end_silently: bool,
    /// What its tokens cost, if that is known.
    #[serde(default)]
    pub price: Option<Price>,
}

impl Capabilities {
    /// A rough size of a token, for budgets that are set before the provider has counted.
    pub const BYTES_PER_TOKEN: usize = 4;

    /// Whether the model can be shown `attachment`.
    pub fn takes(&self, attachment: &Attachment) -> bool {
        if attachment.is_pdf() { self.pdfs } else { self.images }
    }

    /// The most text that one tool result may hold: 40 KiB, or a quarter of the window if less.
    pub fn max_result_bytes(&self) -> usize {
        (self.context_window / 4).saturating_mul(Self::BYTES_PER_TOKEN).min(40 * 1024)
    }
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            context_window: 128_000,
            window_is_assumed: false,
            max_output_tokens: 32_000,
            max_tools: None,
            images: true,
            pdfs: true,
            parallel_calls: true,
            prefers_patches: false,
            binds_reasoning: false,
            may_end_silently: false,
            price: None,
        }
    }
}
