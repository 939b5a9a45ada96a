//! Reads a project's instructions, skills and plugins through an environment's probes.

mod discovery;
mod git;
mod instructions;
mod plugin;
mod skill;
mod survey;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use turn_core::{EnvironmentError, Finding, Probe};

use self::survey::Prober;
pub use self::{
    instructions::{Instructions, ProjectDocs},
    plugin::Plugin,
    skill::Skill,
};
pub(crate) use self::{skill::mentioned_skills, survey::Survey};

/// What one environment's files say.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Scan {
    pub(crate) root: PathBuf,
    pub(crate) branch: Option<String>,
    pub(crate) instructions: Vec<Instructions>,
    /// The folders off the way from the root to the directory whose instructions are in.
    pub(crate) nested_folders: Vec<PathBuf>,
    pub(crate) capability_roots: Vec<PathBuf>,
    pub(crate) skills: Vec<Skill>,
    pub(crate) plugins: Vec<Plugin>,
    pub(crate) warnings: Vec<String>,
}

/// What to scan.
pub(crate) struct Question<'a> {
    folder: &'a Path,
    docs: &'a ProjectDocs,
    /// There is none for the folder of global instructions.
    project: Option<Project>,
    /// Folders whose instructions came in before this session was resumed.
    remembered: Option<&'a BTreeSet<PathBuf>>,
}

#[derive(Debug)]
struct Project {
    home: Option<PathBuf>,
    touched: Arc<BTreeSet<PathBuf>>,
}

impl PartialEq for Project {
    fn eq(&self, other: &Self) -> bool {
        // The set only grows.
        self.home == other.home && self.touched.len() == other.touched.len()
    }
}

impl<'a> Question<'a> {
    pub(crate) fn global(folder: &'a Path, docs: &'a ProjectDocs) -> Self {
        Self { folder, docs, project: None, remembered: None }
    }

    pub(crate) fn project(
        cwd: &'a Path,
        home: Option<PathBuf>,
        docs: &'a ProjectDocs,
        touched: Arc<BTreeSet<PathBuf>>,
        remembered: Option<&'a BTreeSet<PathBuf>>,
    ) -> Self {
        Self { folder: cwd, docs, project: Some(Project { home, touched }), remembered }
    }

    async fn answer(&self, prober: &mut Prober<'_>) -> Result<Scan, EnvironmentError> {
        let mut scan = Scan::default();
        let Some(project) = &self.project else {
            instructions::read(prober, self.docs, &[self.folder], None, &mut scan).await?;
            return Ok(scan);
        };
        let root = self.find_root(prober).await?;
        scan.root = root.to_owned();
        scan.branch = git::branch(prober, root).await?;

        let upwards: Vec<_> =
            self.folder.ancestors().take_while(|it| it.starts_with(root)).collect();
        let touched = project.touched.iter().chain(self.remembered.into_iter().flatten());
        let nested: BTreeSet<&Path> = touched
            .flat_map(|folder| folder.ancestors().take_while(|it| it.starts_with(root)))
            .filter(|folder| !upwards.contains(folder))
            .collect();
        let folders: Vec<_> = upwards.iter().rev().chain(&nested).copied().collect();
        instructions::read(prober, self.docs, &folders, Some(root), &mut scan).await?;
        let with_rules = scan.instructions.iter().filter_map(|file| file.path.parent());
        scan.nested_folders =
            with_rules.filter(|it| nested.contains(it)).map(Path::to_owned).collect();

        let home = project.home.as_deref().filter(|home| !upwards.contains(home));
        discovery::discover(prober, &upwards, home, &mut scan).await?;
        Ok(scan)
    }

    async fn find_root(&self, prober: &mut Prober<'_>) -> Result<&'a Path, EnvironmentError> {
        for folder in self.folder.ancestors() {
            let markers = self.docs.root_markers.iter().map(|it| Probe::Exists(folder.join(it)));
            if prober.ask_all(markers.collect()).await?.contains(&Finding::Exists) {
                return Ok(folder);
            }
        }
        Ok(self.folder)
    }
}
