//! What waits for the user's trust: definitions, and code that has changed under a program.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    Definition, Program, TrustStore, Trusted, Workspace,
    program::{Vetter, as_it_is},
};
use crate::{
    config::{Config, Loaded},
    error::Result,
    home::Dirs,
};

/// Decides on each server and remote of the config, which is `merged` as JSON, by its key.
pub(crate) fn vet_programs(
    (merged, config): (&Value, &Config),
    dirs: &Dirs,
    trusted: &Trusted,
    warnings: &mut Vec<String>,
) -> BTreeMap<String, Program> {
    let vetter = Vetter::new(dirs, config);
    let mut programs = BTreeMap::new();
    for (table, fate) in [
        ("mcp_servers", "runs inside the sandbox and without secrets"),
        ("environments", "is not started"),
    ] {
        let entries = merged[table].as_object().into_iter().flatten();
        for (name, definition) in entries.filter(|(_, it)| it["enabled"] != false) {
            let key = format!("{table}.{name}");
            let Some(program) = vetter.vet(definition, trusted.code.get(&key)) else { continue };
            let mut warn = |fate: &str, file: &Path| {
                let file = file.display();
                warnings.push(format!(
                    "`{key}` {fate}, as {file} has changed; review it with `turnstep trust`"
                ));
            };
            program.changed.iter().for_each(|file| warn(fate, file));
            program
                .passed_over
                .iter()
                .for_each(|file| warn("leaves the workspace off its PATH", file));
            programs.insert(key, program);
        }
    }
    programs
}

impl Program {
    /// The file that keeps it from being started again just as it was.
    pub(crate) fn changed_since(&self, key: &str, loaded: &Loaded) -> Option<PathBuf> {
        let trusted = TrustStore::new(&loaded.dirs).read().unwrap_or_default();
        let now = Vetter::new(&loaded.dirs, &loaded.config)
            .vet(&self.definition, trusted.code.get(key))?;
        now.changed.or(now.passed_over.filter(|_| now.variables != self.variables))
    }
}

/// What would be stored is fixed when this is made, even if a file changes while the user reads.
pub(crate) struct Review<'a> {
    loaded: &'a Loaded,
    pub(crate) definitions: Vec<&'a Definition>,
    /// Each program's key, and a file of its code that has changed.
    pub(crate) programs: Vec<(&'a str, &'a Path)>,
    entries: Trusted,
}

impl<'a> Review<'a> {
    pub(crate) fn of(loaded: &'a Loaded) -> Self {
        let programs = loaded.programs.iter().filter_map(|(key, program)| {
            Some((key.as_str(), program.changed.as_deref().or(program.passed_over.as_deref())?))
        });
        Self::new(loaded, |definition| !definition.is_trusted, programs.collect())
    }

    /// Stores anew what format 1 holds, so that a server's data no longer counts as its code.
    pub(crate) fn migrate(loaded: &'a Loaded) -> Result {
        let mut review = Self::new(loaded, |definition| definition.is_of_format_1, Vec::new());
        // The user has not looked at anything.
        review.entries.code.values_mut().for_each(|code| code.at = 0);
        if review.definitions.is_empty() { Ok(()) } else { review.accept() }
    }

    /// The files whose contents trust in the definition at `key` covers.
    pub(crate) fn files(&self, key: &str) -> impl Iterator<Item = &String> {
        self.entries.code.get(key).into_iter().flat_map(|code| code.files.keys())
    }

    pub(crate) fn accept(self) -> Result {
        TrustStore::new(&self.loaded.dirs).add(self.entries)
    }

    fn new(
        loaded: &'a Loaded,
        waits: fn(&Definition) -> bool,
        programs: Vec<(&'a str, &'a Path)>,
    ) -> Self {
        let definitions: Vec<_> = loaded.definitions.iter().filter(|it| waits(it)).collect();
        let of_programs = programs.iter().map(|(key, _)| (*key, &loaded.programs[*key].definition));
        let starts = of_programs.chain(definitions.iter().map(|it| (&*it.key, &it.expanded)));
        let workspace = Workspace::new(&loaded.dirs, &loaded.config);
        let code = starts.filter_map(|(key, it)| {
            Some((key.to_owned(), as_it_is(it, &loaded.dirs, &workspace)?))
        });
        let digests = definitions.iter().map(|it| (it.id(), it.digest.clone()));
        let entries = Trusted { definitions: digests.collect(), code: code.collect() };
        Self { loaded, definitions, programs, entries }
    }
}
