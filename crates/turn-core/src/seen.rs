//! What the model knows of each file, so that no tool overwrites text that it has not seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{CallContext, call::ReplyId};

/// The files that one session's model has read or written. Clones share the record.
///
/// Each Step's typed store holds it. File tools write to it, so that they can tell what the model
/// knows of a file, and so that the next Step brings in those folders' rules.
#[derive(Debug, Clone, Default)]
pub struct FilesSeen(Arc<Mutex<BTreeMap<String, Seen>>>);

#[derive(Debug, Default)]
struct Seen {
    files: BTreeMap<PathBuf, Entry>,
    folders: Arc<BTreeSet<PathBuf>>,
    unreported: BTreeSet<PathBuf>,
}

#[derive(Debug)]
struct Entry {
    view: FileView,
    /// The reply whose read gave the view, and what was known while that reply was written.
    earlier: Option<(ReplyId, Option<FileView>)>,
}

/// What the model knows of one version of a file. The default stands for a file that is gone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileView {
    /// The SHA-256 of that version, in hex.
    pub sha256: Option<String>,
    /// Whether all of its text is in the history.
    pub is_whole: bool,
    /// If not, the lines that are, counted from 0.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<Range<usize>>,
}

/// One entry of [`FilesSeen`], as a journal keeps it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSeen {
    /// The name of its environment.
    pub environment: String,
    /// Its absolute path there.
    pub path: PathBuf,
    /// What the model knows of it.
    #[serde(flatten)]
    pub view: FileView,
}

/// When a Step was captured. The typed store of its calls holds this.
#[derive(Debug, Clone)]
pub struct CapturedAt {
    /// The time.
    pub time: SystemTime,
    /// Each environment's [mark](crate::FileChanges::mark), by its name.
    pub marks: BTreeMap<String, u64>,
}

impl FileView {
    /// Adds `shown` to the lines that are known, of a file that has `total`.
    pub fn show(&mut self, shown: Range<usize>, total: usize) {
        self.lines.push(shown);
        self.lines.sort_by_key(|lines| lines.start);
        self.lines.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            last.end = if touches { last.end.max(next.end) } else { last.end };
            touches
        });
        self.is_whole |= self.first_unseen().is_none_or(|line| line >= total);
        self.lines.retain(|lines| !self.is_whole && !lines.is_empty());
    }

    /// Keeps only which version it was.
    pub fn forget_text(&mut self) {
        (self.is_whole, self.lines) = (false, Vec::new());
    }

    /// The first line that is not known, counted from 0.
    pub fn first_unseen(&self) -> Option<usize> {
        let known = self.lines.first().filter(|lines| lines.start == 0);
        (!self.is_whole).then(|| known.map_or(0, |lines| lines.end))
    }
}

impl FilesSeen {
    /// What the model knew of a file when it wrote `call`. The reads of the same reply do not count,
    /// as it had not seen their results, but the writes do.
    pub fn known(&self, call: &CallContext, environment: &str, path: &Path) -> Option<FileView> {
        self.0.lock().get(environment)?.files.get(path)?.known_to(&call.reply())
    }

    /// Notes what the result of `call` shows of a file. `show` gets the view so far if that is of
    /// the version with this digest, and else a blank one.
    pub fn note_read(
        &self,
        call: &CallContext,
        (environment, path): (&str, &Path),
        sha256: Option<String>,
        show: impl FnOnce(&mut FileView),
    ) {
        let mut all = self.0.lock();
        let seen = all.entry(environment.to_owned()).or_default();
        let old = seen.files.remove(path);
        let earlier = Some((call.reply(), old.as_ref().and_then(|it| it.known_to(&call.reply()))));
        let same = old.map(|old| old.view).filter(|view| view.sha256 == sha256);
        let mut view = same.unwrap_or(FileView { sha256, ..FileView::default() });
        show(&mut view);
        seen.insert(path, Entry { view, earlier });
    }

    /// Notes what the model knows of a file that it has just written or deleted.
    pub fn note_written(&self, environment: &str, path: &Path, view: FileView) {
        let entry = Entry { view, earlier: None };
        self.0.lock().entry(environment.to_owned()).or_default().insert(path, entry);
    }

    /// Notes that no file's text is in the history any more, as after a compaction.
    pub fn forget_text(&self) {
        for entry in self.0.lock().values_mut().flat_map(|seen| seen.files.values_mut()) {
            entry.view.forget_text();
            entry.earlier = None;
        }
    }

    /// The entries that were noted since this was last called.
    pub fn take_news(&self) -> Vec<FileSeen> {
        self.take_news_by_kind().concat()
    }

    /// The same, as those that were written last and those that were read last.
    pub fn take_news_by_kind(&self) -> [Vec<FileSeen>; 2] {
        let mut news = [Vec::new(), Vec::new()];
        for (environment, Seen { files, unreported, .. }) in self.0.lock().iter_mut() {
            for path in std::mem::take(unreported) {
                let Some(Entry { view, earlier }) = files.get(&path) else { continue };
                let file = FileSeen { environment: environment.clone(), path, view: view.clone() };
                news[usize::from(earlier.is_some())].push(file);
            }
        }
        news
    }

    /// Notes what an earlier process had come to know, unless there is news of that file.
    pub fn note_older(&self, FileSeen { environment, path, view }: FileSeen) {
        let mut all = self.0.lock();
        let seen = all.entry(environment).or_default();
        if !seen.unreported.contains(&path) {
            seen.insert(&path, Entry { view, earlier: None });
        }
    }

    /// The files that the model takes to exist.
    pub fn files(&self, environment: &str) -> Vec<PathBuf> {
        let all = self.0.lock();
        let files = all.get(environment).into_iter().flat_map(|seen| &seen.files);
        files.filter(|(_, it)| it.view.sha256.is_some()).map(|(path, _)| path.clone()).collect()
    }

    /// The folders of all files noted so far.
    pub fn folders(&self, environment: &str) -> Arc<BTreeSet<PathBuf>> {
        self.0.lock().get(environment).map(|seen| seen.folders.clone()).unwrap_or_default()
    }
}

impl Seen {
    fn insert(&mut self, path: &Path, entry: Entry) {
        self.files.insert(path.to_owned(), entry);
        self.unreported.insert(path.to_owned());
        if let Some(folder) = path.parent().filter(|folder| !self.folders.contains(*folder)) {
            Arc::make_mut(&mut self.folders).insert(folder.to_owned());
        }
    }
}

impl Entry {
    fn known_to(&self, reply: &ReplyId) -> Option<FileView> {
        match &self.earlier {
            Some((reader, earlier)) if reader.ptr_eq(reply) => earlier.clone(),
            _ => Some(self.view.clone()),
        }
    }
}
