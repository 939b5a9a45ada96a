//! Answers probes from this machine's file system.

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

/// How many files are remembered.
const MOST_CACHED: usize = 4096;

/// A local disk answers a probe in a microsecond or two, so a batch within both of these costs less
/// than a hop to another thread would.
const FEW: usize = 64;
const QUICK: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Default)]
pub(crate) struct Reader {
    pub(crate) hidden: Arc<[PathBuf]>,
    /// Folders that may be read though they lie in a hidden one.
    pub(crate) shown: Arc<[PathBuf]>,
    cache: Option<Arc<Cache>>,
    was_quick: Arc<AtomicBool>,
}

type Cache = Mutex<HashMap<Probe, (FileStamp, Finding)>>;

impl Reader {
    /// A reader with a cache of its own, since what is hidden decides what it finds.
    pub(crate) fn hiding(&self, hidden: Arc<[PathBuf]>) -> Self {
        Self { hidden, cache: Some(Arc::default()), ..self.clone() }
    }

    /// Whether the runtime's thread can answer these. The last batch shows how fast the disk is.
    pub(crate) fn is_quick_for(&self, probes: &[Probe]) -> bool {
        probes.len() < FEW && self.was_quick.load(Relaxed)
    }

    pub(crate) fn answer_all(&self, probes: &[Probe]) -> Vec<Finding> {
        let began = Instant::now();
        let findings = probes.iter().map(|probe| self.answer(probe)).collect();
        self.was_quick.store(began.elapsed() < QUICK, Relaxed);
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
            // A link that cannot be followed stays in, so that its trouble gets reported.
            let leads_to_a_file = || fs::metadata(entry.path()).is_ok_and(|it| !it.is_dir());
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
        let stamp = FileStamp::of(&regular(fs::metadata(path)?)?);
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
        let metadata = regular(file.metadata()?)?;
        let stamp = FileStamp::of(&metadata);
        let mut bytes = Vec::with_capacity(limit.min(metadata.len() as usize).saturating_add(1));
        file.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
        let cut = bytes.len() > limit;
        bytes.truncate(limit);

        let finding = Finding::File { bytes: bytes.into(), cut };
        if let Some((cache, stamp)) = self.cache.as_ref().zip(stamp) {
            let mut cache = cache.lock();
            if cache.len() >= MOST_CACHED {
                cache.clear();
            }
            cache.insert(probe.clone(), (stamp, finding.clone()));
        }
        Ok(finding)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let resolved = path.canonicalize()?;
        let is_shown_in = |hidden| {
            self.shown
                .iter()
                .any(|it| resolved.starts_with(it) && it != hidden && it.starts_with(hidden))
        };
        if self.hidden.iter().any(|hidden| is_within(&resolved, hidden) && !is_shown_in(hidden)) {
            Err(io::Error::other("it leads to a folder that is never read"))
        } else {
            Ok(resolved)
        }
    }
}

/// Reading a pipe or a device could block for ever, or never end.
fn regular(metadata: Metadata) -> io::Result<Metadata> {
    if metadata.is_file() {
        Ok(metadata)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}
