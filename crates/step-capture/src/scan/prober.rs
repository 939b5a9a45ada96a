//! Makes a scan cheap to repeat.
//!
//! A scan depends on nothing but the answers to its probes. So the next capture sends them all
//! again in one batch, and if the answers are the same, so is the scan. On this machine they
//! are answered by `exec-env`, in `local_folder/probe.rs`.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use turn_core::{Environment, EnvironmentError, Finding, Probe};

use super::Scan;

/// Asks an environment only what this capture has not yet been told.
pub(crate) struct Prober<'a> {
    environment: &'a dyn Environment,
    pub(super) scope: Scope,
    last: Option<Arc<CachedScan>>,
    is_unchanged: bool,
    /// Each answer, and whether this scan has asked for it.
    answers: Mutex<HashMap<Probe, (Finding, bool)>>,
}

/// What a scan covers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    pub(crate) cwd: PathBuf,
    pub(crate) home: Option<PathBuf>,
    /// The folders in which a file tool has been.
    pub(crate) touched: Arc<BTreeSet<PathBuf>>,
}

/// A scan, with all that it depends on.
#[derive(Debug)]
pub(crate) struct CachedScan {
    pub(crate) scan: Arc<Scan>,
    pub(crate) scope: Scope,
    probes: Vec<Probe>,
    findings: Vec<Finding>,
}

impl<'a> Prober<'a> {
    /// Sends the probes of the `last` scan again.
    pub(crate) async fn new(
        environment: &'a dyn Environment,
        scope: Scope,
        last: Option<Arc<CachedScan>>,
    ) -> Result<Self, EnvironmentError> {
        let (mut is_unchanged, mut answers) = (false, HashMap::new());
        if let Some(last) = &last {
            let findings = environment.inspect(&last.probes).await?;
            is_unchanged = findings == last.findings && scope == last.scope;
            if !is_unchanged {
                answers.extend(last.probes.iter().cloned().zip(findings.into_iter().map(unasked)));
            }
        }
        Ok(Self { environment, scope, last, is_unchanged, answers: answers.into() })
    }

    /// The last scan, if a new one would be the same.
    pub(crate) fn unchanged(&self) -> Option<Arc<CachedScan>> {
        self.last.clone().filter(|_| self.is_unchanged)
    }

    /// Keeps `scan` with the probes that it asked.
    pub(crate) fn cache(&self, scan: Scan) -> Arc<CachedScan> {
        let same = self.last.as_ref().map(|last| last.scan.clone()).filter(|last| **last == scan);
        let mut answers = self.answers.lock();
        let asked = answers.drain().filter(|(_, (_, was_asked))| *was_asked);
        let (probes, findings) = asked.map(|(probe, (finding, _))| (probe, finding)).unzip();
        let (scan, scope) = (same.unwrap_or_else(|| scan.into()), self.scope.clone());
        Arc::new(CachedScan { scan, scope, probes, findings })
    }

    pub(super) async fn ask_all(
        &self,
        probes: Vec<Probe>,
    ) -> Result<Vec<Finding>, EnvironmentError> {
        let is_new = |probe: &&Probe| !self.answers.lock().contains_key(probe);
        let new: Vec<_> = probes.iter().filter(is_new).cloned().collect();
        if !new.is_empty() {
            let findings = self.environment.inspect(&new).await?;
            self.answers.lock().extend(new.into_iter().zip(findings.into_iter().map(unasked)));
        }
        let mut answers = self.answers.lock();
        let answer = |probe| {
            let Some((finding, was_asked)) = answers.get_mut(probe) else {
                return Finding::Missing;
            };
            *was_asked = true;
            finding.clone()
        };
        Ok(probes.iter().map(answer).collect())
    }

    pub(super) async fn read(
        &self,
        path: PathBuf,
        limit: usize,
        within: Option<&Path>,
    ) -> Result<Finding, EnvironmentError> {
        let probe = Probe::Read { path, limit, within: within.map(Path::to_owned) };
        Ok(self.ask_all(vec![probe]).await?.pop().unwrap_or(Finding::Missing))
    }
}

fn unasked(finding: Finding) -> (Finding, bool) {
    (finding, false)
}

/// The whole of a file that was found, `None` if there is no such file, or why it is of no use.
pub(super) fn whole(finding: &Finding) -> Result<Option<&[u8]>, String> {
    match finding {
        Finding::File { bytes, cut: false } => Ok(Some(bytes)),
        Finding::File { bytes, .. } => Err(format!("it is larger than {} KiB", bytes.len() / 1024)),
        Finding::Outside => Err("it is a link that leads out of the project".to_owned()),
        Finding::Unreadable(reason) => Err(reason.clone()),
        _ => Ok(None),
    }
}
