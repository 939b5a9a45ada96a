//! Looks at every repository after a command, and disarms what the command could have written.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::fs::AtFlags;

use super::{disarm, search};
use crate::{
    files::{
        FileStamp,
        folder::{self, Folder},
        resolve,
        unfinished::Abandoned,
    },
    git::{Repository, hooks_in},
    sandbox::bounds::Bounds,
    workspace::{Settings, Workspace},
};

/// The first field of a sweep's note.
pub(crate) const KIND: &str = "command";

/// How many of the disarmed files the model is told by name.
const MOST_NAMED: usize = 10;

/// What one command could write. All paths are resolved.
#[derive(Debug, Default)]
pub(crate) struct Sweep {
    roots: Vec<PathBuf>,
    temp: Option<PathBuf>,
    sealed: BTreeSet<PathBuf>,
    /// The links that lead to what is sealed.
    pinned_links: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// When the command ended, if that may be long ago. What changed later is not its doing.
    ended_at: Option<SystemTime>,
}

impl Sweep {
    pub(crate) fn new(bounds: &Bounds, home: Option<PathBuf>) -> Self {
        let sealed = bounds.policy.sealed.iter().filter(|path| path.exists());
        let sealed = sealed.chain(&bounds.hidden).cloned().collect();
        let (roots, temp) = (bounds.lasting_roots(), bounds.policy.temp.clone());
        let pinned_links = bounds.pinned.iter().filter(|it| it.is_symlink()).cloned().collect();
        Self { roots, temp, sealed, pinned_links, home, ended_at: None }
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &OsStr> {
        let tagged =
            |tag: &'static str| move |path| [tag.as_ref(), PathBuf::as_path(path).as_os_str()];
        let pairs = (self.roots.iter().flat_map(tagged("root")))
            .chain(self.sealed.iter().flat_map(tagged("sealed")))
            .chain(self.pinned_links.iter().flat_map(tagged("link")))
            .chain(self.home.iter().flat_map(tagged("home")));
        [KIND.as_ref()].into_iter().chain(pairs)
    }

    /// Does the sweep that a process which was killed still owed.
    pub(crate) fn recover(abandoned: Abandoned) -> Option<String> {
        let Abandoned { note, fields, stage } = abandoned;
        let pairs: &[[OsString; 2]] = fields.get(1..).unwrap_or_default().as_chunks().0;
        let all = |wanted: &'static str| {
            pairs.iter().filter(move |[tag, _]| tag == wanted).map(|[_, path]| PathBuf::from(path))
        };
        let noted_at = note.file.metadata().and_then(|it| it.modified()).ok();
        // No end was noted if the machine went down.
        let ended_at =
            if stage > 0 { noted_at } else { booted_at().filter(|it| Some(*it) > noted_at) };
        let [roots, pinned_links] = ["root", "link"].map(|tag| all(tag).collect());
        let (sealed, home) = (all("sealed").collect(), all("home").next());
        let sweep = Self { roots, temp: None, sealed, pinned_links, home, ended_at };
        // The command may have run in another project, which is walked once and not watched.
        let path = sweep.roots.first().cloned().unwrap_or_default();
        let workspace =
            Workspace::new(Settings { path, max_watches: Some(0), ..Settings::default() });
        let news = sweep.run(&workspace, false);
        note.finish();
        news
    }

