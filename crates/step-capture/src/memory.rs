use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
    sync::Arc,
};

use mcp_runtime::TurnRules;
use serde::{Deserialize, Serialize};
use turn_core::Secrets;

use crate::{EnvironmentSnapshot, scan::mentioned_skills};

/// What a session has brought in so far, and every later Step keeps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// Deferred tools that are loaded, the longest unused first.
    pub(crate) tools: Vec<String>,
    /// Skills whose bodies are loaded.
    pub(crate) skills: BTreeSet<String>,
    /// The subfolders whose instructions are in, by environment.
    pub(crate) folders: BTreeMap<String, BTreeSet<PathBuf>>,
    /// Once on offer, these two stay, since their going would cost the prompt's cache.
    pub(crate) offers_search: bool,
    pub(crate) offers_waiting: bool,
    /// What had come to hold of the servers in the last Step's turn. No later turn keeps this.
    pub(crate) servers: TurnRules,
}

impl Memory {
    /// Keeps the skills that `input` names, and the subfolders whose instructions are in. The memory
    /// is copied only if there is something new to put in it.
    pub(crate) fn note(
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
        let folders = environment.scan().into_iter().flat_map(|it| &it.instructions.subfolders);
        // The memory is stored, and a masked path would lead nowhere.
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

    pub(crate) fn load_tools(&mut self, names: impl Iterator<Item = String>) {
        self.tools.extend(names);
        let mut seen = HashSet::new();
        self.tools.reverse();
        self.tools.retain(|name| seen.insert(name.clone()));
        self.tools.reverse();
    }
}
