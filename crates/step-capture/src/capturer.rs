use std::{collections::BTreeMap, path::Path, sync::Arc, time::SystemTime};

use turn_core::{Environment, FilesSeen, Secrets};

use crate::{
    EnvironmentSnapshot, Memory, Sources, Steps,
    environment::Reading,
    scan::{CachedScan, Scope},
    tools::{Found, LastSearchable},
};

/// Captures the Steps of one session, and remembers what lasts from turn to turn.
#[derive(Debug, Default)]
pub struct Capturer {
    pub(crate) sources: Sources,
    pub(crate) memory: Arc<Memory>,
    /// What the last capture found in each environment, by name. There is none before the first.
    pub(crate) readings: Option<BTreeMap<String, Reading>>,
    pub(crate) global: Option<Arc<CachedScan>>,
    pub(crate) files_seen: FilesSeen,
    /// Those of the sources. Every turn adds its own, and they all note here that they have masked.
    pub(crate) secrets: Secrets,
    pub(crate) found: Found,
    pub(crate) last_searchable: LastSearchable,
    /// When the Step that a resumed session goes on from was captured.
    pub(crate) resumed_after: Option<SystemTime>,
}

impl Capturer {
    /// A capturer for a new session.
    pub fn new(sources: Sources) -> Self {
        Self { secrets: Secrets::default().and(&sources.secrets), sources, ..Self::default() }
    }

    /// A capturer that goes on from the Step that had this [`memory`](crate::Step::memory), and was
    /// captured at this time.
    pub fn resume(sources: Sources, memory: Arc<Memory>, captured_at: SystemTime) -> Self {
        Self { memory, resumed_after: Some(captured_at), ..Self::new(sources) }
    }

    /// What it captures from.
    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// What the model knows of files. A loop keeps this in step with its history.
    pub fn files_seen(&self) -> &FilesSeen {
        &self.files_seen
    }

    /// The last Step's [memory](crate::Step::memory), with the tools that its calls have loaded since.
    pub fn memory(&self) -> Arc<Memory> {
        let mut memory = self.memory.clone();
        if self.found.has_news() {
            Arc::make_mut(&mut memory).load_tools(self.found.copy().take().into_iter());
        }
        memory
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
            readings: self.readings.clone(),
            global: self.global.clone(),
            files_seen: self.files_seen.clone(),
            found: self.found.copy(),
            last_searchable: self.last_searchable.clone(),
            resumed_after: self.resumed_after,
        }
    }

    /// A new Turn may have moved the environment to another directory, where the last reading is void.
    pub(crate) fn scope_and_last_reading(
        &self,
        environment: &dyn Environment,
        cwd: &Path,
    ) -> (Scope, Option<&Reading>) {
        let touched = self.files_seen.folders(environment.name());
        let last = self.readings.as_ref().and_then(|readings| readings.get(environment.name()));
        let scope = Scope { cwd: cwd.to_owned(), home: environment.home(), touched };
        (scope, last.filter(|last| last.scan.scope.cwd == cwd))
    }

    /// Keeps what the next capture goes on from. An environment that is away keeps its last reading.
    pub(crate) fn remember(
        &mut self,
        environments: &[EnvironmentSnapshot],
        global: Option<Arc<CachedScan>>,
        input: &[String],
        secrets: &Secrets,
    ) {
        let readings = self.readings.get_or_insert_default();
        readings.retain(|name, _| environments.iter().any(|it| it.name() == name));
        for environment in environments {
            readings.extend(environment.reading.clone().map(|it| (environment.name().into(), it)));
            self.memory.note(environment, input, secrets);
        }
        self.global = global;
    }
}
