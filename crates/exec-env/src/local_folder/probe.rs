//! Answers probes from the local file system.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use turn_core::{Finding, Probe};

use crate::files::{FileStamp, folder, is_within};

/// The maximum number of files in the cache. A full cache is cleared.
const MAX_CACHED_FILES: usize = 4096;

/// A batch with fewer probes than this can run on the runtime's thread. A local disk answers a
/// probe in a microsecond or two, so such a batch costs less than a switch to another thread.
const SMALL_BATCH_LIMIT: usize = 64;
/// If a batch takes this long, the disk is considered slow and the next batch runs on another
/// thread.
const SLOW_BATCH_TIME: Duration = Duration::from_millis(2);

/// Answers probes, and caches the contents of files that have not changed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reader {
    /// The folders that are never read.
    pub(crate) hidden: Arc<[PathBuf]>,
    /// The folders that may be read even though they are inside a hidden folder.
    pub(crate) shown: Arc<[PathBuf]>,
    cache: Option<Arc<Cache>>,
    /// Whether the last batch finished within [`SLOW_BATCH_TIME`].
    was_quick: Arc<AtomicBool>,
}

type Cache = Mutex<HashMap<Probe, (FileStamp, Finding)>>;

impl Reader {
    /// Returns a copy of this reader that hides `hidden`. The copy has its own cache, because its
    /// findings depend on what is hidden.
    pub(crate) fn hiding(&self, hidden: Arc<[PathBuf]>) -> Self {
        Self { hidden, cache: Some(Arc::default()), ..self.clone() }
    }

    /// Returns whether `probes` can be answered on the runtime's thread without stalling it. The
    /// last batch serves as a measure of the disk's speed.
    pub(crate) fn is_quick_for(&self, probes: &[Probe]) -> bool {
        probes.len() < SMALL_BATCH_LIMIT && self.was_quick.load(Relaxed)
    }

    pub(crate) fn answer_all(&self, probes: &[Probe]) -> Vec<Finding> {
        let began = Instant::now();
        let findings = probes.iter().map(|probe| self.answer(probe)).collect();
        self.was_quick.store(began.elapsed() < SLOW_BATCH_TIME, Relaxed);
        findings
    }

    pub(crate) fn answer(&self, probe: &Probe) -> Finding {
        let finding = match probe {
            Probe::Exists(path) => fs::metadata(path).map(|_| Finding::Exists),
            Probe::List { path, limit } => self.list(path, *limit),
            Probe::Read { path, limit, within } => {
                self.read(probe, path, *limit, within.as_deref())
            }
        };
        finding.unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Finding::Missing,
            _ => Finding::Unreadable(error.to_string()),
        })
    }

    fn list(&self, path: &Path, limit: usize) -> io::Result<Finding> {
        // Most such folders do not exist, and this finds that out faster than opening them.
        fs::metadata(path)?;
        let mut entries = fs::read_dir(path)?;
        let resolved = self.resolve(path)?;
        let mut names = Vec::new();
        for entry in entries.by_ref().take(limit) {
            let entry = entry?;
            let kind = entry.file_type()?;
            // A link that cannot be followed stays in the list, so that its error is reported
            // later.
            let leads_to_a_file =
                || fs::metadata(entry.path()).is_ok_and(|target| !target.is_dir());
            if kind.is_dir() || kind.is_symlink() && !leads_to_a_file() {
                names.push(entry.file_name());
            }
        }
        names.sort();
        Ok(Finding::Folder { resolved, names, cut: entries.next().is_some() })
    }

    fn read(
        &self,
        probe: &Probe,
        path: &Path,
        limit: usize,
        within: Option<&Path>,
    ) -> io::Result<Finding> {
        let stamp = FileStamp::of(&require_regular(fs::metadata(path)?)?);
        if let Some((cache, stamp)) = self.cache.as_ref().zip(stamp)
            && let Some((_, finding)) = cache.lock().get(probe).filter(|(seen, _)| *seen == stamp)
        {
            return Ok(finding.clone());
        }
        let resolved = self.resolve(path)?;
        if let Some(within) = within
            && !resolved.starts_with(within)
            && !resolved.starts_with(within.canonicalize()?)
        {
            return Ok(Finding::Outside);
        }
        let file = folder::open_checked(&resolved)?;
        let metadata = require_regular(file.metadata()?)?;
        let stamp = FileStamp::of(&metadata);
        let mut bytes = Vec::with_capacity(limit.min(metadata.len() as usize).saturating_add(1));
        file.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
        let cut = bytes.len() > limit;
        bytes.truncate(limit);

        let finding = Finding::File { bytes: bytes.into(), cut };
        if let Some((cache, stamp)) = self.cache.as_ref().zip(stamp) {
            let mut cache = cache.lock();
            if cache.len() >= MAX_CACHED_FILES {
                cache.clear();
            }
            cache.insert(probe.clone(), (stamp, finding.clone()));
        }
        Ok(finding)
    }

    /// Resolves `path`, and fails if it leads into a hidden folder.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let resolved = path.canonicalize()?;
        let is_shown_in = |hidden| {
            self.shown.iter().any(|shown| {
                resolved.starts_with(shown) && shown != hidden && shown.starts_with(hidden)
            })
        };
        if self.hidden.iter().any(|hidden| is_within(&resolved, hidden) && !is_shown_in(hidden)) {
            Err(io::Error::other("it leads to a folder that is never read"))
        } else {
            Ok(resolved)
        }
    }
}

/// Fails unless `metadata` describes a regular file. Reading a pipe or a device could block forever
/// or never reach an end.
fn require_regular(metadata: Metadata) -> io::Result<Metadata> {
    if metadata.is_file() {
        Ok(metadata)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}
