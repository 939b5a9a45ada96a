//! Searches for skills and plugins, one level of folders at a time.

use std::{
    collections::HashSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use turn_core::{EnvironmentError, Finding, Probe};
use turnstep_text::decode_text;

use super::{
    Plugin, Project, Skill, invocation,
    prober::{Prober, complete_file},
};

/// The folders in which skills and plugins are searched for, relative to a folder of the project or
/// to the home directory.
const CAPABILITY_ROOTS: [&str; 3] = [".agents/skills", ".codex/skills", ".agents/plugins"];

// These four limits apply to each capability root separately.
const MAX_DEPTH: usize = 6;
const MAX_FOLDERS: usize = 2_000;
const MAX_ENTRIES: usize = 20_000;
const MAX_TOTAL_BYTES: usize = 16 * 1024 * 1024;

/// The file in a skill's folder in which Codex keeps the skill's policy.
const POLICY_FILE: &str = "agents/openai.yaml";

/// The maximum size of a skill's file, or of a plugin's JSON file.
pub(super) const MAX_FILE_BYTES: usize = 1024 * 1024;

/// How many files are read before [`MAX_TOTAL_BYTES`] is checked again.
const FILES_PER_BATCH: usize = 64;

/// No more warnings about skipped paths are added once there are this many warnings.
const MAX_WARNINGS: usize = 100;

/// The result of searching one environment for skills and plugins.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Discovery {
    /// The folders among the [`CAPABILITY_ROOTS`] that exist.
    pub(crate) roots: Vec<PathBuf>,
    /// The skills, starting with those nearest to the working directory.
    pub(crate) skills: Vec<Skill>,
    /// The plugins, in the order that they were found.
    pub(crate) plugins: Vec<Plugin>,
    /// The warnings about anything that was skipped.
    pub(crate) warnings: Vec<String>,
}

/// Searches the capability roots of each folder from the working directory up to the project's
/// root, and then those of the home directory.
pub(crate) async fn discover(
    prober: &Prober<'_>,
    Project { root: project_root, cwd_to_root }: &Project<'_>,
) -> Result<Discovery, EnvironmentError> {
    let home = prober.scope.home.as_deref().filter(|home| !cwd_to_root.contains(home));
    let bases = cwd_to_root.iter().copied().chain(home);
    let roots: Vec<_> =
        bases.flat_map(|base| CAPABILITY_ROOTS.map(|root| base.join(root))).collect();
    let findings = prober.inspect(roots.iter().map(|root| list_probe(root)).collect()).await?;
    let mut walk = Walk {
        prober,
        project_root,
        discovery: Discovery::default(),
        visited: HashSet::new(),
        progress: RootProgress::default(),
    };
    for (root, finding) in roots.into_iter().zip(findings) {
        if finding != Finding::Missing {
            walk.search_root(&root).await?;
            walk.discovery.roots.push(root);
        }
    }
    Ok(walk.discovery)
}

fn list_probe(path: &Path) -> Probe {
    Probe::List { path: path.to_owned(), limit: MAX_ENTRIES }
}

/// Returns whether a skill's [`POLICY_FILE`] says that only the user may invoke the skill.
fn policy_is_user_only(policy: &Finding) -> Result<bool, String> {
    match complete_file(policy)? {
        Some(bytes) => invocation::is_user_only(&decode_text(bytes)),
        None => Ok(false),
    }
}

/// A folder that has yet to be searched.
#[derive(Clone)]
struct Folder {
    path: PathBuf,
    /// The name of the plugin that contains the folder, if any.
    plugin: Option<String>,
}

/// A breadth-first search of the capability roots.
struct Walk<'a> {
    prober: &'a Prober<'a>,
    project_root: &'a Path,
    /// What has been found so far.
    discovery: Discovery,
    /// The resolved paths of the folders that have been listed so far, under any root.
    visited: HashSet<PathBuf>,
    /// The progress in the root that is being searched.
    progress: RootProgress,
}

/// The state of the search of one root, including how much of its limits it has used.
#[derive(Default)]
struct RootProgress {
    /// Whether the root is directly in the user's home directory.
    is_in_home: bool,
    /// The number of folders that were listed.
    folders: usize,
    /// The number of subfolders that were taken from those listings.
    entries: usize,
    /// The total size of the skills' files that were read.
    bytes: usize,
    /// Whether a limit caused anything to be skipped.
    hit_limit: bool,
    /// Whether a link that loops has been reported. Only the first one in each root is.
    has_warned_of_loop: bool,
}

