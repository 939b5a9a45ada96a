use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use turn_core::{FilesSeen, Secrets};

use crate::{Sources, Steps, places::Visit, tool_search::Found, toolset::LastShelf};

/// Captures the Steps of one session, and remembers what lasts from turn to turn.
#[derive(Debug)]
pub struct Capturer {
    pub(crate) sources: Sources,
    pub(crate) memory: Arc<Memory>,
    /// What the last capture found in each environment, by name. There is none before the first.
    pub(crate) visits: Option<BTreeMap<String, Visit>>,
    pub(crate) files_seen: FilesSeen,
    /// Those of the sources. Every turn adds its own, and they all note here that they have masked.
    pub(crate) secrets: Secrets,
    pub(crate) found: Found,
    pub(crate) last_shelf: LastShelf,
    /// When the Step that a resumed session goes on from was captured.
    pub(crate) resumed_after: Option<SystemTime>,
}

impl Capturer {
    /// A capturer for a new session.
    pub fn new(sources: Sources) -> Self {
        Self {
            secrets: Secrets::default().and(&sources.secrets),
            sources,
            memory: Arc::default(),
            visits: None,
            files_seen: FilesSeen::default(),
            found: Found::default(),
            last_shelf: LastShelf::default(),
            resumed_after: None,
        }
    }

    /// A capturer that goes on from the Step that had this [`memory`](crate::Step::memory), and was
    /// captured at this time.
    pub fn resume(sources: Sources, memory: Arc<Memory>, captured_at: SystemTime) -> Self {
        Self { memory, resumed_after: Some(captured_at), ..Self::new(sources) }
    }

    /// What the model knows of files. A loop keeps this in step with its history.
    pub fn files_seen(&self) -> &FilesSeen {
        &self.files_seen
    }

    /// What is masked in every turn, which also knows whether the session has shown a mask.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Begins the captures of one turn, in which `secrets` are masked too.
    pub fn steps(&mut self, secrets: &Secrets) -> Steps<'_> {
        Steps::new(self, secrets)
    }

    /// A copy to capture with just for a look, which leaves this one as it is.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self {
            sources: self.sources.clone(),
            secrets: Secrets::default().and(&self.secrets),
            memory: self.memory.clone(),
            visits: self.visits.clone(),
            files_seen: self.files_seen.clone(),
            found: self.found.copy(),
            last_shelf: self.last_shelf.clone(),
            resumed_after: self.resumed_after,
        }
    }
}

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
}
