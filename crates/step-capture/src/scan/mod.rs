//! Reads a project's instructions, skills and plugins through an environment's probes.

pub(crate) mod discovery;
pub(crate) mod git;
pub(crate) mod instructions;
mod invocation;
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

/// The instructions, skills and plugins that were found in one environment.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Scan {
    /// The project's root.
    pub(crate) root: PathBuf,
    /// The checked-out git branch, or a description of a detached `HEAD`.
    pub(crate) branch: Option<String>,
    /// The AGENTS.md files.
    pub(crate) instructions: instructions::InstructionFiles,
    /// The skills and plugins.
    pub(crate) discovery: discovery::Discovery,
}

/// The project that contains the working directory.
pub(crate) struct Project<'a> {
    /// The project's root.
    pub(crate) root: &'a Path,
    /// The folders from the working directory up to the root, including both.
    cwd_to_root: Vec<&'a Path>,
}

impl<'a> Project<'a> {
    /// Finds the project. Its root is the nearest folder that contains one of the `markers`, or the
    /// working directory if no folder does.
    pub(crate) async fn find(
        prober: &'a Prober<'_>,
        markers: &[String],
    ) -> Result<Self, EnvironmentError> {
        let cwd = prober.scope.cwd.as_path();
        let mut cwd_to_root = Vec::new();
        for root in cwd.ancestors() {
            cwd_to_root.push(root);
            let probes = markers.iter().map(|marker| Probe::Exists(root.join(marker)));
            if prober.inspect(probes.collect()).await?.contains(&Finding::Exists) {
                return Ok(Self { root, cwd_to_root });
            }
        }
        Ok(Self { root: cwd, cwd_to_root: vec![cwd] })
    }
}
