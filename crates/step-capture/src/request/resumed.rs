//! Finishes a Step that another process sent, using only the tools that have not changed since.

use std::{fmt, sync::Arc, time::SystemTime};

use tool_router::{Contracts, Router};
use turn_core::{Model, Request};

use super::StepRequest;
use crate::Step;

/// A Step that an earlier process sent, as its journal describes it. Pass it to
/// [`Steps::resume`](crate::Steps::resume).
#[must_use]
pub struct SentStep {
    /// The contracts of the tools that the model saw.
    contracts: Arc<Contracts>,
    /// When the earlier process captured the Step.
    captured_at: SystemTime,
    /// The MCP servers that the new capture must wait for.
    required_servers: Vec<String>,
}

impl SentStep {
    /// Creates a description of a Step from its [contracts](Step::contracts) and the time of its
    /// capture. The model is not considered to know a file that changed after that time.
    pub fn new(contracts: Arc<Contracts>, captured_at: SystemTime) -> Self {
        Self { contracts, captured_at, required_servers: Vec::new() }
    }

    /// Makes the new capture wait for the MCP server that provides the tool `name`, and fail if
    /// that server is unavailable. This does nothing for a tool that does not come from a server.
    pub fn require_tool(mut self, name: &str) -> Self {
        // The contract of an MCP tool has the form `mcp__<server>:<digest>`.
        if let Some(contract) = self.contracts.get(name)
            && let Some(server_and_digest) = contract.strip_prefix("mcp__")
            && let Some((server, _digest)) = server_and_digest.rsplit_once(':')
        {
            self.required_servers.push(server.to_owned());
        }
        self
    }

    pub(crate) fn required_servers(&self) -> &[String] {
        &self.required_servers
    }

    /// Returns a request whose calls run on the new `step`, but only under the recorded contracts.
    pub(crate) fn into_request(
        self,
        step: Step,
        model: Arc<dyn Model>,
        bytes: Request,
    ) -> StepRequest {
        let router = step.inner().toolset.router.restricted_to(&self.contracts);
        let resumed = Some(Arc::new(ResumeOverrides { router, captured_at: self.captured_at }));
        StepRequest { step, resumed, model, bytes }
    }
}

impl fmt::Debug for SentStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SentStep").field("captured_at", &self.captured_at).finish_non_exhaustive()
    }
}

/// The values that replace a new Step's own when it is used to finish a [`SentStep`].
#[derive(Debug)]
pub(super) struct ResumeOverrides {
    /// The new Step's router, restricted to the tools whose contracts are unchanged.
    pub(super) router: Router,
    /// When the earlier process captured its Step.
    pub(super) captured_at: SystemTime,
}
