//! Makes a scan cheap to repeat.
//!
//! A scan depends on nothing but the answers to its probes. So the next capture sends them all
//! again in one batch, and if the answers are the same, so is the scan.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use turn_core::{Environment, EnvironmentError, Finding, Probe};

use super::{Project, Question, Scan};

#[derive(Debug)]
pub(crate) struct Survey {
    pub(crate) scan: Arc<Scan>,
    folder: PathBuf,
    project: Option<Project>,
    probes: Vec<Probe>,
    findings: Vec<Finding>,
}

impl Survey {
    pub(crate) async fn refresh(
        last: Option<Arc<Self>>,
        environment: &dyn Environment,
        question: Question<'_>,
    ) -> Result<Arc<Self>, EnvironmentError> {
        let mut prober = Prober { environment, known: HashMap::new(), asked: HashSet::new() };
        if let Some(last) = &last {
            let findings = environment.inspect(&last.probes).await?;
            if findings == last.findings && question.project == last.project {
                return Ok(last.clone());
            }
            prober.known.extend(last.probes.iter().cloned().zip(findings));
        }
        let scan = Box::pin(question.answer(&mut prober)).await?;
        let scan = match last {
            Some(last) if *last.scan == scan => last.scan.clone(),
            _ => Arc::new(scan),
        };
        let Prober { known, asked, .. } = prober;
        let (probes, findings) = known.into_iter().filter(|(it, _)| asked.contains(it)).unzip();
        let (folder, project) = (question.folder.to_owned(), question.project);
        Ok(Arc::new(Self { scan, folder, project, probes, findings }))
    }

    pub(crate) fn is_of(&self, folder: &Path) -> bool {
        self.folder == folder
    }
}

/// Asks an environment only what this capture has not yet been told.
pub(super) struct Prober<'a> {
    environment: &'a dyn Environment,
    known: HashMap<Probe, Finding>,
    asked: HashSet<Probe>,
}

impl Prober<'_> {
    pub(super) async fn ask_all(
        &mut self,
        probes: Vec<Probe>,
    ) -> Result<Vec<Finding>, EnvironmentError> {
        let new: Vec<_> =
            probes.iter().filter(|it| !self.known.contains_key(it)).cloned().collect();
        if !new.is_empty() {
            let findings = self.environment.inspect(&new).await?;
            self.known.extend(new.into_iter().zip(findings));
        }
        let answer = |probe| self.known.get(probe).cloned().unwrap_or(Finding::Missing);
        let findings = probes.iter().map(answer).collect();
        self.asked.extend(probes);
        Ok(findings)
    }

    pub(super) async fn read(
        &mut self,
        path: PathBuf,
        limit: usize,
        within: Option<&Path>,
    ) -> Result<Finding, EnvironmentError> {
        let probe = Probe::Read { path, limit, within: within.map(Path::to_owned) };
        Ok(self.ask_all(vec![probe]).await?.pop().unwrap_or(Finding::Missing))
    }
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
