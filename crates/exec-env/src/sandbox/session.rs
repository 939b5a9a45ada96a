//! The parts of the sandbox that all of a session's commands and file tools share.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use turn_core::{Access, SandboxMode};

use super::{
    NoSandbox,
    bounds::Bounds,
    caches,
    guard::Guard,
    layers::{self, Layers, View},
    platform::{self, Namespaces},
};
use crate::{
    credentials::{LocalStores, Variables},
    failure::WORKSPACE_IS_GONE,
    files::{resolve, unfinished::Unfinished},
    git,
    process::Scratch,
    workspace::Workspace,
};

/// The subfolder of the scratch folder that commands get as `TMPDIR`.
const TEMP_FOLDER: &str = "tmp";
/// The subfolder that takes the writes to layers, and is hidden from commands.
const LAYERS_FOLDER: &str = "layers";

/// The sandbox's settings and state. Clones share the state. Most methods block.
#[derive(Debug, Clone)]
pub(crate) struct Sandbox {
    pub(crate) workspace: Workspace,
    /// The paths that can be neither read nor written.
    pub(crate) protected: Vec<PathBuf>,
    /// Where the layers over the user's caches are kept. Without it, they last for the session.
    pub(crate) caches: Option<PathBuf>,
    pub(crate) variables: Variables,
    pub(crate) unfinished: Unfinished,
    pub(crate) guard: Arc<Guard>,
    pub(crate) namespaces: Arc<Namespaces>,
    scratch: Arc<Mutex<Option<Scratch>>>,
    enforcement: Arc<OnceLock<Result<(), NoSandbox>>>,
    cache_places: Arc<OnceLock<Vec<caches::Place>>>,
}

impl Sandbox {
    pub(crate) fn new(workspace: Workspace) -> Self {
        Self {
            workspace,
            protected: Vec::new(),
            caches: None,
            variables: Variables::default(),
            unfinished: Unfinished::default(),
            guard: Arc::default(),
            namespaces: Arc::default(),
            scratch: Arc::default(),
            enforcement: Arc::default(),
            cache_places: Arc::default(),
        }
    }

    pub(crate) fn enforcement(&self) -> Result<(), NoSandbox> {
        self.enforcement.get_or_init(platform::probe).clone()
    }

    /// Returns whether commands are expected to see a layer over `/tmp`. This does not block.
    pub(crate) fn has_private_tmp(&self, access: Access<'_>) -> bool {
        let mut roots = access.permissions.writable_paths(access.cwd, self.home().as_deref());
        roots.push(access.cwd.to_owned());
        cfg!(all(target_os = "linux", feature = "sandbox"))
            && self.enforcement.get().is_none_or(Result::is_ok)
            && access.permissions.sandbox == SandboxMode::WorkspaceWrite
            && !roots.iter().any(|root| Path::new(layers::TMP).starts_with(root))
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        self.workspace.settings().users_home()
    }

    /// Returns the folder that commands get as `TMPDIR`, which is created on first use.
    pub(crate) fn temp(&self) -> io::Result<PathBuf> {
        let temp = self.scratch()?.join(TEMP_FOLDER);
        fs::create_dir_all(&temp).map(|()| temp)
    }

    /// Returns a folder that lasts for the session. Commands can write only its [`TEMP_FOLDER`].
    pub(super) fn scratch(&self) -> io::Result<PathBuf> {
        let mut slot = self.scratch.lock();
        if let Some(scratch) = slot.as_ref().filter(|scratch| scratch.path().is_dir()) {
            return Ok(scratch.path().to_owned());
        }
        Ok(slot.insert(Scratch::new()?).path().to_owned())
    }

    pub(crate) fn take_scratch(&self) -> Option<Scratch> {
        self.scratch.lock().take()
    }

    /// Undoes the half-made edits of killed processes, and disarms what their commands left.
    pub(crate) fn recover(&self) {
        self.guard.recover(&self.unfinished);
    }

    /// Returns the bounds, without regard to repositories.
    pub(crate) fn plain_bounds(&self, access: Access<'_>) -> io::Result<Bounds> {
        let scratch = self.scratch.lock().as_ref().map(|scratch| scratch.path().to_owned());
        let mut protected = self.protected.clone();
        protected.push(self.unfinished.0.clone());
        protected.extend(scratch.as_ref().map(|scratch| scratch.join(LAYERS_FOLDER)));
        let temp = scratch.map(|scratch| scratch.join(TEMP_FOLDER));
        Bounds::new(access, self.home().as_deref(), temp, &protected)
    }

    /// Returns the bounds with only the repositories around the roots sealed, which needs no search.
    pub(crate) fn rough_bounds(&self, access: Access<'_>) -> io::Result<Bounds> {
        let mut bounds = self.plain_bounds(access)?;
        for repository in git::around(bounds.lasting_roots().iter().map(PathBuf::as_path)) {
            bounds.guard(&repository, self.home().as_deref());
        }
        Ok(bounds)
    }

    /// Returns the bounds with all of the user's repositories sealed.
    pub(crate) fn guarded_bounds(&self, access: Access<'_>) -> io::Result<Bounds> {
        if !access.cwd.is_dir() {
            return Err(io::Error::other(WORKSPACE_IS_GONE));
        }
        // A repository that a killed command left must not pass for the user's.
        self.recover();
        let mut bounds = self.plain_bounds(access)?;
        Guard::seal(&mut bounds, &self.workspace)?;
        Ok(bounds)
    }

    /// Returns the files as a command sees them. The layers are mounted only if one of `paths` needs
    /// them.
    pub(crate) fn view_of<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a Path>,
        bounds: &Bounds,
        stores: &LocalStores,
    ) -> View {
        let home = self.home();
        let places = self.cache_places().iter().map(|place| place.path.clone());
        let planned =
            View::planned(places.chain([layers::TMP.into()]), bounds, stores, home.as_deref());
        let mut trails =
            paths.into_iter().filter_map(|path| resolve(path).ok()).flat_map(|it| it.trail);
        if !trails.any(|entry| planned.is_layered(&entry)) || self.enforcement().is_err() {
            return View::default();
        }
        let mounted = self.namespaces.refreshed_layers(|| self.plan_layers()).unwrap_or_default();
        View::new(mounted, bounds, stores, home.as_deref())
    }

    pub(super) fn cache_places(&self) -> &[caches::Place] {
        let find = || {
            let (home, variables) = (self.home(), self.variables.for_command());
            caches::places(home.as_deref(), caches::account_home().as_deref(), &variables)
        };
        self.cache_places.get_or_init(find)
    }

    /// Creates the folders that take the writes to each layer. A place whose folder cannot be
    /// created stays read-only.
    pub(super) fn plan_layers(&self) -> Layers {
        let mut layers = Layers::default();
        let Ok(for_session) = self.scratch().map(|scratch| scratch.join(LAYERS_FOLDER)) else {
            return layers;
        };
        let _ = layers.add_tmp(&for_session);
        let _ =
            layers.add_caches(self.caches.as_ref().unwrap_or(&for_session), self.cache_places());
        layers
    }
}
