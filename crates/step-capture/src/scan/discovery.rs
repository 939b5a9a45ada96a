//! Walks the capability roots for skills and plugins, a level at a time.

use std::{
    collections::HashSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use turn_core::{EnvironmentError, Finding, Probe};

use super::{
    Plugin, Project, Skill,
    prober::{Prober, whole},
};

const ROOTS: [&str; 3] = [".agents/skills", ".codex/skills", ".agents/plugins"];

// These hold for each root.
const DEEPEST: usize = 6;
const MOST_FOLDERS: usize = 2_000;
const MOST_ENTRIES: usize = 20_000;
const MOST_BYTES: usize = 16 * 1024 * 1024;
pub(super) const LARGEST_FILE: usize = 1024 * 1024;

/// How many files are read before the total is checked again.
const BATCH: usize = 64;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Found {
    /// The capability roots that exist.
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) skills: Vec<Skill>,
    pub(crate) plugins: Vec<Plugin>,
    pub(crate) warnings: Vec<String>,
}

/// Looks in each folder from the working directory to the project's root, and then in the home.
pub(crate) async fn discover(
    prober: &Prober<'_>,
    Project { root: project_root, upwards }: &Project<'_>,
) -> Result<Found, EnvironmentError> {
    let home = prober.scope.home.as_deref().filter(|home| !upwards.contains(home));
    let bases = upwards.iter().copied().chain(home);
    let roots: Vec<_> = bases.flat_map(|base| ROOTS.map(|root| base.join(root))).collect();
    let findings = prober.ask_all(roots.iter().map(|root| list(root)).collect()).await?;
    let (found, listed, spent) = Default::default();
    let mut walk = Walk { prober, project_root, found, listed, spent };
    for (root, finding) in roots.into_iter().zip(findings) {
        if finding != Finding::Missing {
            walk.run(&root).await?;
            walk.found.roots.push(root);
        }
    }
    Ok(walk.found)
}

fn list(path: &Path) -> Probe {
    Probe::List { path: path.to_owned(), limit: MOST_ENTRIES }
}

/// A folder to look at, and the plugin that it is part of.
#[derive(Clone)]
struct Folder {
    path: PathBuf,
    plugin: Option<String>,
}

struct Walk<'a> {
    prober: &'a Prober<'a>,
    project_root: &'a Path,
    found: Found,
    /// The resolved paths of the folders listed so far, under any root.
    listed: HashSet<PathBuf>,
    spent: Spent,
}

/// How much of its limits the present root has used.
#[derive(Default)]
struct Spent {
    folders: usize,
    entries: usize,
    bytes: usize,
    is_cut: bool,
    has_loop: bool,
}

