//! Locates a repository's git directories, and the files in which git looks for code to run.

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

/// The names of all hooks, as listed in `git help hooks`.
const HOOKS: &str = "applypatch-msg commit-msg fsmonitor-watchman p4-changelist p4-post-changelist \
    p4-pre-submit p4-prepare-changelist post-applypatch post-checkout post-commit post-index-change \
    post-merge post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit \
    pre-merge-commit pre-push pre-rebase pre-receive prepare-commit-msg proc-receive \
    push-to-checkout reference-transaction sendemail-validate update";

/// The maximum number of config files that are read for one repository, counting included files.
const MAX_CONFIG_FILES: usize = 64;

/// The names of the folders into which build tools and package managers download dependencies.
const BUILD_FOLDERS: &str =
    "_build _deps .build .cache .terraform .tox .venv build deps node_modules target venv";

/// The name of the file that marks a repository as made by a sandboxed command. The file holds a
/// fingerprint of the repository as the command left it.
const MARK: &str = "turnstep-made";

/// Returns whether a folder has the entries that make it a git directory. `has` returns whether the
/// folder has an entry with a given name.
pub(crate) fn has_the_parts(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("objects") && has("refs") || has("commondir"))
}

/// Returns the repositories that contain these folders, the nearest first.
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

/// Returns the settings in the files from [`users_configs_in`]. The first one with a given name
/// applies, because the repository's own come before the user's global ones.
pub(crate) fn settings_in(cwd: &Path, home: Option<&Path>) -> Vec<Setting> {
    users_configs_in(cwd, home)
        .iter()
        .flat_map(|file| config::read(file).0.into_iter().rev())
        .collect()
}

