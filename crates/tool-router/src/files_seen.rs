//! Tracks what the model has seen of each file, so that no tool overwrites text that it has not seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use crate::Effects;

/// The files that a session's model has read or written. Clones are cheap, and independent.
///
/// A file tool finds this value in its call's [extensions](turn_core::CallContext::extensions). It
/// holds what the model knew when it wrote the call, plus what earlier calls of the same reply wrote.
/// A tool never changes it directly, but reports [`Effects`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FilesSeen {
    environments: Arc<BTreeMap<String, EnvironmentFiles>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct EnvironmentFiles {
    files: BTreeMap<Arc<Path>, Arc<FileView>>,
    folders: Arc<BTreeSet<PathBuf>>,
}

impl FilesSeen {
    /// Returns what the model knows of a file, if it has ever read or written it.
    pub fn get(&self, environment: &str, path: &Path) -> Option<&FileView> {
        self.environments.get(environment)?.files.get(path).map(Arc::as_ref)
    }

    /// Returns the files that the model believes to exist.
    pub fn existing_files(&self, environment: &str) -> impl Iterator<Item = &Path> {
        let files = self.environments.get(environment).into_iter().flat_map(|seen| &seen.files);
        files.filter(|(_, view)| view.sha256.is_some()).map(|(path, _)| &**path)
    }

    /// Returns the folders that contain the files. The `Arc` changes only when a folder is added.
    pub fn folders(&self, environment: &str) -> Arc<BTreeSet<PathBuf>> {
        self.environments.get(environment).map(|seen| seen.folders.clone()).unwrap_or_default()
    }

    /// Adds what a call read and wrote. Use this once the model has been sent the call's result.
    pub fn apply(&mut self, effects: &Effects) {
        for file in &effects.files_read {
            let mut view = file.view.clone();
            if let Some(earlier) = self.get(&file.environment, &file.path) {
                view.merge(earlier);
            }
            self.insert(file, view);
        }
        self.apply_writes(effects);
    }

    /// Adds only what a call wrote. The model knows that even before it sees the call's result.
    pub fn apply_writes(&mut self, effects: &Effects) {
        for file in &effects.files_written {
            self.insert(file, file.view.clone());
        }
    }

    /// Forgets the text of every file, as after a compaction, but remembers which version it was.
    pub fn forget_text(&mut self) {
        for seen in Arc::make_mut(&mut self.environments).values_mut() {
            for view in seen.files.values_mut() {
                Arc::make_mut(view).forget_text();
            }
        }
    }

    fn insert(&mut self, file: &FileSeen, view: FileView) {
        let environments = Arc::make_mut(&mut self.environments);
        let seen = environments.entry(file.environment.clone()).or_default();
        seen.files.insert(file.path.as_path().into(), view.into());
        if let Some(folder) = file.path.parent()
            && !seen.folders.contains(folder)
        {
            Arc::make_mut(&mut seen.folders).insert(folder.to_owned());
        }
    }
}

/// A file that a call read or wrote.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileSeen {
    /// The name of the file's environment.
    pub environment: String,
    /// The file's absolute path in that environment.
    pub path: PathBuf,
    /// What the call tells the model about the file.
    #[serde(flatten)]
    pub view: FileView,
}

impl FileSeen {
    /// Creates an entry for the file at the absolute `path` in `environment`.
    pub fn new(environment: impl Into<String>, path: impl Into<PathBuf>, view: FileView) -> Self {
        Self { environment: environment.into(), path: path.into(), view }
    }
}

/// What the model knows of one version of a file. The default means that the file does not exist.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileView {
    sha256: Option<String>,
    is_whole: bool,
    /// The lines that are known if the whole text is not. They are sorted, and counted from 0.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<Range<usize>>,
    /// The number of lines in the file, which shows when several pages add up to all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    line_count: Option<usize>,
}

impl FileView {
    /// Creates the view of a model that knows which version exists, but none of its text. `sha256` is
    /// the hash of that version, in hex.
    pub fn of_version(sha256: impl Into<String>) -> Self {
        Self { sha256: Some(sha256.into()), ..Self::default() }
    }

    /// Marks the whole text as known.
    #[must_use]
    pub fn with_whole_text(self) -> Self {
        Self { is_whole: true, lines: Vec::new(), line_count: None, ..self }
    }

    /// Marks `lines` as known. They are counted from 0, and the file has `line_count` lines in total.
    #[must_use]
    pub fn with_lines(mut self, lines: Range<usize>, line_count: usize) -> Self {
        self.lines.push(lines);
        self.line_count = Some(line_count);
        self.join_lines();
        self
    }

    /// Returns the SHA-256 of the version that the model knows, or `None` if the file does not exist.
    pub fn sha256(&self) -> Option<&str> {
        self.sha256.as_deref()
    }

    /// Returns the first line that the model has not seen, counted from 0.
    pub fn first_unseen_line(&self) -> Option<usize> {
        if self.is_whole {
            return None;
        }
        let first_range = self.lines.first().filter(|lines| lines.start == 0);
        Some(first_range.map_or(0, |lines| lines.end))
    }

    /// Forgets the text, but remembers which version it was.
    pub fn forget_text(&mut self) {
        *self = Self { sha256: self.sha256.take(), ..Self::default() };
    }

    /// Adds what was known `earlier`, if that was about the same version.
    fn merge(&mut self, earlier: &Self) {
        if self.sha256 == earlier.sha256 {
            self.is_whole |= earlier.is_whole;
            self.lines.extend(earlier.lines.iter().cloned());
            self.join_lines();
        }
    }

    /// Joins the ranges that touch, and notices when they cover the whole file.
    fn join_lines(&mut self) {
        self.lines.retain(|lines| !lines.is_empty());
        self.lines.sort_by_key(|lines| lines.start);
        self.lines.dedup_by(|next, previous| {
            let touches = next.start <= previous.end;
            if touches {
                previous.end = previous.end.max(next.end);
            }
            touches
        });
        let is_covered = |line| self.line_count.is_some_and(|count| line >= count);
        if self.first_unseen_line().is_none_or(is_covered) {
            *self = std::mem::take(self).with_whole_text();
        }
    }
}

/// The moment when the model's Step was captured. A file tool finds this in its call's
/// extensions, and uses it to detect changes that the Step could not report to the model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CapturedAt {
    /// The time of the capture.
    pub time: SystemTime,
    /// Each environment's [mark](turn_core::FileChanges::mark) at that time, by the environment's name.
    pub marks: BTreeMap<String, u64>,
}

impl CapturedAt {
    /// Creates the moment of a capture from its time and its environments' marks.
    pub fn new(time: SystemTime, marks: BTreeMap<String, u64>) -> Self {
        Self { time, marks }
    }
}
