//! AGENTS.md files: at most one a folder, all within one budget.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use turn_core::{EnvironmentError, Finding, Probe};

use super::{
    Scan,
    survey::{Prober, whole},
};
use crate::decode_text;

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

/// Reads the first file with any text in each of `folders`. With no `root`, they are the user's
/// own, and their links may lead anywhere.
pub(super) async fn read(
    prober: &mut Prober<'_>,
    docs: &ProjectDocs,
    folders: &[&Path],
    root: Option<&Path>,
    scan: &mut Scan,
) -> Result<(), EnvironmentError> {
    let (fallbacks, budget) = match root {
        Some(_) if docs.max_bytes == 0 => return Ok(()),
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

    let mut left = budget;
    let candidates: Vec<_> = paths.into_iter().zip(findings).collect();
    for folder in candidates.chunks(names.count()) {
        let Some((path, text, has_more)) = first_with_text(folder, &mut scan.warnings) else {
            continue;
        };
        let kept = &text[..text.floor_char_boundary(left)];
        let is_cut = has_more || kept.len() < text.len();
        if is_cut {
            scan.warnings.push(format!(
                "{} is cut short: instructions may hold {budget} bytes in all (project_doc_max_bytes)",
                path.display()
            ));
        }
        left -= kept.len();
        scan.instructions.push(Instructions { path: path.clone(), text: kept.into(), is_cut });
    }
    Ok(())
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
