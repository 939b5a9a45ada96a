//! `trust.json` in our home: for each project, the definitions and the code that are trusted.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use turnstep_text::parse_json;

use super::{Definition, launch::Launch, workspace::Moment};
use crate::{
    Dirs,
    error::{ConfigError, Result},
    settings::tool_lists::ToolLists,
};

const FORMAT: u32 = 2;

pub(crate) struct TrustStore {
    pub(crate) path: PathBuf,
    home: PathBuf,
    /// A relative command means another program in another directory, so trust is for one.
    cwd: String,
    /// The servers of the root's files start there, so their trust is kept under it.
    root: String,
}

/// What is trusted in one directory.
#[derive(Default)]
pub(crate) struct Trusted {
    /// Each definition's digest, by its id.
    pub(crate) definitions: BTreeMap<String, String>,
    /// By the key of the server or remote that runs it.
    pub(crate) code: BTreeMap<String, TrustedCode>,
    /// The tool lists that each server had when it was trusted, by its definition's id.
    pub(crate) tool_lists: BTreeMap<String, ToolLists>,
}

/// What is trusted in the working directory, and in the project's root if that is another.
#[derive(Default)]
pub(crate) struct ProjectTrust {
    pub(crate) here: Trusted,
    pub(crate) root: Trusted,
}

impl ProjectTrust {
    /// Each digest that `definition` has been trusted with.
    pub(super) fn digests_of(&self, definition: &Definition, dirs: &Dirs) -> Vec<&String> {
        let root = dirs.project_root();
        // Release 0.1.0 started the root's servers here, so the user may have reviewed other files.
        let is_reviewed = |code: &TrustedCode| {
            let files =
                Launch::of(&definition.expanded, &dirs.cwd).into_iter().flat_map(|it| it.files());
            let mut ours = files.filter(|it| it.is_file() && it.starts_with(root));
            ours.all(|file| code.files.contains_key(&*file.to_string_lossy()))
        };
        let has_moved = definition.is_of_the_root && root != dirs.cwd;
        let counts_here = !has_moved || self.here.code.get(&definition.key).is_none_or(is_reviewed);
        let places =
            [(&self.here, counts_here), (&self.root, has_moved)].into_iter().filter(|it| it.1);
        places.filter_map(|(trusted, _)| trusted.definitions.get(&definition.id())).collect()
    }

    /// Returns the tool lists that `definition` had when it was trusted.
    pub(super) fn tool_lists_of(
        &self,
        definition: &Definition,
    ) -> impl Iterator<Item = &ToolLists> {
        let id = definition.id();
        [&self.here, &self.root].into_iter().filter_map(move |trusted| trusted.tool_lists.get(&id))
    }

    /// What holds here. For a server that the root's files have the last word on, that is the later
    /// review of its code.
    pub(crate) fn into_trusted(mut self, definitions: &[Definition]) -> Trusted {
        for (key, code) in self.root.code {
            let last = definitions.iter().rfind(|it| it.is_trusted && it.key == key);
            if last.is_some_and(|it| it.is_of_the_root)
                && self.here.code.get(&key).is_none_or(|it| it.at <= code.at)
            {
                self.here.code.insert(key, code);
            }
        }
        self.here
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TrustedCode {
    /// When the user trusted it, or 0 if that is not known.
    pub(crate) at: Moment,
    /// The digest of each file that the definition names.
    pub(crate) files: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    format: u32,
    directories: BTreeMap<String, BTreeMap<String, String>>,
    #[serde(default)]
    code: BTreeMap<String, BTreeMap<String, TrustedCode>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    tool_lists: BTreeMap<String, BTreeMap<String, ToolLists>>,
}

impl TrustStore {
    pub(crate) fn new(dirs: &Dirs) -> Self {
        let cwd = dirs.cwd.to_string_lossy().into_owned();
        let root = dirs.project_root().to_string_lossy().into_owned();
        Self { path: dirs.home.join("trust.json"), home: dirs.home.clone(), cwd, root }
    }

    pub(crate) fn read(&self) -> Result<ProjectTrust> {
        let Contents { mut directories, mut code, mut tool_lists, .. } = self.contents()?;
        let mut of = |folder: &str| Trusted {
            definitions: directories.remove(folder).unwrap_or_default(),
            code: code.remove(folder).unwrap_or_default(),
            tool_lists: tool_lists.remove(folder).unwrap_or_default(),
        };
        Ok(ProjectTrust { here: of(&self.cwd), root: of(&self.root) })
    }

    pub(crate) fn add(&self, ProjectTrust { here, root }: ProjectTrust) -> Result {
        let failed = |error: io::Error| {
            ConfigError::failed(format!("{} cannot be written: {error}", self.path.display()))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.home).map_err(failed)?;
        // Two commands at once must not lose each other's entries.
        let lock = File::open(&self.home).map_err(failed)?;
        lock.lock().map_err(failed)?;
        let mut contents = Contents { format: FORMAT, ..self.contents()? };
        for (folder, Trusted { definitions, code, tool_lists }) in
            [(&self.cwd, here), (&self.root, root)]
        {
            if !(definitions.is_empty() && code.is_empty()) {
                contents.directories.entry(folder.clone()).or_default().extend(definitions);
                contents.code.entry(folder.clone()).or_default().extend(code);
            }
            if !tool_lists.is_empty() {
                contents.tool_lists.entry(folder.clone()).or_default().extend(tool_lists);
            }
        }
        self.write(&contents).map_err(failed)
    }

    fn write(&self, contents: &Contents) -> io::Result<()> {
        let draft = NamedTempFile::new_in(&self.home)?;
        serde_json::to_writer_pretty(&draft, contents)?;
        draft.as_file().sync_all()?;
        draft.persist(&self.path)?;
        Ok(())
    }

    fn contents(&self) -> Result<Contents> {
        let contents = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Contents::default());
            }
            read => read.map_err(|error| error.to_string()).and_then(|bytes| {
                parse_json::<Contents>(&bytes).map_err(|error| error.to_string())
            }),
        };
        let current = |it: Contents| {
            if it.format <= FORMAT { Ok(it) } else { Err("a later release wrote it".to_owned()) }
        };
        contents.and_then(current).map_err(|why| {
            ConfigError::failed(format!("{} cannot be read: {why}", self.path.display()))
                .hint("mend it, or delete it and trust your projects again")
        })
    }
}
