//! Checks every repository after a command, and disarms the hooks and settings that the command
//! could have written.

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
    failure::list_names,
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

/// The maximum number of disarmed files that the message for the model lists by name.
const MAX_LISTED_FILES: usize = 10;

/// The check that follows one command. It records where the command could write, as resolved paths.
#[derive(Debug, Default)]
pub(crate) struct Sweep {
    roots: Vec<PathBuf>,
    temp: Option<PathBuf>,
    sealed: BTreeSet<PathBuf>,
    /// The symbolic links on the way to sealed paths, which the command could not replace.
    pinned_links: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// When the command ended, if the sweep may run much later. The command cannot have caused any
    /// change after this time.
    ended_at: Option<SystemTime>,
}

impl Sweep {
    pub(crate) fn new(bounds: &Bounds, home: Option<PathBuf>) -> Self {
        let sealed = bounds.policy.sealed.iter().filter(|path| path.exists());
        let sealed = sealed.chain(&bounds.hidden).cloned().collect();
        let roots = bounds.lasting_roots();
        let temp = bounds.policy.temp.clone();
        let pinned_links =
            bounds.pinned.iter().filter(|entry| entry.is_symlink()).cloned().collect();
        Self { roots, temp, sealed, pinned_links, home, ended_at: None }
    }

