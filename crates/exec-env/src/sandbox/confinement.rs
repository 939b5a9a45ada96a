//! Everything that one sandboxed program is held to, and the cleanup that follows it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use turn_core::{Access, SandboxMode};

use super::{
    NoSandbox, Sandbox,
    bounds::Bounds,
    caches,
    config_copy::ConfigCopy,
    covers::Covers,
    guard::Sweep,
    layers::View,
    platform::{Namespaces, ProcessTree},
    reach::Reach,
};
use crate::{credentials::LocalStores, files::unfinished::Note, git, process::Stdin};

/// Without a network, npm would keep trying for over a minute. pip says what is wrong only when it
/// retries.
const NO_RETRIES: [(&str, &str); 4] = [
    ("CARGO_NET_RETRY", "0"),
    ("npm_config_fetch_retries", "0"),
    ("PIP_RETRIES", "1"),
    ("UV_HTTP_RETRIES", "0"),
];

#[derive(Default)]
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(crate) struct Confinement {
    pub(super) bounds: Bounds,
    pub(super) covers: Covers,
    pub(super) view: View,
    /// Read-only folders that take writes into memory, for this program only.
    pub(super) throwaway: BTreeSet<PathBuf>,
    pub(super) namespaces: Arc<Namespaces>,
    pub(super) cwd: PathBuf,
    pub(super) has_network: bool,
    pub(super) stdin: Stdin,
    /// This is `None` if the program can write nothing.
    pub(super) cleanup: Option<Cleanup>,
}

/// The work that is due when a program has run. Every method blocks.
pub(crate) struct Cleanup {
    sandbox: Sandbox,
    sweep: Sweep,
    config_copy: Option<ConfigCopy>,
    /// Lets another process do the sweep if this one is killed.
    pub(super) note: Note,
}

impl Confinement {
    /// Prepares to run `script` next to the session's other commands, and adjusts its `variables`.
    pub(crate) fn for_command(
        sandbox: &Sandbox,
        script: &str,
        cwd: &Path,
        reach: &Reach,
        variables: &mut BTreeMap<OsString, OsString>,
    ) -> io::Result<Self> {
        let (mut confinement, stores) = Self::new(sandbox, cwd, reach)?;
        let Self { bounds, covers, cleanup, .. } = &mut confinement;
        let home = sandbox.home();
        covers.keep_out_of_commits(cwd, bounds, home.as_deref(), &sandbox.scratch()?, variables)?;
        if let Some(cleanup) = cleanup {
            cleanup.config_copy = ConfigCopy::new(script, cwd, bounds, covers);
            caches::set_variables(sandbox.cache_places(), script, variables);
        }
        if !reach.has_network {
            for (name, count) in NO_RETRIES {
                variables.entry(name.into()).or_insert(count.into());
            }
        }
        // The sandbox's mounts put boundaries between folders that are on one file system outside.
        variables.entry("GIT_DISCOVERY_ACROSS_FILESYSTEM".into()).or_insert("1".into());

        confinement.namespaces = sandbox.namespaces.clone();
        let layers = sandbox.namespaces.layers(|| sandbox.plan_layers()).unwrap_or_default();
        confinement.view = View::new(layers, &confinement.bounds, &stores, home.as_deref());
        Ok(confinement)
    }

    /// Prepares to run a program in `start_in`, with namespaces of its own.
    pub(crate) fn for_program(
        sandbox: &Sandbox,
        access: Access<'_>,
        start_in: &Path,
    ) -> io::Result<Self> {
        let (confinement, _) =
            Self::new(sandbox, access.cwd, &Reach::baseline(access.permissions))?;
        Ok(Self { cwd: start_in.to_owned(), ..confinement })
    }

    fn new(sandbox: &Sandbox, cwd: &Path, reach: &Reach) -> io::Result<(Self, LocalStores)> {
        let mut bounds = sandbox.guarded_bounds(Access::new(cwd, &reach.permissions))?;
        bounds.make_missing_roots();
        let stores = sandbox.workspace.credential_stores(cwd);
        let covers = Covers::new(&stores, &mut bounds);

        let throwaway = closed_lfs_folders(cwd, &bounds);

        let mut cleanup = None;
        if reach.permissions.sandbox == SandboxMode::WorkspaceWrite {
            let sweep = Sweep::new(&bounds, sandbox.home());
            let note = sandbox.unfinished.begin(sweep.fields())?;
            cleanup = Some(Cleanup { sandbox: sandbox.clone(), sweep, config_copy: None, note });
        }
        let confinement = Self {
            bounds,
            covers,
            throwaway,
            cwd: cwd.to_owned(),
            has_network: reach.has_network,
            cleanup,
            ..Self::default()
        };
        Ok((confinement, stores))
    }

    /// Starts `command`. The outer error is one that would also happen without the sandbox.
    pub(crate) fn start(
        mut self,
        command: Command,
        stdin: Stdin,
    ) -> io::Result<Result<(ProcessTree, Option<Cleanup>), NoSandbox>> {
        self.stdin = stdin;
        let started = ProcessTree::confined(command, &self);
        let mut cleanup = self.cleanup.take();
        if let Some(needless) = cleanup.take_if(|_| !matches!(started, Ok(Ok(_)))) {
            needless.finish();
        }
        Ok(started?.map(|tree| (tree, cleanup)))
    }
}

/// Returns the folders of Git LFS in read-only repositories. Its filter writes a file's contents there
/// even to compare them, as `git status` does.
fn closed_lfs_folders(cwd: &Path, bounds: &Bounds) -> BTreeSet<PathBuf> {
    let around = git::around([cwd]).into_iter().map(|repository| repository.common);
    let histories = around.chain(bounds.histories.iter().cloned());
    let with_lfs = histories.filter(|history| {
        history.join("lfs").symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
    });
    let folders = with_lfs.filter_map(|history| Some(history.canonicalize().ok()?.join("lfs")));
    folders.filter(|folder| !bounds.policy.covers(folder)).collect()
}

impl Cleanup {
    /// Stores upstreams, and disarms what the program has planted.
    ///
    /// With `adopts`, new repositories stay writable for later commands. That is right at the end of
    /// a command, but what appeared during a long background job may be the user's.
    pub(crate) fn run(&mut self, adopts: bool) {
        let Sandbox { guard, workspace, .. } = &self.sandbox;
        guard.tell_the_model(self.config_copy.take().and_then(ConfigCopy::copy_back));
        guard.sweep(&self.sweep, workspace, adopts);
    }

    /// Records that no more cleanup is due.
    pub(crate) fn finish(self) {
        self.note.finish();
    }
}
