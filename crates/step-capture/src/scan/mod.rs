//! Reads a project's instructions, skills and plugins through an environment's probes.

pub(crate) mod discovery;
pub(crate) mod git;
pub(crate) mod instructions;
mod plugin;
mod prober;
mod skill;

use std::path::{Path, PathBuf};

use turn_core::{EnvironmentError, Finding, Probe};

pub use self::{
    instructions::{Instructions, ProjectDocs},
    plugin::Plugin,
    skill::Skill,
};
pub(crate) use self::{
    prober::{CachedScan, Prober, Scope},
    skill::mentioned_skills,
};

/// What one environment's files say.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Scan {
    pub(crate) root: PathBuf,
    pub(crate) branch: Option<String>,
    pub(crate) instructions: instructions::Found,
    pub(crate) discovery: discovery::Found,
}

/// The folders of the project that the working directory lies in.
pub(crate) struct Project<'a> {
    pub(crate) root: &'a Path,
    /// From the working directory to the root.
    upwards: Vec<&'a Path>,
}

impl<'a> Project<'a> {
    /// The root is the nearest folder that holds one of the `markers`, or else the directory.
    pub(crate) async fn find(
        prober: &'a Prober<'_>,
        markers: &[String],
    ) -> Result<Self, EnvironmentError> {
        let (cwd, mut upwards) = (prober.scope.cwd.as_path(), Vec::new());
        for root in cwd.ancestors() {
            upwards.push(root);
            let markers = markers.iter().map(|marker| Probe::Exists(root.join(marker)));
            if prober.ask_all(markers.collect()).await?.contains(&Finding::Exists) {
                return Ok(Self { root, upwards });
            }
        }
        Ok(Self { root: cwd, upwards: vec![cwd] })
    }
}
