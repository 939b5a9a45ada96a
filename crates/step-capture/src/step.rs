//! The immutable snapshot that one model request is made from.

use std::{fmt, sync::Arc, time::SystemTime};

use mcp_runtime::{Server, ServerState};
use serde::{Serialize, Serializer, ser::SerializeStruct};
use tool_router::Contracts;
use turn_core::{Extensions, Secrets, ToolSpec, Turn};

use crate::{
    EnvironmentSnapshot, Instructions, Memory, RequestEncoder, StepRequest, World, WorldDiff,
    tools::Toolset, world::WorldInputs,
};

/// Everything that one model request sees, together with the handlers that run its calls.
///
/// A Step never changes, and clones share its data. It keeps its MCP connections open until the
/// last clone is dropped.
#[derive(Clone)]
#[doc(alias = "StepContext")]
pub struct Step(Arc<StepInner>);

/// The data that the clones of a [`Step`] share.
pub(crate) struct StepInner {
    /// Everything that was captured, except for the tools.
    pub(crate) inputs: WorldInputs,
    /// The offered and deferred tools, and their router.
    pub(crate) toolset: Arc<Toolset>,
    /// The values that the Step's calls can look up by type.
    pub(crate) extensions: Extensions,
    /// The description of the Step for the model.
    pub(crate) world: World,
    /// The warnings for the user.
    pub(crate) warnings: Arc<[String]>,
    /// When the capture finished.
    pub(crate) captured_at: SystemTime,
}

impl Step {
    pub(crate) fn new(inner: StepInner) -> Self {
        Self(Arc::new(inner))
    }

    pub(crate) fn inner(&self) -> &StepInner {
        &self.0
    }

    /// Returns the request that sends this Step's tools and the history in `encoder` to the model.
    /// The tools can be run only through a reply to that request.
    pub fn request(&self, encoder: &mut RequestEncoder) -> StepRequest {
        encoder.request(self)
    }

    /// Returns the Turn that the Step was captured in.
    pub fn turn(&self) -> &Turn {
        &self.0.inputs.turn
    }

    /// Returns the Turn's environments, each with its readiness, instructions, skills and plugins.
    pub fn environments(&self) -> &[EnvironmentSnapshot] {
        &self.0.inputs.environments
    }

    /// Returns the instructions that apply in every project.
    pub fn global_instructions(&self) -> &[Instructions] {
        self.0.inputs.global_scan.as_ref().map_or(&[], |scan| &scan.instructions.files)
    }

    /// Returns all MCP servers, whether or not they are ready.
    pub fn servers(&self) -> &[Arc<Server>] {
        self.0.inputs.binding.servers()
    }

    /// Returns the tools that are offered to the model, sorted by name. A Step that reuses the
    /// previous Step's tools returns the same `Arc`.
    pub fn tools(&self) -> &Arc<[ToolSpec]> {
        self.0.toolset.router.specs()
    }

    /// Returns the contracts of the offered tools. Another process needs them to
    /// [resume the Step](crate::Steps::resume).
    pub fn contracts(&self) -> &Arc<Contracts> {
        self.0.toolset.contracts()
    }

    /// Returns the names of the tools that are not offered until `tool_search` loads them.
    pub fn deferred_tools(&self) -> impl Iterator<Item = &str> {
        self.0.toolset.deferred.iter().map(|tool| tool.name())
    }

    /// Returns the names of the tools that were loaded because they match the input.
    pub fn recommendations(&self) -> &[String] {
        &self.0.toolset.recommended
    }

    /// Returns the extensions that this Step's calls receive.
    pub fn extensions(&self) -> &Extensions {
        &self.0.extensions
    }

    /// Returns the secrets that are masked in the Step's world, its warnings and the results of its
    /// calls.
    pub fn secrets(&self) -> &Secrets {
        &self.0.toolset.secrets
    }

    /// Returns the description of this Step for the model.
    pub fn world(&self) -> &World {
        &self.0.world
    }

    /// Returns the update for a model that last saw the world `known`, including the files that
    /// changed since the previous Step. If `known` is `None`, the update describes the whole world.
    pub fn news(&self, known: Option<&World>) -> WorldDiff {
        self.world().since(known).with_file_changes(self.environments()).masked(self.secrets())
    }

    /// Returns the warnings for the user, such as a broken skill or a tool that was omitted. A
    /// warning appears in every Step for as long as its cause lasts.
    pub fn warnings(&self) -> &Arc<[String]> {
        &self.0.warnings
    }

    /// Returns lines that explain why the model may be missing a tool, an instruction or a skill.
    ///
    /// The lines are the [warnings](Self::warnings), followed by notes on hidden tools, servers
    /// that are still starting, and deferred tools.
    pub fn not_on_offer(&self) -> Vec<String> {
        let mut lines = self.warnings().to_vec();
        for server in self.servers() {
            let name = server.name();
            let hidden: Vec<_> = server.hidden_tool_names().collect();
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
        if !deferred.is_empty() && self.0.toolset.router.runs_scripts() {
            lines.push(format!("only for scripts, until tool_search loads them: {deferred}"));
        } else if !deferred.is_empty() {
            lines.push(format!(
                "deferred until tool_search loads them, unless that is turned off: {deferred}"
            ));
        }
        lines
    }

    /// Returns what the session has loaded up to this Step. Pass it to
    /// [`Capturer::resume`](crate::Capturer::resume) to continue the session.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.0.inputs.memory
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