    /// Returns the fields of the note from which [`recover`](Self::recover) can rebuild this sweep:
    /// [`KIND`], followed by pairs of a tag and a path.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &OsStr> {
        let tagged =
            |tag: &'static str| move |path| [tag.as_ref(), PathBuf::as_path(path).as_os_str()];
        let pairs = (self.roots.iter().flat_map(tagged("root")))
            .chain(self.sealed.iter().flat_map(tagged("sealed")))
            .chain(self.pinned_links.iter().flat_map(tagged("link")))
            .chain(self.home.iter().flat_map(tagged("home")));
        [KIND.as_ref()].into_iter().chain(pairs)
    }

    /// Runs the sweep for a command whose parent process was killed before it could do so.
    pub(crate) fn recover(abandoned: Abandoned) -> Option<String> {
        let Abandoned { note, fields, stage } = abandoned;
        let pairs: &[[OsString; 2]] = fields.get(1..).unwrap_or_default().as_chunks().0;
        let paths_tagged = |wanted: &'static str| {
            pairs.iter().filter(move |[tag, _]| tag == wanted).map(|[_, path]| PathBuf::from(path))
        };
        let noted_at = note.file.metadata().and_then(|metadata| metadata.modified()).ok();
        // The note does not record the command's end if the machine went down. In that case, the
        // command had ended by the time of the next boot.
        let ended_at =
            if stage > 0 { noted_at } else { booted_at().filter(|boot| Some(*boot) > noted_at) };
        let sweep = Self {
            roots: paths_tagged("root").collect(),
            temp: None,
            sealed: paths_tagged("sealed").collect(),
            pinned_links: paths_tagged("link").collect(),
            home: paths_tagged("home").next(),
            ended_at,
        };
        // The command may have run in another project, so the folder is walked once and not
        // watched.
        let path = sweep.roots.first().cloned().unwrap_or_default();
        let workspace =
            Workspace::new(Settings { path, max_watches: Some(0), ..Settings::default() });
        let news = sweep.run(&workspace, false);
        note.finish();
        news
    }

    /// Disarms what the command could have written, and returns a message for the model if there is
    /// anything to report. If `adopts` is true, new repositories stay writable for later commands.
    pub(crate) fn run(&self, workspace: &Workspace, adopts: bool) -> Option<String> {
        let repositories = match workspace.repository_hints(&self.roots) {
            Ok(hints) => search::repositories(&self.roots, &hints),
            Err(error) => return Some(format!("New repositories were not checked: {error}.")),
        };
        let mut names = Vec::new();
        for repository in &repositories {
            self.disarm(repository, &mut |path, outcome| {
                let relative = self.roots.first().and_then(|root| path.strip_prefix(root).ok());
                let name = relative.unwrap_or(path);
                let failure = outcome.err().map(|error| format!(" (this failed: {error})"));
                names.push(format!("{name:?}{}", failure.unwrap_or_default()));
            });
        }
        if adopts {
            for repository in &repositories {
                let _ = self.adopt(repository);
            }
        }
        (!names.is_empty()).then(|| {
            format!(
                "Git could run these hooks or settings, which appeared while a sandboxed command \
                 ran, so they were moved to files that end in `.disarmed`: {}.",
                list_names(names, MAX_LISTED_FILES)
            )
        })
    }

    /// Disarms one repository, and calls `report` with the outcome for each file that needed it.
    fn disarm(&self, repository: &Repository, report: &mut impl FnMut(&Path, io::Result<()>)) {
        let Repository { entry, own, common, .. } = repository;
        // A `.git` or `commondir` file that points to a folder without a repository is disarmed. If
        // that folder were filled in later, no search would find it.
        for (pointer, target) in [(entry.clone(), own), (own.join("commondir"), common)] {
            let is_dangling = pointer != *target && !folder::exists(&target.join("HEAD"));
            if let Some(path) = self.entry_if_written(&pointer).filter(|_| is_dangling) {
                report(&path, disarm::entry(&path));
            }
        }
        let is_writable =
            |path: &Path| resolve(path).is_ok_and(|resolved| self.is_writable(&resolved.real));
        let mut disarm_configs = |files: &[PathBuf]| {
            for path in files.iter().filter_map(|file| self.entry_if_written(file)) {
                match disarm::config(&path, is_writable) {
                    Ok(false) => {}
                    outcome => report(&path, outcome.map(drop)),
                }
            }
        };
        // The repository's own configs come first, because the files that they refer to no longer
        // matter once they are disarmed.
        disarm_configs(&repository.own_configs());
        let code = repository.code(self.home.as_deref());
        disarm_configs(&code.configs);
        for folder in code.hook_folders {
            if !folder.is_dir() && !folder.is_symlink() {
                continue;
            }
            let link = folder.is_symlink().then(|| folder.clone());
            let entries = link.into_iter().chain(hooks_in(&folder));
            for path in entries.filter_map(|entry| self.entry_if_written(&entry)) {
                report(&path, disarm::entry(&path));
            }
        }
    }

    /// Marks `repository` as made in the sandbox, if the command created it. Returns `None` if no
    /// mark was written.
    fn adopt(&self, repository: &Repository) -> Option<()> {
        let (mark, state) = repository.mark();
        let is_new = match repository.history().next() {
            Some(entry) => {
                self.entry_if_written(entry).is_some()
                    && self.entry_if_written(&repository.own).is_some()
            }
            None => true,
        };
        // The config distinguishes a new repository from one of the user's that is bare or was made
        // writable, because their configs are sealed.
        let config = repository.common.join("config");
        let has_own_config = self.entry_if_written(&config).is_some()
            || !folder::exists(&config) && repository.history().next().is_some();
        if !is_new || !has_own_config || repository.is_made_in_sandbox() {
            return None;
        }
        let mark = resolve(mark.parent()?).ok()?.real.join(mark.file_name()?);
        let _ = folder::remove(&mark, AtFlags::empty());
        let (folder, name) = Folder::around(&mark).ok()?;
        folder.create(name).ok()?.write_all(state.as_bytes()).ok()
    }

    /// Returns the entry at `path` if the command could have written it. The entry's parent is
    /// resolved, but a link at the entry itself is not followed.
    fn entry_if_written(&self, path: &Path) -> Option<PathBuf> {
        let metadata = path.symlink_metadata().ok()?;
        let entry = resolve(path.parent()?).ok()?.real.join(path.file_name()?);
        let is_suspect = self.is_writable(&entry)
            && !self.pinned_links.contains(&entry)
            && self.ended_at.is_none_or(|end| FileStamp::changed_at(&metadata) <= end);
        is_suspect.then_some(entry)
    }

    fn is_writable(&self, real: &Path) -> bool {
        self.roots.iter().chain(&self.temp).any(|root| real.starts_with(root))
            && !real.ancestors().any(|ancestor| self.sealed.contains(ancestor))
    }
}

/// Returns the time at which the system booted.
fn booted_at() -> Option<SystemTime> {
    let statistics = std::fs::read_to_string("/proc/stat").ok()?;
    let seconds = statistics.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}
