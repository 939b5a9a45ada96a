use std::error::Error;

use mcp_runtime::Unavailable;
use turn_core::{Cancelled, Secrets};

/// The error of an embedder's own source.
pub type SourceError = Box<dyn Error + Send + Sync>;

/// Why there is no Step. A capture that fails leaves no trace, so the next one starts afresh.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CaptureError {
    /// The Turn was cancelled.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    /// A required MCP server is not available.
    #[error(transparent)]
    Server(#[from] Unavailable),
    /// A required environment is not available.
    #[error("the required environment `{name}` is not available: {reason}")]
    Environment {
        /// Its name.
        name: String,
        /// What went wrong.
        reason: String,
    },
    /// A [`ToolSource`](crate::ToolSource) or a [`WorldSource`](crate::WorldSource) failed.
    #[error("a source of tools or of the world failed")]
    Source(#[source] SourceError),
}

impl CaptureError {
    pub(crate) fn masked(mut self, secrets: &Secrets) -> Self {
        if let Self::Server(Unavailable { reason, .. }) | Self::Environment { reason, .. } =
            &mut self
        {
            secrets.redact(reason);
        }
        self
    }
}
