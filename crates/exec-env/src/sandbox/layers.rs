//! Private, writable layers over `/tmp` and the user's caches.
//!
//! A layer shows the user's files at their usual paths, and takes all writes into a folder of its
//! own. The layers are mounted once for a session, so that all its commands and file tools see the
//! same files and sockets.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{bounds::Bounds, caches::Place};
use crate::{
    credentials::LocalStores,
    files::{Resolved, resolve_with},
};

pub(super) const TMP: &str = "/tmp";

/// The layers to mount for a session.
#[derive(Debug, Default)]
pub(crate) struct Layers {
    pub(super) list: Vec<Layer>,
    work_folders: Vec<TempDir>,
}

/// All paths are resolved.
#[derive(Debug)]
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(super) struct Layer {
    /// The user's folder, which need not exist.
    pub(super) place: PathBuf,
    /// The folder that takes the writes.
    pub(super) upper: PathBuf,
    /// An empty folder that the kernel needs, on the same file system as `upper`.
    pub(super) work: PathBuf,
    /// Whether `upper` may be shown alone if the kernel cannot combine it with the user's folder.
    pub(super) can_start_empty: bool,
}

impl Layers {
    pub(super) fn add_tmp(&mut self, folder: &Path) -> io::Result<()> {
        let work = self.new_work_folder(folder)?;
        let upper = create(&folder.join("tmp"))?;
        fs::set_permissions(&upper, Permissions::from_mode(0o1777))?;
        let place = Path::new(TMP).canonicalize()?;
        self.list.push(Layer {
            place,
            upper,
            work: create(&work.join("tmp"))?,
            can_start_empty: false,
        });
        Ok(())
    }

    pub(super) fn add_caches(&mut self, folder: &Path, places: &[Place]) -> io::Result<()> {
        let work = self.new_work_folder(folder)?;
        for Place { usual, path } in places {
            let name = usual.to_string_lossy().trim_start_matches('.').replace('/', "-");
            let upper = create(&folder.join(&name))?;
            // Only a folder that exists is combined with another, and so needs a work folder.
            let work = if path.is_dir() { create(&work.join(name))? } else { work.join(name) };
            self.list.push(Layer { place: path.clone(), upper, work, can_start_empty: true });
        }
        Ok(())
    }

    fn new_work_folder(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let work = tempfile::tempdir_in(create(&folder.join("work"))?)?;
        let path = work.path().to_owned();
        self.work_folders.push(work);
        Ok(path)
    }
}

impl Drop for Layers {
    /// The kernel leaves folders in each work folder that not even their owner may enter.
    fn drop(&mut self) {
        for layer in &self.list {
            for inner in ["work", "work/incompat", "work/incompat/volatile"] {
                let _ = fs::set_permissions(layer.work.join(inner), Permissions::from_mode(0o700));
            }
        }
    }
}

fn create(folder: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    folder.canonicalize()
}

/// A layer that has been mounted in the session's mount namespace.
#[derive(Debug, Clone, Default)]
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(crate) struct MountedLayer {
    pub(super) place: PathBuf,
    /// Its path in that namespace.
    pub(super) source: PathBuf,
    /// The path by which this process reaches `source`.
    pub(super) from_outside: PathBuf,
    /// Whether it shows the user's folder too.
    pub(super) is_overlay: bool,
}

/// The layers that apply to one command or file tool. Each comes before any that lie inside it.
#[derive(Debug, Default)]
pub(crate) struct View {
    pub(super) layers: Vec<VisibleLayer>,
}

#[derive(Debug)]
pub(super) struct VisibleLayer {
    pub(super) mounted: MountedLayer,
    /// The entries of the place that lead to the workspace, the home or anything that is guarded.
    /// They stay read-only, so that a write next to the workspace never seems to have worked.
    pub(super) read_only: BTreeSet<PathBuf>,
}

impl View {
    /// Selects the layers for places that are neither writable already nor hidden.
    pub(super) fn new(
        mut mounted: Vec<MountedLayer>,
        bounds: &Bounds,
        stores: &LocalStores,
        home: Option<&Path>,
    ) -> Self {
        let mut view = Self::default();
        if bounds.policy.roots.is_empty() {
            return view;
        }
        let home = home.and_then(|home| home.canonicalize().ok());
        let stores = stores.found.iter().map(|store| &store.resolved.real);
        let closed = bounds.policy.roots.iter().chain(&bounds.hidden).chain(stores);
        let guarded =
            closed.clone().chain(&bounds.pinned).chain(&bounds.policy.sealed).chain(&home);
        mounted.sort_by(|one, other| one.place.cmp(&other.place));
        for mounted in mounted {
            let place = &mounted.place;
            let is_closed = closed.clone().any(|folder| place.starts_with(folder));
            if is_closed || home.as_ref() == Some(place) || view.is_layered(place) {
                continue;
            }
            let names =
                guarded.clone().filter_map(|path| path.strip_prefix(place).ok()?.iter().next());
            let read_only = names.map(|name| place.join(name)).collect();
            view.layers.push(VisibleLayer { mounted, read_only });
        }
        view
    }

    /// Returns the view that layers over these places would give.
    pub(super) fn planned(
        places: impl Iterator<Item = PathBuf>,
        bounds: &Bounds,
        stores: &LocalStores,
        home: Option<&Path>,
    ) -> Self {
        let layers = places.map(|place| MountedLayer { place, ..MountedLayer::default() });
        Self::new(layers.collect(), bounds, stores, home)
    }

    /// Returns whether a write to this resolved path lands in a layer.
    pub(crate) fn is_layered(&self, real: &Path) -> bool {
        self.layer_of(real).is_some()
    }

    /// Returns the path by which this process reaches what a command sees at `real`.
    pub(crate) fn locate(&self, real: &Path) -> PathBuf {
        match self.layer_of(real) {
            Some((layer, rest)) => layer.from_outside.iter().chain(rest).collect(),
            None => real.to_owned(),
        }
    }

    /// Resolves `path` as a command would.
    pub(crate) fn resolve(&self, path: &Path) -> io::Result<Resolved> {
        resolve_with(path, &|entry| fs::read_link(self.locate(entry)).ok())
    }

    /// Returns the layer that takes writes to `real`, and the path within it.
    fn layer_of<'a>(&self, real: &'a Path) -> Option<(&MountedLayer, &'a Path)> {
        self.layers.iter().find_map(|VisibleLayer { mounted, read_only }| {
            let rest =
                real.strip_prefix(&mounted.place).ok().filter(|rest| rest.iter().count() > 0)?;
            (!read_only.iter().any(|entry| real.starts_with(entry))).then_some((mounted, rest))
        })
    }
}
