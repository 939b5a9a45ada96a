//! The part of a capturer's state that is stored, so that a session can be resumed.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
    sync::Arc,
};

use mcp_runtime::TurnRules;
use serde::{Deserialize, Serialize};
use tool_router::{Contracts, Tool};
use turn_core::Secrets;

use crate::{EnvironmentSnapshot, scan::mentioned_skills};

/// The tools, skills and instructions that a session has loaded so far, and that later Steps keep.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The deferred tools that are loaded, least recently used first.
    pub(crate) tools: Vec<String>,
    /// The contract under which the model last saw each tool that can be deferred. This is kept only
    /// in code mode, where a script can call a tool that the request does not show.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) tools_seen: Contracts,
    /// In code mode, the names of the embedder's own tools that the last Step offered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) own_tools: Vec<String>,
    /// The skills whose bodies are loaded.
    pub(crate) skills: BTreeSet<String>,
    /// The subfolders whose instructions are loaded, keyed by the environment's name.
    pub(crate) folders: BTreeMap<String, BTreeSet<PathBuf>>,
    /// Whether `tool_search` has been offered. The tool then stays, because removing it would
    /// invalidate the provider's prompt cache.
    pub(crate) offers_search: bool,
    /// Whether `wait_for` has been needed. That tool stays too, for the same reason.
    pub(crate) offers_waiting: bool,
    /// The required servers and the approval modes of the last Step's turn. They apply if that turn
    /// is continued, but not to later turns.
    pub(crate) servers: TurnRules,
}

impl Memory {
    /// Records the skills that `input` mentions, and the subfolders whose instructions were read in
    /// `environment`. The memory is cloned only if there is something new to record.
    pub(crate) fn record(
        self: &mut Arc<Self>,
        environment: &EnvironmentSnapshot,
        input: &[String],
        secrets: &Secrets,
    ) {
        for skill in input.iter().flat_map(|input| mentioned_skills(input, environment.skills())) {
            if !self.skills.contains(&skill.name) {
                Arc::make_mut(self).skills.insert(skill.name.clone());
            }
        }
        let name = environment.name();
        let folders = environment.scan().into_iter().flat_map(|scan| &scan.instructions.subfolders);
        // Skip any path that contains a secret. The memory is stored, so the path would have to be
        // masked, and would then name no folder.
        for folder in folders.filter(|folder| !secrets.appear_in(&folder.to_string_lossy())) {
            if !self.folders.get(name).is_some_and(|known| known.contains(folder)) {
                Arc::make_mut(self)
                    .folders
                    .entry(name.to_owned())
                    .or_default()
                    .insert(folder.clone());
            }
        }
    }

    /// Returns whether the model last saw `tool` under another contract than its present one.
    pub(crate) fn saw_another_version(&self, tool: &Tool) -> bool {
        self.tools_seen.get(tool.name()).is_some_and(|contract| *contract != tool.contract_id())
    }

    /// Marks these tools as loaded and as the most recently used, in the given order.
    pub(crate) fn load_tools(&mut self, names: impl Iterator<Item = String>) {
        self.tools.extend(names);
        // Keep only the last occurrence of each name.
        let mut seen = HashSet::new();
        self.tools.reverse();
        self.tools.retain(|name| seen.insert(name.clone()));
        self.tools.reverse();
    }
}