    /// Gives what the model should know. With `adopts`, new repositories stay open to later commands.
    pub(crate) fn run(&self, workspace: &Workspace, adopts: bool) -> Option<String> {
        let repositories = match workspace.repository_hints(&self.roots) {
            Ok(hints) => search::repositories(&self.roots, &hints),
            Err(error) => return Some(format!("New repositories were not checked: {error}.")),
        };
        let mut names = Vec::new();
        for repository in &repositories {
            self.disarm(repository, &mut |path, outcome| {
                let name =
                    self.roots.first().and_then(|it| path.strip_prefix(it).ok()).unwrap_or(path);
                let trouble = outcome.err().map(|error| format!(" (this failed: {error})"));
                names.push(format!("{name:?}{}", trouble.unwrap_or_default()));
            });
        }
        for repository in repositories.iter().filter(|_| adopts) {
            let _ = self.adopt(repository);
        }
        if names.len() > MOST_NAMED {
            names.splice(MOST_NAMED.., [format!("and {} more", names.len() - MOST_NAMED)]);
        }
        (!names.is_empty()).then(|| {
            format!(
                "Git could run these hooks or settings, which appeared while a sandboxed command \
                 ran, so they were moved to files that end in `.disarmed`: {}.",
                names.join(", ")
            )
        })
    }

    fn disarm(&self, repository: &Repository, tell: &mut impl FnMut(&Path, io::Result<()>)) {
        let Repository { entry, own, common, .. } = repository;
        // No search would find the folder that such a pointer names, if that were filled later.
        for (pointer, target) in [(entry.clone(), own), (own.join("commondir"), common)] {
            let is_astray = pointer != *target && !folder::exists(&target.join("HEAD"));
            if let Some(path) = self.written(&pointer).filter(|_| is_astray) {
                tell(&path, disarm::entry(&path));
            }
        }
        let is_writable = |path: &Path| resolve(path).is_ok_and(|it| self.is_writable(&it.real));
        let mut configs = |files: &[PathBuf]| {
            for path in files.iter().filter_map(|file| self.written(file)) {
                match disarm::config(&path, is_writable) {
                    Ok(false) => {}
                    outcome => tell(&path, outcome.map(drop)),
                }
            }
        };
        // Its own come first, as what they name stops counting once they are disarmed.
        configs(&repository.own_configs());
        let code = repository.code(self.home.as_deref());
        configs(&code.configs);
        for folder in code.hook_folders {
            if !folder.is_dir() && !folder.is_symlink() {
                continue;
            }
            let linked = Some(folder.clone()).filter(|folder| folder.is_symlink());
            for path in
                linked.into_iter().chain(hooks_in(&folder)).filter_map(|it| self.written(&it))
            {
                tell(&path, disarm::entry(&path));
            }
        }
    }

    fn adopt(&self, repository: &Repository) -> Option<()> {
        let (mark, state) = repository.mark();
        let is_new = match repository.history().next() {
            Some(entry) => self.written(entry).is_some() && self.written(&repository.own).is_some(),
            None => true,
        };
        // A repository that the user has opened, or a bare one of theirs, has its config sealed.
        let config = repository.common.join("config");
        let has_own_config = self.written(&config).is_some()
            || !folder::exists(&config) && repository.history().next().is_some();
        if !is_new || !has_own_config || repository.is_made_in_sandbox() {
            return None;
        }
        let mark = resolve(mark.parent()?).ok()?.real.join(mark.file_name()?);
        let _ = folder::remove(&mark, AtFlags::empty());
        let (folder, name) = Folder::around(&mark).ok()?;
        folder.create(name).ok()?.write_all(state.as_bytes()).ok()
    }

    /// The entry at `path`, resolved but for its own name, if the command could have written it.
    fn written(&self, path: &Path) -> Option<PathBuf> {
        let metadata = path.symlink_metadata().ok()?;
        let entry = resolve(path.parent()?).ok()?.real.join(path.file_name()?);
        let is_ours = self.is_writable(&entry)
            && !self.pinned_links.contains(&entry)
            && self.ended_at.is_none_or(|end| FileStamp::changed_at(&metadata) <= end);
        is_ours.then_some(entry)
    }

    fn is_writable(&self, real: &Path) -> bool {
        self.roots.iter().chain(&self.temp).any(|root| real.starts_with(root))
            && !real.ancestors().any(|up| self.sealed.contains(up))
    }
}

fn booted_at() -> Option<SystemTime> {
    let figures = std::fs::read_to_string("/proc/stat").ok()?;
    let seconds = figures.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}
