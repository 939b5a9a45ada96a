//! Caches a scan together with its probes, so that the scan is cheap to repeat.
//!
//! A scan depends only on its scope and the answers to its probes. The next capture sends all of
//! those probes again in one batch. If the scope and the answers are the same, it reuses the scan.
//!
//! For a local folder, `exec-env` answers the probes in `local_folder/probe.rs`.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use turn_core::{Environment, EnvironmentError, Finding, Probe};

use super::Scan;

/// Sends probes to an environment, except those that were already answered during this capture.
pub(crate) struct Prober<'a> {
    environment: &'a dyn Environment,
    /// The folders that this scan covers.
    pub(super) scope: Scope,
    /// The previous capture's scan.
    last: Option<Arc<CachedScan>>,
    /// Whether the scope and all answers are the same as they were for `last`.
    is_unchanged: bool,
    /// The answers that were received during this capture.
    answers: Mutex<HashMap<Probe, Answer>>,
}

/// An environment's answer to one probe.
struct Answer {
    finding: Finding,
    /// Whether this scan has used the answer. Only the probes that it used are cached.
    is_used: bool,
}

impl Answer {
    fn unused(finding: Finding) -> Self {
        Self { finding, is_used: false }
    }
}

/// The folders that a scan covers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    /// The working directory.
    pub(crate) cwd: PathBuf,
    /// The user's home directory, if it may be searched.
    pub(crate) home: Option<PathBuf>,
    /// The folders in which a file tool has read or written a file.
    pub(crate) touched_folders: Arc<BTreeSet<PathBuf>>,
}

/// A scan, together with everything that it depends on.
#[derive(Debug)]
pub(crate) struct CachedScan {
    /// The result of the scan.
    pub(crate) scan: Arc<Scan>,
    /// The folders that were covered.
    pub(crate) scope: Scope,
    /// The probes that the scan used.
    probes: Vec<Probe>,
    /// The answers to `probes`, in the same order.
    findings: Vec<Finding>,
}

impl<'a> Prober<'a> {
    /// Creates a prober, and sends the probes of the `last` scan again to find out whether anything
    /// has changed.
    pub(crate) async fn new(
        environment: &'a dyn Environment,
        scope: Scope,
        last: Option<Arc<CachedScan>>,
    ) -> Result<Self, EnvironmentError> {
        let mut is_unchanged = false;
        let mut answers = HashMap::new();
        if let Some(last) = &last {
            let findings = environment.inspect(&last.probes).await?;
            is_unchanged = findings == last.findings && scope == last.scope;
            if !is_unchanged {
                answers.extend(
                    last.probes.iter().cloned().zip(findings.into_iter().map(Answer::unused)),
                );
            }
        }
        Ok(Self { environment, scope, last, is_unchanged, answers: answers.into() })
    }

    /// Returns the last scan if a new scan would have the same result.
    pub(crate) fn unchanged_scan(&self) -> Option<Arc<CachedScan>> {
        self.last.clone().filter(|_| self.is_unchanged)
    }

    /// Returns `scan` together with the probes that it used. If the result equals the last scan,
    /// the last scan's `Arc` is reused, so that callers can compare scans by pointer.
    pub(crate) fn cache(&self, scan: Scan) -> Arc<CachedScan> {
        let scan = match &self.last {
            Some(last) if *last.scan == scan => last.scan.clone(),
            _ => Arc::new(scan),
        };
        let mut answers = self.answers.lock();
        let used = answers.drain().filter(|(_, answer)| answer.is_used);
        let (probes, findings) = used.map(|(probe, answer)| (probe, answer.finding)).unzip();
        Arc::new(CachedScan { scan, scope: self.scope.clone(), probes, findings })
    }

    /// Returns the finding for each probe, in order. Probes that have no answer yet are sent in one
    /// batch.
    pub(super) async fn inspect(
        &self,
        probes: Vec<Probe>,
    ) -> Result<Vec<Finding>, EnvironmentError> {
        let is_new = |probe: &&Probe| !self.answers.lock().contains_key(probe);
        let new: Vec<_> = probes.iter().filter(is_new).cloned().collect();
        if !new.is_empty() {
            let findings = self.environment.inspect(&new).await?;
            self.answers
                .lock()
                .extend(new.into_iter().zip(findings.into_iter().map(Answer::unused)));
        }
        let mut answers = self.answers.lock();
        let use_answer = |probe| {
            let Some(answer) = answers.get_mut(probe) else {
                return Finding::Missing;
            };
            answer.is_used = true;
            answer.finding.clone()
        };
        Ok(probes.iter().map(use_answer).collect())
    }

    /// Reads one file. See [`Probe::Read`] for the arguments.
    pub(super) async fn read(
        &self,
        path: PathBuf,
        limit: usize,
        within: Option<&Path>,
    ) -> Result<Finding, EnvironmentError> {
        let probe = Probe::Read { path, limit, within: within.map(Path::to_owned) };
        Ok(self.inspect(vec![probe]).await?.pop().unwrap_or(Finding::Missing))
    }
}

/// Returns the complete contents of the file in `finding`, or `None` if there is no such file. If
/// the file is too large, outside the allowed folder or unreadable, the error says so.
pub(super) fn complete_file(finding: &Finding) -> Result<Option<&[u8]>, String> {
    match finding {
        Finding::File { bytes, cut: false } => Ok(Some(bytes)),
        Finding::File { bytes, .. } => Err(format!("it is larger than {} KiB", bytes.len() / 1024)),
        Finding::Outside => Err("it is a link that leads out of the project".to_owned()),
        Finding::Unreadable(reason) => Err(reason.clone()),
        _ => Ok(None),
    }
}
