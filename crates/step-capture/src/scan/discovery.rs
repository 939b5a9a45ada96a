//! Walks the capability roots for skills and plugins, a level at a time.

use std::{
    collections::HashSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use turn_core::{EnvironmentError, Finding, Probe};

use super::{
    Plugin, Scan, Skill,
    survey::{Prober, whole},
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

/// `upwards` runs from the working directory to the project's root.
pub(super) async fn discover(
    prober: &mut Prober<'_>,
    upwards: &[&Path],
    home: Option<&Path>,
    scan: &mut Scan,
) -> Result<(), EnvironmentError> {
    let bases = upwards.iter().copied().chain(home);
    let roots: Vec<_> = bases.flat_map(|base| ROOTS.map(|root| base.join(root))).collect();
    let findings = prober.ask_all(roots.iter().map(|root| list(root)).collect()).await?;
    let mut listed = HashSet::new();
    for (root, finding) in roots.into_iter().zip(findings) {
        if finding != Finding::Missing {
            let mut walk = Walk::new(prober, scan, &mut listed);
            walk.run(&root).await?;
            scan.capability_roots.push(root);
        }
    }
    Ok(())
}

fn list(path: &Path) -> Probe {
    Probe::List { path: path.to_owned(), limit: MOST_ENTRIES }
}

/// A folder to look at, and the plugin that it is part of.
#[derive(Clone)]
struct Spot {
    path: PathBuf,
    plugin: Option<String>,
}

struct Walk<'a, 'b> {
    prober: &'a mut Prober<'b>,
    scan: &'a mut Scan,
    /// The resolved paths of the folders listed so far, under any root.
    listed: &'a mut HashSet<PathBuf>,
    folders: usize,
    entries: usize,
    bytes: usize,
    is_cut: bool,
    has_loop: bool,
}

impl<'a, 'b> Walk<'a, 'b> {
    fn new(
        prober: &'a mut Prober<'b>,
        scan: &'a mut Scan,
        listed: &'a mut HashSet<PathBuf>,
    ) -> Self {
        Self {
            prober,
            scan,
            listed,
            folders: 0,
            entries: 0,
            bytes: 0,
            is_cut: false,
            has_loop: false,
        }
    }

    async fn run(&mut self, root: &Path) -> Result<(), EnvironmentError> {
        let mut level = vec![Spot { path: root.to_owned(), plugin: None }];
        for _ in 0..DEEPEST {
            let children = self.children(level).await?;
            level = self.take_skills(children).await?;
        }
        if self.is_cut || !level.is_empty() {
            self.scan.warnings.push(format!(
                "{} was searched only in part: the limits are {DEEPEST} levels, {MOST_FOLDERS} \
                 folders, {MOST_ENTRIES} entries and {} MiB",
                root.display(),
                MOST_BYTES >> 20
            ));
        }
        Ok(())
    }

    async fn children(&mut self, mut level: Vec<Spot>) -> Result<Vec<Spot>, EnvironmentError> {
        self.is_cut |= self.folders + level.len() > MOST_FOLDERS;
        level.truncate(MOST_FOLDERS - self.folders);
        self.folders += level.len();
        let findings = self.prober.ask_all(level.iter().map(|it| list(&it.path)).collect()).await?;

        let mut families = Vec::new();
        for (spot, finding) in level.into_iter().zip(findings) {
            match finding {
                Finding::Folder { resolved, names, cut } if self.is_new(&spot.path, &resolved) => {
                    self.is_cut |= cut;
                    families.push(self.family(spot, names).await?);
                }
                Finding::Unreadable(why) => self.warn(&spot.path, &why),
                _ => {}
            }
        }
        // Small families go first, so that a huge one uses up the limits after them.
        families.sort_by_key(Vec::len);
        let mut children: Vec<_> = families.into_iter().flatten().collect();
        self.is_cut |= self.entries + children.len() > MOST_ENTRIES;
        children.truncate(MOST_ENTRIES - self.entries);
        self.entries += children.len();
        Ok(children)
    }

    fn is_new(&mut self, path: &Path, resolved: &Path) -> bool {
        let parent = path.parent().unwrap_or(path);
        let is_loop = path != resolved && parent.starts_with(resolved);
        if is_loop && !std::mem::replace(&mut self.has_loop, true) {
            self.warn(path, "it is a link that loops");
        }
        !is_loop && self.listed.insert(resolved.to_owned())
    }

    /// In a plugin, only the folders that it names for skills are looked at.
    async fn family(
        &mut self,
        spot: Spot,
        names: Vec<OsString>,
    ) -> Result<Vec<Spot>, EnvironmentError> {
        if spot.plugin.is_none()
            && let Some(plugin) =
                Plugin::read(self.prober, &spot.path, &names, &mut self.scan.warnings).await?
        {
            let spot =
                |path: &PathBuf| Spot { path: path.clone(), plugin: Some(plugin.name.clone()) };
            let spots = plugin.skill_folders.iter().map(spot).collect();
            self.scan.plugins.push(plugin);
            return Ok(spots);
        }
        let wanted =
            |name: &OsString| !name.as_encoded_bytes().starts_with(b".") && name != "node_modules";
        let child = |name| Spot { path: spot.path.join(name), plugin: spot.plugin.clone() };
        Ok(names.into_iter().filter(wanted).map(child).collect())
    }

    /// Gives the folders that are no skills.
    async fn take_skills(&mut self, spots: Vec<Spot>) -> Result<Vec<Spot>, EnvironmentError> {
        let mut others = Vec::new();
        for batch in spots.chunks(BATCH) {
            if self.bytes > MOST_BYTES {
                self.is_cut = true;
                break;
            }
            // A skill's folder may be a link to anywhere, but its file must then be in that folder.
            let read = |spot: &Spot| Probe::Read {
                path: spot.path.join("SKILL.md"),
                limit: LARGEST_FILE,
                within: Some(spot.path.clone()),
            };
            let findings = self.prober.ask_all(batch.iter().map(read).collect()).await?;
            for (spot, mut finding) in batch.iter().zip(findings) {
                let path = spot.path.join("SKILL.md");
                if finding == Finding::Outside {
                    finding =
                        self.prober.read(path.clone(), LARGEST_FILE, Some(&self.scan.root)).await?;
                }
                if let Finding::File { bytes, .. } = &finding {
                    self.bytes += bytes.len();
                }
                let parse = |bytes| Skill::parse(&path, bytes, spot.plugin.as_deref());
                match whole(&finding).and_then(|bytes| bytes.map(parse).transpose()) {
                    Ok(Some(skill)) => self.add(skill),
                    Ok(None) => others.push(spot.clone()),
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
        if !self.scan.skills.iter().any(is_twin) {
            self.scan.skills.push(skill);
        }
    }

    fn warn(&mut self, path: &Path, why: &str) {
        let warning = format!("{} is left out: {why}", path.display());
        if self.scan.warnings.len() < 100 && !self.scan.warnings.contains(&warning) {
            self.scan.warnings.push(warning);
        }
    }
}
