//! One repository: where its history lies, and where git looks for code to run.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use super::config::{self, Setting};
use crate::files::{
    folder::{self, read_small},
    links_in, resolve,
};

/// From `git help hooks`.
const HOOKS: &str = "applypatch-msg commit-msg fsmonitor-watchman p4-changelist p4-post-changelist \
    p4-pre-submit p4-prepare-changelist post-applypatch post-checkout post-commit post-index-change \
    post-merge post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit \
    pre-merge-commit pre-push pre-rebase pre-receive prepare-commit-msg proc-receive \
    push-to-checkout reference-transaction sendemail-validate update";

/// How many config files are followed for one repository.
const MOST_CONFIGS: usize = 64;

/// Where builds and package managers put what they fetch.
const BUILD_FOLDERS: &str =
    "_build _deps .build .cache .terraform .tox .venv build deps node_modules target venv";

/// The file, in a repository that a sandboxed command made, with the state that it was left in.
const MARK: &str = "turnstep-made";

/// Whether a folder in which `has` finds these names is one that git can run in.
pub(crate) fn has_the_parts(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("objects") && has("refs") || has("commondir"))
}

/// Returns the repositories that these folders lie in, the nearest first.
pub(crate) fn around<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Vec<Repository> {
    let above = folders.into_iter().flat_map(Path::ancestors);
    above.filter_map(|folder| Repository::of(folder.join(".git"))).collect()
}

/// Returns the resolved folder that holds the history of the repository around `cwd`.
pub(crate) fn history_around(cwd: &Path) -> Option<PathBuf> {
    around([cwd]).first()?.verified_history()
}

/// Returns the config files that git reads in `cwd`, except those that a sandboxed command made.
pub(crate) fn users_configs_in(cwd: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let users = around([cwd]).into_iter().filter(|repository| !repository.is_made_in_sandbox());
    let repositories = users.chain([Repository::elsewhere()]);
    repositories.flat_map(|repository| repository.code(home).configs).collect()
}

/// Returns the settings in those files. The repository's own come before the user's global ones.
pub(crate) fn settings_in(cwd: &Path, home: Option<&Path>) -> Vec<Setting> {
    users_configs_in(cwd, home).iter().flat_map(|file| config::read(file).0).collect()
}

/// Returns the file of patterns that the user ignores in all repositories. It need not exist.
pub(crate) fn global_ignore_file(home: &Path) -> PathBuf {
    let settings = settings_in(Path::new("/"), Some(home));
    match settings.iter().rfind(|setting| setting.name() == "core.excludesfile") {
        Some(setting) => home.join(setting.value.strip_prefix("~/").unwrap_or(&setting.value)),
        None => home.join(".config/git/ignore"),
    }
}

#[derive(Debug)]
pub(crate) struct Repository {
    /// Its `.git`, or the folder itself if it has no working tree.
    pub(crate) entry: PathBuf,
    /// The folder with its `HEAD`. In a worktree or a submodule, `.git` is a file that names this.
    pub(crate) own: PathBuf,
    /// The folder with its config, which worktrees share.
    pub(crate) common: PathBuf,
    is_bare: bool,
}

/// What git reads or runs for a repository. Not all of it exists.
#[derive(Default)]
pub(crate) struct Code {
    pub(crate) configs: Vec<PathBuf>,
    pub(crate) hook_folders: Vec<PathBuf>,
    others: Vec<PathBuf>,
}

impl Repository {
    pub(crate) fn of(dot_git: PathBuf) -> Option<Self> {
        let own = if dot_git.is_dir() { dot_git.clone() } else { follow(&dot_git, b"gitdir: ")? };
        Some(Self { entry: dot_git, is_bare: false, ..Self::bare(own) })
    }

    pub(crate) fn bare(own: PathBuf) -> Self {
        let common = follow(&own.join("commondir"), b"").unwrap_or_else(|| own.clone());
        Self { entry: own.clone(), own, common, is_bare: true }
    }

    /// Stands for the user's repositories outside the roots, whose global hooks may lie inside.
    pub(crate) fn elsewhere() -> Self {
        Self::bare("/dev/null/elsewhere".into())
    }

    /// Builds keep bare repositories as caches and fixtures, so of those only the code is guarded.
    pub(crate) fn history(&self) -> impl Iterator<Item = &Path> {
        let paths = [&self.entry, &self.own, &self.common];
        paths.into_iter().filter(|_| !self.is_bare).map(PathBuf::as_path)
    }

    /// The folder with its history, resolved. A command can write a `.git` that names any other
    /// repository, so one that lies elsewhere must name this working tree in turn.
    pub(crate) fn verified_history(&self) -> Option<PathBuf> {
        let real = |path: &Path| path.canonicalize().ok();
        let (tree, own) = (real(self.entry.parent()?)?, real(&self.own)?);
        if own == tree.join(".git") {
            return Some(own);
        }
        let settings = config::read(&own.join("config")).0;
        let of_submodule =
            settings.iter().rfind(|it| it.name() == "core.worktree").map(|it| own.join(&it.value));
        let of_worktree =
            follow(&own.join("gitdir"), b"").and_then(|it| Some(it.parent()?.to_owned()));
        let is_named =
            of_worktree.or(of_submodule).and_then(|it| real(&it)).is_some_and(|it| it == tree);
        let common = real(&self.common)?;
        let is_its_own = own == common || own.parent() == Some(&common.join("worktrees"));
        (is_named && is_its_own && !tree.starts_with(&common)).then_some(common)
    }

