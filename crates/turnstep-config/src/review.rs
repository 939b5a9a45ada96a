//! What waits for the user's trust: definitions, and code that has changed under a program.

use std::path::Path;

use crate::{
    Config, Definition,
    error::Result,
    trust::{ProjectTrust, TrustStore, Trusted, Workspace, as_it_is},
};

/// All that waits for the user's trust. Show it, and [`accept`](Self::accept) it if they agree.
///
/// What would be stored is fixed when this is made, even if a file changes while the user reads.
pub struct Review<'a> {
    config: &'a Config,
    /// What the project defines.
    pub definitions: Vec<&'a Definition>,
    /// Each program's key, and a file of its code that has changed.
    pub programs: Vec<(&'a str, &'a Path)>,
    entries: Trusted,
}

impl<'a> Review<'a> {
    /// This reads every file that would be trusted, so it may block.
    pub fn of(config: &'a Config) -> Self {
        let programs = config.programs.iter().filter_map(|(key, program)| {
            Some((key.as_str(), program.changed.as_deref().or(program.passed_over.as_deref())?))
        });
        Self::new(config, |definition| !definition.is_trusted, programs.collect())
    }

    /// Stores anew what format 1 holds, so that a server's data no longer counts as its code.
    pub(crate) fn migrate(config: &'a Config) -> Result {
        let mut review = Self::new(config, |definition| definition.is_of_format_1, Vec::new());
        // The user has not looked at anything.
        review.entries.code.values_mut().for_each(|code| code.at = 0);
        review.accept()
    }

    /// The files whose contents trust in the definition at `key` covers.
    pub fn files(&self, key: &str) -> impl Iterator<Item = &String> {
        self.entries.code.get(key).into_iter().flat_map(|code| code.files.keys())
    }

    /// Trusts all of it until it changes: the servers of the root's files in the whole project, and
    /// the rest in this working directory.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Failed`](crate::ConfigErrorKind::Failed) if the trust file in the
    /// home cannot be locked, read or written, is damaged, or was written by a later release.
    /// Nothing new is trusted in that case.
    pub fn accept(mut self) -> Result {
        let (all, here) = (&self.config.definitions, &mut self.entries);
        let is_of_the_root = |it: Option<&Definition>| it.is_some_and(|it| it.is_of_the_root);
        let definitions = here
            .definitions
            .extract_if(.., |id, _| is_of_the_root(all.iter().find(|it| it.id() == *id)));
        let code = here
            .code
            .extract_if(.., |key, _| is_of_the_root(all.iter().rfind(|it| it.key == *key)));
        let tool_lists = here
            .tool_lists
            .extract_if(.., |id, _| is_of_the_root(all.iter().find(|it| it.id() == *id)));
        let root = Trusted {
            definitions: definitions.collect(),
            code: code.collect(),
            tool_lists: tool_lists.collect(),
        };
        TrustStore::new(&self.config.dirs).add(ProjectTrust { here: self.entries, root })
    }

    fn new(
        config: &'a Config,
        waits: fn(&Definition) -> bool,
        programs: Vec<(&'a str, &'a Path)>,
    ) -> Self {
        let definitions: Vec<_> = config.definitions.iter().filter(|it| waits(it)).collect();
        let of_programs = programs.iter().map(|(key, _)| (*key, &config.programs[*key].definition));
        let starts = of_programs.chain(definitions.iter().map(|it| (&*it.key, &it.expanded)));
        let workspace = Workspace::new(&config.dirs, &config.settings);
        let code = starts.filter_map(|(key, it)| {
            Some((key.to_owned(), as_it_is(it, &config.dirs, &workspace)?))
        });
        let digests = definitions.iter().map(|it| (it.id(), it.digest.clone()));
        let tool_lists = definitions
            .iter()
            .filter_map(|it| Some((it.id(), it.tool_lists()?)))
            .filter(|(_, lists)| !lists.is_empty());
        let entries = Trusted {
            definitions: digests.collect(),
            code: code.collect(),
            tool_lists: tool_lists.collect(),
        };
        Self { config, definitions, programs, entries }
    }
}