impl Walk<'_> {
    /// Searches one capability root, and adds a warning if a limit cut the search short.
    async fn search_root(&mut self, root: &Path) -> Result<(), EnvironmentError> {
        let home = self.prober.scope.home.as_deref();
        let is_in_home =
            home.is_some_and(|home| CAPABILITY_ROOTS.iter().any(|name| home.join(name) == root));
        self.progress = RootProgress { is_in_home, ..RootProgress::default() };
        let mut level = vec![Folder { path: root.to_owned(), plugin: None }];
        for _ in 0..MAX_DEPTH {
            let children = self.next_level(level).await?;
            level = self.collect_skills(children).await?;
        }
        if self.progress.hit_limit || !level.is_empty() {
            self.discovery.warnings.push(format!(
                "{} was searched only in part: the limits are {MAX_DEPTH} levels, {MAX_FOLDERS} \
                 folders, {MAX_ENTRIES} entries and {} MiB",
                root.display(),
                MAX_TOTAL_BYTES / (1024 * 1024)
            ));
        }
        Ok(())
    }

    /// Lists the folders in `level`, and returns as many of their subfolders as the limits allow.
    async fn next_level(
        &mut self,
        mut level: Vec<Folder>,
    ) -> Result<Vec<Folder>, EnvironmentError> {
        self.progress.hit_limit |= self.progress.folders + level.len() > MAX_FOLDERS;
        level.truncate(MAX_FOLDERS - self.progress.folders);
        self.progress.folders += level.len();
        let findings = self
            .prober
            .inspect(level.iter().map(|folder| list_probe(&folder.path)).collect())
            .await?;

        let mut sibling_groups = Vec::new();
        for (folder, finding) in level.into_iter().zip(findings) {
            match finding {
                Finding::Folder { resolved, names, cut }
                    if self.mark_visited(&folder.path, &resolved) =>
                {
                    self.progress.hit_limit |= cut;
                    sibling_groups.push(self.subfolders_to_search(folder, names).await?);
                }
                Finding::Unreadable(reason) => self.warn(&folder.path, &reason),
                _ => {}
            }
        }
        // Put the folders with few subfolders first, so that a huge one cannot use up the limits
        // before the others are searched.
        sibling_groups.sort_by_key(Vec::len);
        let mut children: Vec<_> = sibling_groups.into_iter().flatten().collect();
        self.progress.hit_limit |= self.progress.entries + children.len() > MAX_ENTRIES;
        children.truncate(MAX_ENTRIES - self.progress.entries);
        self.progress.entries += children.len();
        Ok(children)
    }

    /// Records a visit to the folder at `path`, whose real path is `resolved`. Returns `false` if
    /// the folder was visited before, or is a link to one of its own ancestors.
    fn mark_visited(&mut self, path: &Path, resolved: &Path) -> bool {
        let parent = path.parent().unwrap_or(path);
        let is_loop = path != resolved && parent.starts_with(resolved);
        if is_loop && !self.progress.has_warned_of_loop {
            self.progress.has_warned_of_loop = true;
            self.warn(path, "it is a link that loops");
        }
        !is_loop && self.visited.insert(resolved.to_owned())
    }

    /// Returns the subfolders of `folder` to search next, given the `names` of all its subfolders.
    ///
    /// If `folder` is a plugin, this records the plugin and returns only its skill folders.
    /// Otherwise it returns everything except hidden folders and `node_modules`.
    async fn subfolders_to_search(
        &mut self,
        folder: Folder,
        names: Vec<OsString>,
    ) -> Result<Vec<Folder>, EnvironmentError> {
        if folder.plugin.is_none()
            && let Some(plugin) =
                Plugin::read(self.prober, &folder.path, &names, &mut self.discovery.warnings)
                    .await?
        {
            let skill_folder =
                |path: &PathBuf| Folder { path: path.clone(), plugin: Some(plugin.name.clone()) };
            let folders = plugin.skill_folders.iter().map(skill_folder).collect();
            self.discovery.plugins.push(plugin);
            return Ok(folders);
        }
        let is_searched =
            |name: &OsString| !name.as_encoded_bytes().starts_with(b".") && name != "node_modules";
        let child = |name| Folder { path: folder.path.join(name), plugin: folder.plugin.clone() };
        Ok(names.into_iter().filter(is_searched).map(child).collect())
    }

    /// Reads the skill in each of `folders`, and returns the folders that have no `SKILL.md`.
    async fn collect_skills(
        &mut self,
        folders: Vec<Folder>,
    ) -> Result<Vec<Folder>, EnvironmentError> {
        let mut others = Vec::new();
        for batch in folders.chunks(FILES_PER_BATCH) {
            if self.progress.bytes > MAX_TOTAL_BYTES {
                self.progress.hit_limit = true;
                break;
            }
            let batch: Vec<_> = batch.iter().collect();
            let skill_files = self.read_in_each(&batch, "SKILL.md").await?;
            let mut skills = Vec::new();
            for (folder, finding) in batch.into_iter().zip(skill_files) {
                let path = folder.path.join("SKILL.md");
                let parse = |bytes| Skill::parse(&path, bytes, folder.plugin.as_deref());
                match complete_file(&finding).and_then(|bytes| bytes.map(parse).transpose()) {
                    Ok(Some(skill)) => skills.push((folder, skill)),
                    Ok(None) => others.push(folder.clone()),
                    Err(reason) => self.warn(&path, &reason),
                }
            }
            let skill_folders: Vec<_> = skills.iter().map(|(folder, _)| *folder).collect();
            let policies = self.read_in_each(&skill_folders, POLICY_FILE).await?;
            for ((_, mut skill), policy) in skills.into_iter().zip(policies) {
                match policy_is_user_only(&policy) {
                    Ok(is_user_only) => {
                        skill.is_user_only |= is_user_only;
                        self.add_skill(skill);
                    }
                    // The policy may be a restriction, so the skill is not used without it.
                    Err(reason) => {
                        self.warn(&skill.path, &format!("its {POLICY_FILE} is unusable: {reason}"));
                    }
                }
            }
        }
        Ok(others)
    }

    /// Reads the file `name` in each of `folders`.
    ///
    /// A skill's folder may be a link to anywhere. A file in it must resolve inside that folder or
    /// inside the project, so that a cloned repository cannot expose other files. The user's own
    /// skills are exempt, since dotfile managers link each file separately.
    async fn read_in_each(
        &mut self,
        folders: &[&Folder],
        name: &str,
    ) -> Result<Vec<Finding>, EnvironmentError> {
        let read = |folder: &&Folder| {
            let is_users_own = self.progress.is_in_home && folder.plugin.is_none();
            let within = if is_users_own { None } else { Some(folder.path.clone()) };
            Probe::Read { path: folder.path.join(name), limit: MAX_FILE_BYTES, within }
        };
        let mut findings = self.prober.inspect(folders.iter().map(read).collect()).await?;
        for (folder, finding) in folders.iter().zip(&mut findings) {
            if *finding == Finding::Outside {
                let path = folder.path.join(name);
                *finding = self.prober.read(path, MAX_FILE_BYTES, Some(self.project_root)).await?;
            }
            if let Finding::File { bytes, .. } = finding {
                self.progress.bytes += bytes.len();
            }
        }
        Ok(findings)
    }

    /// Adds `skill` unless an identical one was already found. The same skill is often linked into
    /// several roots, and it is for the user alone if any copy says so.
    fn add_skill(&mut self, skill: Skill) {
        let is_duplicate = |known: &&mut Skill| {
            known.name == skill.name
                && known.description == skill.description
                && known.body == skill.body
        };
        match self.discovery.skills.iter_mut().find(is_duplicate) {
            Some(known) => known.is_user_only |= skill.is_user_only,
            None => self.discovery.skills.push(skill),
        }
    }

    /// Adds a warning that `path` was skipped, unless it is a duplicate or there are too many.
    fn warn(&mut self, path: &Path, reason: &str) {
        let warning = format!("{} is left out: {reason}", path.display());
        if self.discovery.warnings.len() < MAX_WARNINGS
            && !self.discovery.warnings.contains(&warning)
        {
            self.discovery.warnings.push(warning);
        }
    }
}
