//! Finishes a Step that another process sent, using only the tools that have not changed since.

use std::{collections::HashSet, fmt, sync::Arc, time::SystemTime};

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
        self.required_servers.extend(self.contracts.get(name).and_then(|id| server_of(id)));
        self
    }

    /// Does the same for every tool, offered or deferred, whose name is in the `code` of a script.
    pub fn require_tools_of_script(mut self, code: &str) -> Self {
        // A script may write `_` for the `-` in a name.
        let code = code.replace('-', "_");
        let words: HashSet<_> =
            code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
        for (key, id) in self.contracts.iter() {
            let name = key.rsplit('.').next().unwrap_or(key);
            if words.contains(name.replace('-', "_").as_str()) {
                self.required_servers.extend(server_of(id));
            }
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

/// Returns the server of an MCP tool, whose contract has the form `mcp__<server>:<digest>`.
fn server_of(contract: &str) -> Option<String> {
    let (server, _digest) = contract.strip_prefix("mcp__")?.rsplit_once(':')?;
    Some(server.to_owned())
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
