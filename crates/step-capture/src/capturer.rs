//! The state that a session keeps from one capture to the next.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::SystemTime};

use tool_router::{Contracts, EffectLog, FilesSeen};
use turn_core::{Environment, Secrets};

use crate::{
    EnvironmentSnapshot, Memory, Sources, Steps,
    environment::ProjectFiles,
    scan::{CachedScan, Scope},
    tools::{CalledTools, LastSearchable},
};

/// Captures the Steps of one session, and keeps the state that lasts from turn to turn.
#[derive(Debug, Default)]
pub struct Capturer {
    /// The tools, servers and other sources that Steps are captured from.
    pub(crate) sources: Sources,
    /// The tools, skills and instructions that the session has loaded so far.
    pub(crate) memory: Arc<Memory>,
    /// The files that were last read in each environment, keyed by its name. This is `None` before
    /// the first capture.
    pub(crate) last_files: Option<BTreeMap<String, ProjectFiles>>,
    /// The last scan of the global instructions.
    pub(crate) global_scan: Option<Arc<CachedScan>>,
    /// The files that the model has read or written.
    pub(crate) files_seen: FilesSeen,
    /// The secrets of the sources. Each turn extends a copy of these, and all copies share the flag
    /// that records whether anything has been masked.
    pub(crate) secrets: Secrets,
    /// The effects of the calls that have finished since the last capture.
    pub(crate) effects: EffectLog,
    /// The deferred tools that the next Step must offer. The most important one is last.
    pub(crate) tools_to_load: Vec<String>,
    /// The deferred tools that scripts have looked up or called since the last capture.
    pub(crate) tools_seen: Contracts,
    /// The searchable tools that the model has called since tools were last selected.
    pub(crate) called_tools: CalledTools,
    /// The searchable tools at the time when tools were last selected.
    pub(crate) last_searchable: LastSearchable,
    /// If the session was resumed, the time at which its last Step was captured.
    pub(crate) resumed_after: Option<SystemTime>,
    /// The contracts of that Step, until a Step in code mode has taken note of them.
    pub(crate) resumed_contracts: Option<Arc<Contracts>>,
}

impl Capturer {
    /// Creates a capturer for a new session.
    pub fn new(sources: Sources) -> Self {
        Self { secrets: Secrets::default().and(&sources.secrets), sources, ..Self::default() }
    }

    /// Creates a capturer that continues an earlier session. Pass the
    /// [`memory`](crate::Step::memory) of that session's last Step, and the time at which the Step
    /// was captured.
    pub fn resume(sources: Sources, memory: Arc<Memory>, captured_at: SystemTime) -> Self {
        Self { memory, resumed_after: Some(captured_at), ..Self::new(sources) }
    }

    /// Passes the [contracts](crate::Step::contracts) of the resumed session's last Step. If that had no
    /// code mode and later ones do, these tell which tools have changed since the model saw them.
    #[must_use]
    pub fn with_last_contracts(self, contracts: Arc<Contracts>) -> Self {
        Self { resumed_contracts: Some(contracts), ..self }
    }

    /// Returns the sources that Steps are captured from.
    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// Returns the secrets that are masked in every turn. They also record whether the session
    /// [has masked](Secrets::has_masked) anything.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Starts capturing the Steps of one turn. During that turn, `secrets` are masked in addition
    /// to the session's secrets.
    pub fn steps(&mut self, secrets: &Secrets) -> Steps<'_> {
        Steps::new(self, secrets)
    }

    /// Returns an independent copy. Use the copy to preview a Step without affecting this
    /// capturer's later Steps.
    #[must_use]
    pub fn fork(&mut self) -> Self {
        self.apply_effects();
        Self {
            sources: self.sources.clone(),
            secrets: Secrets::default().and(&self.secrets),
            memory: self.memory.clone(),
            last_files: self.last_files.clone(),
            global_scan: self.global_scan.clone(),
            files_seen: self.files_seen.clone(),
            effects: EffectLog::default(),
            tools_to_load: self.tools_to_load.clone(),
            tools_seen: self.tools_seen.clone(),
            called_tools: self.called_tools.deep_clone(),
            last_searchable: self.last_searchable.clone(),
            resumed_after: self.resumed_after,
            resumed_contracts: self.resumed_contracts.clone(),
        }
    }

    /// Applies the effects of the calls that have finished since the last capture.
    pub(crate) fn apply_effects(&mut self) {
        for effects in self.effects.take() {
            self.files_seen.apply(&effects);
            self.tools_to_load.extend(effects.tools_loaded);
            self.tools_seen.extend(effects.tools_seen);
        }
    }

    /// Moves the tools that scripts have seen into the memory.
    pub(crate) fn remember_tools_seen(&mut self) {
        for (name, contract) in std::mem::take(&mut self.tools_seen) {
            if self.memory.tools_seen.get(&name) != Some(&contract) {
                Arc::make_mut(&mut self.memory).tools_seen.insert(name, contract);
            }
        }
    }

    /// Returns the scope to scan in `environment`, and the files that were last read there.
    ///
    /// The earlier files are omitted if they were read for another working directory, because a new
    /// Turn may have moved the environment.
    pub(crate) fn scope_and_last_files(
        &self,
        environment: &dyn Environment,
        cwd: &Path,
    ) -> (Scope, Option<&ProjectFiles>) {
        let touched_folders = self.files_seen.folders(environment.name());
        let last =
            self.last_files.as_ref().and_then(|last_files| last_files.get(environment.name()));
        let scope = Scope { cwd: cwd.to_owned(), home: environment.home(), touched_folders };
        (scope, last.filter(|last| last.cached.scope.cwd == cwd))
    }

    /// Stores what the next capture builds on. An environment that is currently unavailable keeps
    /// the files that were last read in it.
    pub(crate) fn remember(
        &mut self,
        environments: &[EnvironmentSnapshot],
        global_scan: Option<Arc<CachedScan>>,
        input: &[String],
        secrets: &Secrets,
    ) {
        let last_files = self.last_files.get_or_insert_default();
        last_files
            .retain(|name, _| environments.iter().any(|environment| environment.name() == name));
        for environment in environments {
            if let Some(files) = &environment.files {
                last_files.insert(environment.name().to_owned(), files.clone());
            }
            self.memory.record(environment, input, secrets);
        }
        self.global_scan = global_scan;
    }
}