    pub(crate) fn own_configs(&self) -> [PathBuf; 2] {
        [self.common.join("config"), self.own.join("config.worktree")]
    }

    pub(crate) fn code(&self, home: Option<&Path>) -> Code {
        let tree = self.entry.parent().filter(|_| !self.is_bare).unwrap_or(&self.own);
        let mut code = Code {
            configs: self.own_configs().into_iter().chain(users_configs(home)).collect(),
            hook_folders: vec![self.common.join("hooks")],
            others: vec![self.own.join("commondir")],
        };
        for place in 0..MOST_CONFIGS {
            let Some(file) = code.configs.get(place).cloned() else { break };
            for setting in config::read(&file).0.into_iter().filter(|it| !it.value.is_empty()) {
                let from = |base: &Path| match setting.value.strip_prefix("~/").zip(home) {
                    Some((rest, home)) => home.join(rest),
                    None => base.join(&setting.value),
                };
                match setting.name().as_str() {
                    "include.path" | "includeif.path" => {
                        code.configs.extend(file.parent().map(from))
                    }
                    "core.fsmonitor" => {
                        code.others.extend(Some(from(tree)).filter(|it| it.is_file()))
                    }
                    "core.hookspath" => code.hook_folders.push(from(tree)),
                    _ => {}
                }
            }
        }
        // Husky's hooks only run those of the same names in the folder above.
        let husky = code.hook_folders.iter().filter(|folder| folder.ends_with(".husky/_"));
        let husky: Vec<_> = husky.filter_map(|it| it.parent().map(Path::to_owned)).collect();
        code.hook_folders.extend(husky);
        code
    }

    /// Whether a sandboxed command made it, and nobody else has committed to it or configured it.
    pub(crate) fn is_made_in_sandbox(&self) -> bool {
        read_small(&self.own.join(MARK)).is_some_and(|mark| mark == self.state().as_bytes())
    }

    /// Whether it is a clone in a build's folder with nothing of the user's in it, which a clean
    /// build must be able to delete.
    pub(crate) fn is_build_dependency(&self, roots: &[PathBuf]) -> bool {
        let inner = roots
            .iter()
            .filter_map(|root| self.entry.strip_prefix(root).ok())
            .min_by_key(|it| it.as_os_str().len());
        let is_built = |name: &OsStr| BUILD_FOLDERS.split(' ').any(|it| name == it);
        let is_fetched = |line: &str| line.contains("\tclone: ") || line.contains("\tcheckout: ");
        let has_only_fetched = |log: Vec<u8>| String::from_utf8_lossy(&log).lines().all(is_fetched);
        inner.is_some_and(|it| it.iter().any(is_built))
            && self.entry == self.common
            && read_small(&self.own.join("logs/HEAD"))
                .is_some_and(|log| !log.is_empty() && has_only_fetched(log))
            && !self.own.join("refs/stash").exists()
            && !hooks_in(&self.own.join("hooks")).any(|hook| folder::exists(&hook))
            && config::read(&self.own.join("config")).0.iter().all(config::is_harmless)
    }

    pub(crate) fn mark(&self) -> (PathBuf, String) {
        (self.own.join(MARK), self.state())
    }

    fn state(&self) -> String {
        let shared = ["config", "hooks", "objects", "refs/heads"].map(|it| self.common.join(it));
        let stamp = |path: &PathBuf| match fs::symlink_metadata(path) {
            Ok(it) => format!("{} {}.{}\n", it.ino(), it.ctime(), it.ctime_nsec()),
            Err(_) => "none\n".to_owned(),
        };
        shared.iter().chain([&self.own.join("logs/HEAD")]).map(stamp).collect()
    }
}

impl Code {
    /// All that has to be sealed. Of a folder of hooks that `is_too_wide`, that is only the hooks.
    pub(crate) fn paths(self, is_too_wide: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let mut paths = [self.configs, self.others].concat();
        for folder in self.hook_folders {
            if resolve(&folder).is_ok_and(|it| is_too_wide(&it.real)) {
                paths.extend(hooks_in(&folder));
            } else {
                let links = links_in(&folder).filter(|link| link.is_file());
                paths.extend([folder].into_iter().chain(links));
            }
        }
        paths
    }
}

pub(crate) fn hooks_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    HOOKS.split(' ').map(|name| folder.join(name))
}

fn users_configs(home: Option<&Path>) -> impl Iterator<Item = PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute());
    let settings = named("XDG_CONFIG_HOME").or(home.map(|home| home.join(".config")));
    let usual = [home.map(|it| it.join(".gitconfig")), settings.map(|it| it.join("git/config"))];
    let others = [named("GIT_CONFIG_GLOBAL"), Some("/etc/gitconfig".into())];
    usual.into_iter().chain(others).flatten()
}

/// Git drops only the line's end from such a file, and any NUL ends the path.
fn follow(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let bytes = read_small(file)?;
    let mut path = bytes.strip_prefix(prefix)?;
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    Some(file.parent()?.join(OsStr::from_bytes(path.split(|byte| *byte == 0).next()?)))
}
