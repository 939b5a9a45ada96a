//! AGENTS.md files: at most one a folder, all within one budget.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use turn_core::{EnvironmentError, Finding, Probe};

use super::{
    CachedScan, Project, Scan, Scope,
    prober::{Prober, whole},
};
use crate::{Sources, decode_text};

/// One file of instructions.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instructions {
    /// Where it is.
    pub path: PathBuf,
    /// What it says.
    pub text: Arc<str>,
    /// Whether the size limit cut it short.
    pub is_cut: bool,
}

/// How a project's instructions are found. Start from the default and set what differs.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProjectDocs {
    /// The nearest folder that holds one of these is the project's root. The default is `.git`.
    pub root_markers: Vec<String>,
    /// Names to try in a folder after `AGENTS.override.md` and `AGENTS.md`.
    pub fallback_names: Vec<String>,
    /// How much text a project's files may hold together. The default is 32 KiB, and 0 reads none.
    pub max_bytes: usize,
}

impl Default for ProjectDocs {
    fn default() -> Self {
        Self { root_markers: vec![".git".to_owned()], fallback_names: vec![], max_bytes: 32 * 1024 }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Found {
    pub(crate) files: Vec<Instructions>,
    /// The folders off the way from the root to the directory whose instructions are in.
    pub(crate) subfolders: Vec<PathBuf>,
    pub(crate) warnings: Vec<String>,
}

/// Reads from the root down to the directory, and then the subfolders that a file tool has been in.
/// `remembered` are those whose instructions came in before this session was resumed.
pub(crate) async fn of_project(
    prober: &Prober<'_>,
    Project { root, upwards }: &Project<'_>,
    docs: &ProjectDocs,
    remembered: Option<&BTreeSet<PathBuf>>,
) -> Result<Found, EnvironmentError> {
    let touched = prober.scope.touched.iter().chain(remembered.into_iter().flatten());
    let subfolders: BTreeSet<&Path> = touched
        .flat_map(|folder| folder.ancestors().take_while(|it| it.starts_with(root)))
        .filter(|folder| !upwards.contains(folder))
        .collect();
    let folders: Vec<_> = upwards.iter().rev().chain(&subfolders).copied().collect();
    let mut found = read(prober, docs, &folders, Some(root)).await?;
    let with_rules = found.files.iter().filter_map(|file| file.path.parent());
    found.subfolders = with_rules.filter(|it| subfolders.contains(it)).map(Into::into).collect();
    Ok(found)
}

/// Reads the user's own instructions, which hold in every project.
pub(crate) async fn global(
    sources: &Sources,
    last: Option<Arc<CachedScan>>,
) -> Option<Arc<CachedScan>> {
    let (environment, folder) = sources.global.as_ref()?;
    let prober = Prober::new(&**environment, Scope::default(), last).await.ok()?;
    if let Some(scan) = prober.unchanged() {
        return Some(scan);
    }
    let instructions = read(&prober, &sources.docs, &[folder], None).await.ok()?;
    Some(prober.cache(Scan { instructions, ..Scan::default() }))
}

/// Reads the first file with any text in each of `folders`. With no `root`, they are the user's
/// own, and their links may lead anywhere.
async fn read(
    prober: &Prober<'_>,
    docs: &ProjectDocs,
    folders: &[&Path],
    root: Option<&Path>,
) -> Result<Found, EnvironmentError> {
    let (fallbacks, budget) = match root {
        Some(_) if docs.max_bytes == 0 => return Ok(Found::default()),
        Some(_) => (&docs.fallback_names[..], docs.max_bytes),
        None => (&[][..], docs.max_bytes.max(ProjectDocs::default().max_bytes)),
    };
    let names =
        ["AGENTS.override.md", "AGENTS.md"].into_iter().chain(fallbacks.iter().map(String::as_str));
    let paths: Vec<_> =
        folders.iter().flat_map(|it| names.clone().map(|name| it.join(name))).collect();
    // The budget is for text. A line end can take four bytes in the file: UTF-16 with CRLF.
    let limit = budget.saturating_mul(4).saturating_add(8);
    let probe =
        |path: &PathBuf| Probe::Read { path: path.clone(), limit, within: root.map(Into::into) };
    let findings = prober.ask_all(paths.iter().map(probe).collect()).await?;

    let (mut found, mut left) = (Found::default(), budget);
    let candidates: Vec<_> = paths.into_iter().zip(findings).collect();
    for folder in candidates.chunks(names.count()) {
        let Some((path, text, has_more)) = first_with_text(folder, &mut found.warnings) else {
            continue;
        };
        let kept = &text[..text.floor_char_boundary(left)];
        let is_cut = has_more || kept.len() < text.len();
        if is_cut {
            found.warnings.push(format!(
                "{} is cut short: instructions may hold {budget} bytes in all (project_doc_max_bytes)",
                path.display()
            ));
        }
        left -= kept.len();
        found.files.push(Instructions { path: path.clone(), text: kept.into(), is_cut });
    }
    Ok(found)
}

fn first_with_text<'a>(
    candidates: &'a [(PathBuf, Finding)],
    warnings: &mut Vec<String>,
) -> Option<(&'a PathBuf, String, bool)> {
    candidates.iter().find_map(|(path, finding)| {
        if let Finding::File { bytes, cut } = finding {
            let text = decode_text(bytes).trim_end().to_owned();
            return (*cut || !text.is_empty()).then_some((path, text, *cut));
        }
        warnings.extend(
            whole(finding).err().map(|why| format!("{} is left out: {why}", path.display())),
        );
        None
    })
}
