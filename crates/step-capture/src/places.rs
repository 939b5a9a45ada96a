//! Looks at each of the Turn's environments.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::future::try_join_all;
use tokio::time::timeout;
use turn_core::{Environment, EnvironmentError, FileChanges, Readiness, Turn};

use crate::{
    CaptureError, Capturer, Instructions, Plugin, Skill,
    local::Unrestricted,
    scan::{Question, Scan, Survey},
};

/// One environment as a Step saw it. Only one that is ready has instructions, skills or plugins.
#[derive(Debug, Clone)]
pub struct Place {
    name: String,
    cwd: PathBuf,
    readiness: Readiness,
    pub(crate) scan: Option<Arc<Scan>>,
    pub(crate) changes: FileChanges,
}

impl Place {
    /// The environment's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its working directory.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// Whether it could be used.
    pub fn readiness(&self) -> &Readiness {
        &self.readiness
    }

    /// The project's root: the nearest folder with a marker such as `.git`, else the directory.
    pub fn project_root(&self) -> &Path {
        self.scan.as_ref().map_or(&self.cwd, |scan| &scan.root)
    }

    /// The git branch, or the commit if none is checked out.
    pub fn branch(&self) -> Option<&str> {
        self.scan.as_ref()?.branch.as_deref()
    }

    /// Its AGENTS.md files, the most general first.
    pub fn instructions(&self) -> &[Instructions] {
        self.scan.as_ref().map_or(&[], |scan| &scan.instructions)
    }

    /// The folders that were searched for skills and plugins, and exist.
    pub fn capability_roots(&self) -> &[PathBuf] {
        self.scan.as_ref().map_or(&[], |scan| &scan.capability_roots)
    }

    /// Its skills, the nearest to the working directory first.
    pub fn skills(&self) -> &[Skill] {
        self.scan.as_ref().map_or(&[], |scan| &scan.skills)
    }

    /// Its plugins.
    pub fn plugins(&self) -> &[Plugin] {
        self.scan.as_ref().map_or(&[], |scan| &scan.plugins)
    }

    pub(crate) fn nested_folders(&self) -> &[PathBuf] {
        self.scan.as_ref().map_or(&[], |scan| &scan.nested_folders)
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        self.readiness == other.readiness
            && self.changes.untracked == other.changes.untracked
            && self.scan.as_ref().map(Arc::as_ptr) == other.scan.as_ref().map(Arc::as_ptr)
    }
}

/// What to compare the next look at an environment with.
#[derive(Debug, Clone, Default)]
pub(crate) struct Visit {
    survey: Option<Arc<Survey>>,
    mark: Option<u64>,
}

pub(crate) struct Places {
    pub(crate) all: Vec<Place>,
    pub(crate) global: Option<Arc<Scan>>,
    pub(crate) visits: BTreeMap<String, Visit>,
}

/// The key of the global folder's visit, which no environment would take as its name.
const GLOBAL: &str = "";

pub(crate) async fn visit_all(capturer: &Capturer, turn: &Turn) -> Result<Places, CaptureError> {
    let visiting = turn.environments().map(|(it, cwd)| visit(capturer, it.as_ref(), cwd));
    let mut places = Places { all: Vec::new(), global: None, visits: BTreeMap::new() };
    for (place, visit) in try_join_all(visiting).await? {
        places.visits.insert(place.name.clone(), visit);
        places.all.push(place);
    }
    if let Some(folder) = &capturer.sources.global_folder {
        let last = last_visit(capturer, GLOBAL, None).survey;
        let question = Question::global(folder, &capturer.sources.docs);
        let survey = Survey::refresh(last, &Unrestricted, question).await.ok();
        places.global = survey.as_ref().map(|survey| survey.scan.clone());
        places.visits.insert(GLOBAL.to_owned(), Visit { survey, mark: None });
    }
    Ok(places)
}

async fn visit(
    capturer: &Capturer,
    environment: &dyn Environment,
    cwd: &Path,
) -> Result<(Place, Visit), CaptureError> {
    let (name, required) = (environment.name(), environment.is_required());
    let readiness = environment.readiness();
    if required && readiness != Readiness::Ready {
        environment.started().await;
    } else if readiness == Readiness::Starting && capturer.visits.is_none() {
        let _ = timeout(capturer.sources.grace, environment.started()).await;
    }

    let mut visit = last_visit(capturer, name, Some(cwd));
    let mut place = Place {
        name: name.to_owned(),
        cwd: cwd.to_owned(),
        readiness: environment.readiness(),
        scan: None,
        changes: FileChanges::default(),
    };
    if place.readiness == Readiness::Ready {
        let mut looked = look(capturer, environment, &mut place, &mut visit).await;
        if looked.is_err() && required {
            // The link broke just now, and may be on its way back.
            environment.started().await;
            looked = look(capturer, environment, &mut place, &mut visit).await;
        }
        if let Err(EnvironmentError(reason)) = looked {
            place.readiness = Readiness::Failed(reason);
        }
    }
    match place.readiness {
        Readiness::Failed(reason) if required => {
            Err(CaptureError::Environment { name: place.name, reason })
        }
        _ => Ok((place, visit)),
    }
}

async fn look(
    capturer: &Capturer,
    environment: &dyn Environment,
    place: &mut Place,
    visit: &mut Visit,
) -> Result<(), EnvironmentError> {
    let question = Question::project(
        &place.cwd,
        environment.home(),
        &capturer.sources.docs,
        capturer.files_seen.folders(&place.name),
        capturer.memory.folders.get(&place.name),
    );
    let survey = Survey::refresh(visit.survey.clone(), environment, question).await?;
    place.scan = Some(survey.scan.clone());
    visit.survey = Some(survey);
    let changes = match capturer.resumed_after.filter(|_| capturer.visits.is_none()) {
        Some(time) => environment.changes_after(time).await,
        None => environment.changes(visit.mark).await,
    };
    if let Some(changes) = changes {
        visit.mark = Some(changes.mark);
        place.changes = changes;
    }
    Ok(())
}

/// A new Turn may have moved the environment to another directory, where the last visit is void.
fn last_visit(capturer: &Capturer, name: &str, cwd: Option<&Path>) -> Visit {
    let visit = capturer.visits.as_ref().and_then(|visits| visits.get(name));
    let is_here = |survey: &Arc<Survey>| cwd.is_none_or(|cwd| survey.is_of(cwd));
    visit.filter(|visit| visit.survey.as_ref().is_some_and(is_here)).cloned().unwrap_or_default()
}