/// Returns the file of patterns that the user ignores in all repositories. It need not exist.
pub(crate) fn global_ignore_file(home: &Path) -> PathBuf {
    let settings = settings_in(Path::new("/"), Some(home));
    match settings.iter().find(|setting| setting.name() == "core.excludesfile") {
        Some(setting) => home.join(setting.value.strip_prefix("~/").unwrap_or(&setting.value)),
        None => path_in("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("git/ignore"),
    }
}

/// The locations of one repository's git directories.
#[derive(Debug)]
pub(crate) struct Repository {
    /// The repository's `.git`, or the git directory itself if there is no working tree.
    pub(crate) entry: PathBuf,
    /// The git directory, which holds `HEAD`. In a worktree or a submodule, `.git` is a file that
    /// points to this directory.
    pub(crate) own: PathBuf,
    /// The common directory, which holds the config and is shared by all worktrees.
    pub(crate) common: PathBuf,
    is_bare: bool,
}

/// The files and folders that decide which programs git runs for a repository. They need not exist.
#[derive(Default)]
pub(crate) struct Code {
    pub(crate) configs: Vec<PathBuf>,
    pub(crate) hook_folders: Vec<PathBuf>,
    /// The `commondir` file, and any program that `core.fsmonitor` names.
    others: Vec<PathBuf>,
}

impl Repository {
    /// Returns the repository of the `.git` at `dot_git`, which may be a folder or a pointer file.
    pub(crate) fn of(dot_git: PathBuf) -> Option<Self> {
        let own =
            if dot_git.is_dir() { dot_git.clone() } else { read_pointer(&dot_git, b"gitdir: ")? };
        Some(Self { entry: dot_git, is_bare: false, ..Self::bare(own) })
    }

    /// Returns the repository with the git directory `own` and no working tree.
    pub(crate) fn bare(own: PathBuf) -> Self {
        let common = read_pointer(&own.join("commondir"), b"").unwrap_or_else(|| own.clone());
        Self { entry: own.clone(), own, common, is_bare: true }
    }

    /// Returns a placeholder for the user's repositories outside the writable roots. They matter
    /// because their global hooks and configs may be inside a root.
    pub(crate) fn elsewhere() -> Self {
        Self::bare("/dev/null/elsewhere".into())
    }

    /// Returns the paths to seal in order to protect the history. There are none for a bare
    /// repository, because builds use those as caches and fixtures. Only its [`code`](Self::code)
    /// is protected.
    pub(crate) fn history(&self) -> impl Iterator<Item = &Path> {
        let paths = [&self.entry, &self.own, &self.common];
        paths.into_iter().filter(|_| !self.is_bare).map(PathBuf::as_path)
    }

    /// Returns the resolved folder that holds the history, if it really belongs to this working
    /// tree.
    ///
    /// A command can write a `.git` file that points to any other repository. A git directory
    /// outside the working tree is therefore accepted only if it points back to this tree.
    pub(crate) fn verified_history(&self) -> Option<PathBuf> {
        let real = |path: &Path| path.canonicalize().ok();
        let tree = real(self.entry.parent()?)?;
        let own = real(&self.own)?;
        if own == tree.join(".git") {
            return Some(own);
        }
        let settings = config::read(&own.join("config")).0;
        let submodule_tree = settings
            .iter()
            .rfind(|setting| setting.name() == "core.worktree")
            .map(|setting| own.join(&setting.value));
        let linked_tree = read_pointer(&own.join("gitdir"), b"")
            .and_then(|dot_git| Some(dot_git.parent()?.to_owned()));
        let points_back = linked_tree
            .or(submodule_tree)
            .and_then(|path| real(&path))
            .is_some_and(|path| path == tree);
        let common = real(&self.common)?;
        let belongs_to_common = own == common || own.parent() == Some(&common.join("worktrees"));
        (points_back && belongs_to_common && !tree.starts_with(&common)).then_some(common)
    }

    /// Returns the repository's own config files, without the global or included ones.
    pub(crate) fn own_configs(&self) -> [PathBuf; 2] {
        [self.common.join("config"), self.own.join("config.worktree")]
    }

    /// Finds the config files and hook folders that git uses here, following includes.
    pub(crate) fn code(&self, home: Option<&Path>) -> Code {
        let tree = self.entry.parent().filter(|_| !self.is_bare).unwrap_or(&self.own);
        let mut code = Code {
            configs: self.own_configs().into_iter().chain(users_configs(home)).collect(),
            hook_folders: vec![self.common.join("hooks")],
            others: vec![self.own.join("commondir")],
        };
        // The list of configs grows as includes are found.
        for index in 0..MAX_CONFIG_FILES {
            let Some(file) = code.configs.get(index).cloned() else { break };
            let settings = config::read(&file).0;
            for setting in settings.into_iter().filter(|setting| !setting.value.is_empty()) {
                let path_from = |base: &Path| match setting.value.strip_prefix("~/").zip(home) {
                    Some((rest, home)) => home.join(rest),
                    None => base.join(&setting.value),
                };
                match setting.name().as_str() {
                    "include.path" | "includeif.path" => {
                        code.configs.extend(file.parent().map(path_from))
                    }
                    "core.fsmonitor" => {
                        let program = path_from(tree);
                        if program.is_file() {
                            code.others.push(program);
                        }
                    }
                    "core.hookspath" => code.hook_folders.push(path_from(tree)),
                    _ => {}
                }
            }
        }
        // Husky's hooks are stubs that run the scripts with the same names in the parent folder.
        let husky = code.hook_folders.iter().filter(|folder| folder.ends_with(".husky/_"));
        let husky: Vec<_> =
            husky.filter_map(|folder| folder.parent().map(Path::to_owned)).collect();
        code.hook_folders.extend(husky);
        code
    }

    /// Returns whether a sandboxed command created this repository, and nobody else has committed
    /// to it or configured it since.
    pub(crate) fn is_made_in_sandbox(&self) -> bool {
        read_small(&self.own.join(MARK)).is_some_and(|mark| mark == self.fingerprint().as_bytes())
    }

    /// Returns whether this is a clone in a build folder that holds none of the user's work. Such a
    /// clone is not sealed, because a clean build must be able to delete it.
    pub(crate) fn is_build_dependency(&self, roots: &[PathBuf]) -> bool {
        let inner = roots
            .iter()
            .filter_map(|root| self.entry.strip_prefix(root).ok())
            .min_by_key(|relative| relative.as_os_str().len());
        let is_build_folder = |name: &OsStr| BUILD_FOLDERS.split(' ').any(|folder| name == folder);
        let is_fetched = |line: &str| line.contains("\tclone: ") || line.contains("\tcheckout: ");
        let has_only_fetched = |log: Vec<u8>| String::from_utf8_lossy(&log).lines().all(is_fetched);
        inner.is_some_and(|relative| relative.iter().any(is_build_folder))
            && self.entry == self.common
            && read_small(&self.own.join("logs/HEAD"))
                .is_some_and(|log| !log.is_empty() && has_only_fetched(log))
            && !self.own.join("refs/stash").exists()
            && !hooks_in(&self.own.join("hooks")).any(|hook| folder::exists(&hook))
            && config::read(&self.own.join("config")).0.iter().all(config::is_harmless)
    }

    /// Returns the path and the content of the file that marks this repository as made in the
    /// sandbox.
    pub(crate) fn mark(&self) -> (PathBuf, String) {
        (self.own.join(MARK), self.fingerprint())
    }

    /// Returns a text that changes when someone commits to the repository or configures it.
    fn fingerprint(&self) -> String {
        let shared =
            ["config", "hooks", "objects", "refs/heads"].map(|name| self.common.join(name));
        let stamp = |path: &PathBuf| match fs::symlink_metadata(path) {
            Ok(metadata) => {
                format!("{} {}.{}\n", metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
            }
            Err(_) => "none\n".to_owned(),
        };
        shared.iter().chain([&self.own.join("logs/HEAD")]).map(stamp).collect()
    }
}

impl Code {
    /// Returns all the paths that must be sealed. If a hook folder `is_too_wide` to seal as a
    /// whole, only the hooks in it are returned.
    pub(crate) fn paths(self, is_too_wide: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let mut paths = [self.configs, self.others].concat();
        for folder in self.hook_folders {
            if resolve(&folder).is_ok_and(|resolved| is_too_wide(&resolved.real)) {
                paths.extend(hooks_in(&folder));
            } else {
                let links = links_in(&folder).filter(|link| link.is_file());
                paths.extend([folder].into_iter().chain(links));
            }
        }
        paths
    }
}

/// Returns the path of every possible hook in `folder`, whether or not it exists.
pub(crate) fn hooks_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    HOOKS.split(' ').map(|name| folder.join(name))
}

/// Returns the possible paths of the global and system config files.
fn users_configs(home: Option<&Path>) -> impl Iterator<Item = PathBuf> {
    let config_home = path_in("XDG_CONFIG_HOME").or(home.map(|home| home.join(".config")));
    let usual = [
        home.map(|home| home.join(".gitconfig")),
        config_home.map(|folder| folder.join("git/config")),
    ];
    let system = [path_in("GIT_CONFIG_SYSTEM"), Some("/etc/gitconfig".into())];
    [path_in("GIT_CONFIG_GLOBAL")].into_iter().chain(usual).chain(system).flatten()
}

/// Returns the absolute path in one of this process's variables.
fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Returns the path that follows `prefix` in a pointer file such as `.git` or `commondir`. Like
/// git, this trims only the line ending, and treats a NUL as the end of the path.
fn read_pointer(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let bytes = read_small(file)?;
    let mut path = bytes.strip_prefix(prefix)?;
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    Some(file.parent()?.join(OsStr::from_bytes(path.split(|byte| *byte == 0).next()?)))
}
