//! Reads AGENTS.md files: at most one from each folder, within a shared size limit.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use turn_core::{EnvironmentError, Finding, Probe};
use turnstep_text::decode_text;

use super::{
    CachedScan, Project, Scan, Scope,
    prober::{Prober, complete_file},
};
use crate::Sources;

/// The most bytes of a file that can decode to one byte of text.
const MAX_FILE_BYTES_PER_TEXT_BYTE: usize = 4;
/// Extra bytes to read, which leave room for a byte order mark and a final line ending.
const READ_MARGIN_BYTES: usize = 8;

/// One file of instructions.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instructions {
    /// The file's path.
    pub path: PathBuf,
    /// The file's text.
    pub text: Arc<str>,
    /// Whether the text was truncated to fit the size limit.
    pub is_cut: bool,
}

/// The rules for finding a project's instructions. Start from the default, and set the fields that
/// differ.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProjectDocs {
    /// The names that mark a project's root, which is the nearest folder that contains one of them.
    /// The default is `.git`.
    pub root_markers: Vec<String>,
    /// The file names to try in a folder after `AGENTS.override.md` and `AGENTS.md`.
    pub fallback_names: Vec<String>,
    /// The maximum total size of a project's instructions. The default is 32 KiB. With 0, no
    /// project file is read.
    pub max_bytes: usize,
}

impl Default for ProjectDocs {
    fn default() -> Self {
        Self { root_markers: vec![".git".to_owned()], fallback_names: vec![], max_bytes: 32 * 1024 }
    }
}

/// The result of reading the instructions in a list of folders.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct InstructionFiles {
    /// The files, the most general first.
    pub(crate) files: Vec<Instructions>,
    /// The folders that supplied a file, other than those between the root and the working
    /// directory.
    pub(crate) subfolders: Vec<PathBuf>,
    /// The warnings about files that were truncated or skipped.
    pub(crate) warnings: Vec<String>,
}

/// Reads the instructions from the root down to the working directory, and then those in the
/// subfolders that a file tool has used.
///
/// `remembered` lists the subfolders whose instructions were loaded earlier, which includes the
/// time before the session was resumed.
pub(crate) async fn read_project(
    prober: &Prober<'_>,
    Project { root, cwd_to_root }: &Project<'_>,
    docs: &ProjectDocs,
    remembered: Option<&BTreeSet<PathBuf>>,
) -> Result<InstructionFiles, EnvironmentError> {
    let touched = prober.scope.touched_folders.iter().chain(remembered.into_iter().flatten());
    let subfolders: BTreeSet<&Path> = touched
        .flat_map(|folder| folder.ancestors().take_while(|ancestor| ancestor.starts_with(root)))
        .filter(|folder| !cwd_to_root.contains(folder))
        .collect();
    let folders: Vec<_> = cwd_to_root.iter().rev().chain(&subfolders).copied().collect();
    let mut found = read_folders(prober, docs, &folders, Some(root)).await?;
    let with_instructions = found.files.iter().filter_map(|file| file.path.parent());
    found.subfolders =
        with_instructions.filter(|folder| subfolders.contains(folder)).map(Into::into).collect();
    Ok(found)
}

/// Reads the user's global instructions, which apply in every project. Returns `None` if none are
/// configured or their environment is unreachable.
pub(crate) async fn read_global(
    sources: &Sources,
    last: Option<Arc<CachedScan>>,
) -> Option<Arc<CachedScan>> {
    let (environment, folder) = sources.global_instructions.as_ref()?;
    let prober = Prober::new(&**environment, Scope::default(), last).await.ok()?;
    if let Some(scan) = prober.unchanged_scan() {
        return Some(scan);
    }
    let instructions = read_folders(&prober, &sources.docs, &[folder], None).await.ok()?;
    Some(prober.cache(Scan { instructions, ..Scan::default() }))
}

/// Reads the first instruction file that contains text in each of `folders`.
///
/// If `root` is set, every file must resolve inside it. Otherwise the files are the user's global
/// instructions, and may be links to anywhere.
async fn read_folders(
    prober: &Prober<'_>,
    docs: &ProjectDocs,
    folders: &[&Path],
    root: Option<&Path>,
) -> Result<InstructionFiles, EnvironmentError> {
    let (fallbacks, budget) = match root {
        Some(_) if docs.max_bytes == 0 => return Ok(InstructionFiles::default()),
        Some(_) => (&docs.fallback_names[..], docs.max_bytes),
        None => (&[][..], docs.max_bytes.max(ProjectDocs::default().max_bytes)),
    };
    let names =
        ["AGENTS.override.md", "AGENTS.md"].into_iter().chain(fallbacks.iter().map(String::as_str));
    let paths: Vec<_> =
        folders.iter().flat_map(|folder| names.clone().map(|name| folder.join(name))).collect();
    // The budget counts decoded text, but a file can be larger than its text. In UTF-16 with CRLF
    // line endings, one newline takes four bytes.
    let limit =
        budget.saturating_mul(MAX_FILE_BYTES_PER_TEXT_BYTE).saturating_add(READ_MARGIN_BYTES);
    let probe =
        |path: &PathBuf| Probe::Read { path: path.clone(), limit, within: root.map(Into::into) };
    let findings = prober.inspect(paths.iter().map(probe).collect()).await?;

    let mut found = InstructionFiles::default();
    let mut remaining = budget;
    let candidates: Vec<_> = paths.into_iter().zip(findings).collect();
    for folder_candidates in candidates.chunks(names.count()) {
        let Some((path, text, has_more)) = first_with_text(folder_candidates, &mut found.warnings)
        else {
            continue;
        };
        let kept = &text[..text.floor_char_boundary(remaining)];
        let is_cut = has_more || kept.len() < text.len();
        if is_cut {
            found.warnings.push(format!(
                "{} is cut short: instructions may hold {budget} bytes in all (project_doc_max_bytes)",
                path.display()
            ));
        }
        remaining -= kept.len();
        found.files.push(Instructions { path: path.clone(), text: kept.into(), is_cut });
    }
    Ok(found)
}

/// Returns the path and text of the first candidate that contains text, and whether the read limit
/// truncated it. Adds a warning for each unreadable candidate before that one.
fn first_with_text<'a>(
    candidates: &'a [(PathBuf, Finding)],
    warnings: &mut Vec<String>,
) -> Option<(&'a PathBuf, String, bool)> {
    candidates.iter().find_map(|(path, finding)| {
        if let Finding::File { bytes, cut } = finding {
            let text = decode_text(bytes).trim_end().to_owned();
            return (*cut || !text.is_empty()).then_some((path, text, *cut));
        }
        if let Err(reason) = complete_file(finding) {
            warnings.push(format!("{} is left out: {reason}", path.display()));
        }
        None
    })
}
