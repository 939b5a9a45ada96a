//! The ways in which a capture can fail.

use std::error::Error;

use mcp_runtime::Unavailable;
use turn_core::{Cancelled, Secrets};

/// An error from a [`ToolSource`](crate::ToolSource) or a [`WorldSource`](crate::WorldSource).
pub type SourceError = Box<dyn Error + Send + Sync>;

/// The reason that a Step could not be captured. Nothing that a failed capture has read is kept, so
/// the next capture starts afresh.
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
        /// The environment's name.
        name: String,
        /// What went wrong.
        reason: String,
    },
    /// A [`ToolSource`](crate::ToolSource) or a [`WorldSource`](crate::WorldSource) failed.
    #[error("a source of tools or of the world failed")]
    Source(#[source] SourceError),
}

impl CaptureError {
    /// Masks `secrets` in the reason that a server or an environment is unavailable.
    pub(crate) fn masked(mut self, secrets: &Secrets) -> Self {
        if let Self::Server(Unavailable { reason, .. }) | Self::Environment { reason, .. } =
            &mut self
        {
            secrets.redact(reason);
        }
        self
    }
}