impl Walk<'_> {
    async fn run(&mut self, root: &Path) -> Result<(), EnvironmentError> {
        self.spent = Spent::default();
        let mut level = vec![Folder { path: root.to_owned(), plugin: None }];
        for _ in 0..DEEPEST {
            let children = self.children(level).await?;
            level = self.take_skills(children).await?;
        }
        if self.spent.is_cut || !level.is_empty() {
            self.found.warnings.push(format!(
                "{} was searched only in part: the limits are {DEEPEST} levels, {MOST_FOLDERS} \
                 folders, {MOST_ENTRIES} entries and {} MiB",
                root.display(),
                MOST_BYTES >> 20
            ));
        }
        Ok(())
    }

    async fn children(&mut self, mut level: Vec<Folder>) -> Result<Vec<Folder>, EnvironmentError> {
        self.spent.is_cut |= self.spent.folders + level.len() > MOST_FOLDERS;
        level.truncate(MOST_FOLDERS - self.spent.folders);
        self.spent.folders += level.len();
        let findings = self.prober.ask_all(level.iter().map(|it| list(&it.path)).collect()).await?;

        let mut families = Vec::new();
        for (folder, finding) in level.into_iter().zip(findings) {
            match finding {
                Finding::Folder { resolved, names, cut }
                    if self.is_new(&folder.path, &resolved) =>
                {
                    self.spent.is_cut |= cut;
                    families.push(self.family(folder, names).await?);
                }
                Finding::Unreadable(why) => self.warn(&folder.path, &why),
                _ => {}
            }
        }
        // Small families go first, so that a huge one uses up the limits after them.
        families.sort_by_key(Vec::len);
        let mut children: Vec<_> = families.into_iter().flatten().collect();
        self.spent.is_cut |= self.spent.entries + children.len() > MOST_ENTRIES;
        children.truncate(MOST_ENTRIES - self.spent.entries);
        self.spent.entries += children.len();
        Ok(children)
    }

    fn is_new(&mut self, path: &Path, resolved: &Path) -> bool {
        let parent = path.parent().unwrap_or(path);
        let is_loop = path != resolved && parent.starts_with(resolved);
        if is_loop && !std::mem::replace(&mut self.spent.has_loop, true) {
            self.warn(path, "it is a link that loops");
        }
        !is_loop && self.listed.insert(resolved.to_owned())
    }

    /// In a plugin, only the folders that it names for skills are looked at.
    async fn family(
        &mut self,
        folder: Folder,
        names: Vec<OsString>,
    ) -> Result<Vec<Folder>, EnvironmentError> {
        if folder.plugin.is_none()
            && let Some(plugin) =
                Plugin::read(self.prober, &folder.path, &names, &mut self.found.warnings).await?
        {
            let folder =
                |path: &PathBuf| Folder { path: path.clone(), plugin: Some(plugin.name.clone()) };
            let folders = plugin.skill_folders.iter().map(folder).collect();
            self.found.plugins.push(plugin);
            return Ok(folders);
        }
        let wanted =
            |name: &OsString| !name.as_encoded_bytes().starts_with(b".") && name != "node_modules";
        let child = |name| Folder { path: folder.path.join(name), plugin: folder.plugin.clone() };
        Ok(names.into_iter().filter(wanted).map(child).collect())
    }

    /// Gives the folders that are no skills.
    async fn take_skills(&mut self, folders: Vec<Folder>) -> Result<Vec<Folder>, EnvironmentError> {
        let mut others = Vec::new();
        for batch in folders.chunks(BATCH) {
            if self.spent.bytes > MOST_BYTES {
                self.spent.is_cut = true;
                break;
            }
            // A skill's folder may be a link to anywhere, but its file must then be in that folder.
            let read = |folder: &Folder| Probe::Read {
                path: folder.path.join("SKILL.md"),
                limit: LARGEST_FILE,
                within: Some(folder.path.clone()),
            };
            let findings = self.prober.ask_all(batch.iter().map(read).collect()).await?;
            for (folder, mut finding) in batch.iter().zip(findings) {
                let path = folder.path.join("SKILL.md");
                if finding == Finding::Outside {
                    finding = self
                        .prober
                        .read(path.clone(), LARGEST_FILE, Some(self.project_root))
                        .await?;
                }
                if let Finding::File { bytes, .. } = &finding {
                    self.spent.bytes += bytes.len();
                }
                let parse = |bytes| Skill::parse(&path, bytes, folder.plugin.as_deref());
                match whole(&finding).and_then(|bytes| bytes.map(parse).transpose()) {
                    Ok(Some(skill)) => self.add(skill),
                    Ok(None) => others.push(folder.clone()),
                    Err(why) => self.warn(&path, &why),
                }
            }
        }
        Ok(others)
    }

    /// The same skill is often linked into several roots.
    fn add(&mut self, skill: Skill) {
        let is_twin = |it: &Skill| {
            it.name == skill.name
                && (&it.description, &it.body) == (&skill.description, &skill.body)
        };
        if !self.found.skills.iter().any(is_twin) {
            self.found.skills.push(skill);
        }
    }

    fn warn(&mut self, path: &Path, why: &str) {
        let warning = format!("{} is left out: {why}", path.display());
        if self.found.warnings.len() < 100 && !self.found.warnings.contains(&warning) {
            self.found.warnings.push(warning);
        }
    }
}
