use std::{fmt, sync::Arc, time::SystemTime};

use mcp_runtime::{Server, ServerState};
use serde::{Serialize, Serializer, ser::SerializeStruct};
use tool_router::Contracts;
use turn_core::{Extensions, Secrets, ToolSpec, Turn};

use crate::{
    EnvironmentSnapshot, Instructions, Memory, RequestEncoder, StepRequest, World, WorldDiff,
    tools::Toolset, world::Parts,
};

/// All that one model request sees, frozen with the handlers that run its calls.
///
/// It never changes, and clones share it. It keeps its MCP connections open while it lives.
#[derive(Clone)]
#[doc(alias = "StepContext")]
pub struct Step(Arc<Frozen>);

pub(crate) struct Frozen {
    pub(crate) parts: Parts,
    pub(crate) toolset: Arc<Toolset>,
    pub(crate) extensions: Extensions,
    pub(crate) world: World,
    pub(crate) warnings: Arc<[String]>,
    pub(crate) time: SystemTime,
}

impl Step {
    pub(crate) fn new(frozen: Frozen) -> Self {
        Self(Arc::new(frozen))
    }

    pub(crate) fn frozen(&self) -> &Frozen {
        &self.0
    }

    /// The request that shows the model this Step's tools and the history in `encoder`. A reply to
    /// it is the only way to run those tools.
    pub fn request(&self, encoder: &mut RequestEncoder) -> StepRequest {
        encoder.request(self)
    }

    /// The Turn that it was captured in.
    pub fn turn(&self) -> &Turn {
        &self.0.parts.turn
    }

    /// The Turn's environments, each with its readiness, instructions, skills and plugins.
    pub fn environments(&self) -> &[EnvironmentSnapshot] {
        &self.0.parts.environments
    }

    /// The instructions that hold in every project.
    pub fn global_instructions(&self) -> &[Instructions] {
        self.0.parts.global.as_ref().map_or(&[], |scan| &scan.instructions.files)
    }

    /// The MCP servers, in any state.
    pub fn servers(&self) -> &[Arc<Server>] {
        self.0.parts.binding.servers()
    }

    /// The tools on offer, sorted by name. While they are unchanged, so is this `Arc`.
    pub fn tools(&self) -> &Arc<[ToolSpec]> {
        self.0.toolset.router.specs()
    }

    /// Their contracts, which another process needs to [take the Step up](crate::Steps::take_up).
    pub fn contracts(&self) -> &Arc<Contracts> {
        self.0.toolset.contracts()
    }

    /// The names of the tools that `tool_search` has yet to load.
    pub fn deferred_tools(&self) -> impl Iterator<Item = &str> {
        self.0.toolset.deferred.iter().map(|tool| tool.name())
    }

    /// The names of the tools that were loaded because they fit the input.
    pub fn recommendations(&self) -> &[String] {
        &self.0.toolset.recommended
    }

    /// The typed store that this Step's calls see.
    pub fn extensions(&self) -> &Extensions {
        &self.0.extensions
    }

    /// What is masked in its world, its warnings and its calls' results.
    pub fn secrets(&self) -> &Secrets {
        &self.0.toolset.secrets
    }

    /// What the model should know of all this.
    pub fn world(&self) -> &World {
        &self.0.world
    }

    /// What to tell a model that knows `known`, with the files that changed since the Step before.
    /// To one that knows nothing, this states the whole world.
    pub fn news(&self, known: Option<&World>) -> WorldDiff {
        self.world().since(known).with_files(self.environments()).masked(self.secrets())
    }

    /// What the user should know, such as a broken skill or a tool that was left out. A warning is
    /// in every Step for as long as its cause lasts.
    pub fn warnings(&self) -> &Arc<[String]> {
        &self.0.warnings
    }

    /// Why the model may not see a tool, a rule or a skill: the warnings, and a line for the tools
    /// that are hidden, deferred or still to come.
    pub fn not_on_offer(&self) -> Vec<String> {
        let mut lines = self.warnings().to_vec();
        for server in self.servers() {
            let (name, hidden) = (server.name(), server.hidden_tool_names().collect::<Vec<_>>());
            if !hidden.is_empty() {
                let hidden = hidden.join(", ");
                lines.push(format!(
                    "MCP server `{name}`: enabled_tools or disabled_tools hides {hidden}"
                ));
            }
            if server.state() == ServerState::Starting {
                lines.push(format!(
                    "MCP server `{name}`: still starting; `required = true` or @{name} waits for it"
                ));
            }
        }
        let deferred = self.deferred_tools().collect::<Vec<_>>().join(", ");
        if !deferred.is_empty() {
            lines.push(format!(
                "deferred until tool_search loads them, unless that is turned off: {deferred}"
            ));
        }
        lines
    }

    /// What the session has loaded up to this Step, for [`Capturer::resume`](crate::Capturer::resume).
    pub fn memory(&self) -> &Arc<Memory> {
        &self.0.parts.memory
    }
}

impl Serialize for Step {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut step = serializer.serialize_struct("Step", 6)?;
        step.serialize_field("model", self.turn().model())?;
        step.serialize_field("world", self.world().sections())?;
        step.serialize_field("tools", self.tools())?;
        step.serialize_field("recommended", self.recommendations())?;
        step.serialize_field("deferred", &self.deferred_tools().collect::<Vec<_>>())?;
        step.serialize_field("warnings", self.warnings())?;
        step.end()
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("turn", self.turn()).finish_non_exhaustive()
    }
}
