//! Mounts the layers: once in the session's namespace, and from there into each command's.
//!
//! Everything except the constructors and [`find_mounted`] runs after `fork`.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, CString},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags, mkdir, openat2, rmdir},
    mount::{MountFlags, mount, mount_remount},
};

use super::{
    mirror::Mirror,
    mount_calls::{Overlay, STAGING, attach, bind_in_place, c_string, c_strings, copy, staged},
};
use crate::sandbox::layers::{Layer, Layers, MountedLayer, View, VisibleLayer};

/// The mounts that are made once for a session.
pub(super) struct SessionLayers(Vec<SessionLayer>);

struct SessionLayer {
    /// The overlays to try in turn. Some file systems cannot take an overlay's writes, such as that of
    /// a container, so the second one keeps them in memory.
    overlays: Vec<Overlay>,
    overlay_path: CString,
    /// The folder to show alone if no overlay works.
    alone: Option<CString>,
    alone_path: CString,
}

impl SessionLayers {
    pub(super) fn new(layers: &Layers) -> io::Result<Self> {
        let plan = |(number, layer): (usize, &Layer)| {
            let Layer { place, upper, work, can_start_empty } = layer;
            let overlays = if place.is_dir() {
                vec![Overlay::new(place, upper, work)?, Overlay::in_memory(place, number)?]
            } else {
                Vec::new()
            };
            Ok(SessionLayer {
                overlays,
                overlay_path: c_string(&source(number, true))?,
                alone: can_start_empty.then(|| c_string(upper)).transpose()?,
                alone_path: c_string(&source(number, false))?,
            })
        };
        layers.list.iter().enumerate().map(plan).collect::<io::Result<_>>().map(Self)
    }

    /// A layer that cannot be mounted is left out, and its place stays read-only.
    pub(super) fn apply(&self) {
        if self.0.is_empty()
            || mount(c"tmpfs", STAGING, c"tmpfs", MountFlags::NOSUID, c"mode=700").is_err()
        {
            return;
        }
        for SessionLayer { overlays, overlay_path, alone, alone_path } in &self.0 {
            let has_overlay =
                overlays.iter().any(|it| mount_on_new(overlay_path, |path| it.mount(path)));
            if let Some(upper) = alone.as_ref().filter(|_| !has_overlay) {
                mount_on_new(alone_path, |path| attach(&copy(upper, 0)?, path));
            }
        }
    }
}

/// Creates a folder and mounts on it. The folder stays only if that works.
fn mount_on_new(path: &CStr, mount: impl FnOnce(&CStr) -> io::Result<()>) -> bool {
    let is_mounted = mkdir(path, Mode::RWXU).is_ok() && mount(path).is_ok();
    if !is_mounted {
        let _ = rmdir(path);
    }
    is_mounted
}

/// Returns the layers that were mounted in the namespace whose files this process sees under `root`.
pub(super) fn find_mounted(layers: &Layers, root: &Path) -> Vec<MountedLayer> {
    let find = |(number, layer): (usize, &Layer)| {
        [true, false].into_iter().find_map(|is_overlay| {
            let source = source(number, is_overlay);
            let from_outside = root.join(source.strip_prefix("/").ok()?);
            let place = layer.place.clone();
            from_outside.is_dir().then_some(MountedLayer {
                place,
                source,
                from_outside,
                is_overlay,
            })
        })
    };
    layers.list.iter().enumerate().filter_map(find).collect()
}

fn source(number: usize, is_overlay: bool) -> PathBuf {
    staged(&format!("{}-{number}", if is_overlay { "overlay" } else { "alone" }))
}

/// Makes an overlay show the user's current files. It remembers which names it has looked up, and
/// remounting is the only way to make it forget.
pub(super) fn refresh(overlay: &CStr) {
    let _ = mount_remount(overlay, MountFlags::NOSUID, c"");
}

/// The mounts that put the layers into one command's view, outermost first.
pub(super) struct CommandLayers(Vec<Step>);

enum Step {
    Mirror(Mirror),
    Layer(CommandLayer),
}

struct CommandLayer {
    place: CString,
    source: CString,
    is_overlay: bool,
    read_only: Vec<CString>,
    /// The writable roots under the place, relative to it.
    roots: Vec<CString>,
    /// A copy of the mount, from before the session's mounts are covered.
    tree: Option<OwnedFd>,
    is_attached: bool,
}

impl CommandLayers {
    /// `roots` are the writable folders, which are mounted afterwards.
    pub(super) fn new(view: &View, roots: &[&PathBuf]) -> io::Result<Self> {
        let mut steps = Vec::new();
        let mut missing = BTreeMap::<&Path, BTreeSet<PathBuf>>::new();
        for VisibleLayer { mounted, read_only } in &view.layers {
            let place = &mounted.place;
            if let Some(nearest) =
                place.ancestors().find(|above| above.exists()).filter(|it| it != place)
            {
                let added = place.ancestors().take_while(|above| *above != nearest);
                missing.entry(nearest).or_default().extend(added.map(Path::to_owned));
            }
            let inside = roots.iter().filter_map(|path| path.strip_prefix(place).ok());
            let layer = CommandLayer {
                place: c_string(place)?,
                source: c_string(&mounted.source)?,
                is_overlay: mounted.is_overlay,
                read_only: c_strings(read_only)?,
                roots: inside.map(c_string).collect::<io::Result<_>>()?,
                tree: None,
                is_attached: false,
            };
            steps.push((place.as_path(), Step::Layer(layer)));
        }
        for (folder, added) in missing {
            // Without the mirror, those layers have no place and are left out.
            if folder.parent().is_some() && view.layers.iter().all(|it| it.mounted.place != folder)
            {
                steps.extend(Mirror::new(folder, &added).ok().map(|it| (folder, Step::Mirror(it))));
            }
        }
        steps.sort_by_key(|(path, _)| *path);
        Ok(Self(steps.into_iter().map(|(_, step)| step).collect()))
    }

    /// Copies the session's mounts. This must come before they are made read-only and covered.
    pub(super) fn copy_sources(&mut self) {
        for step in &mut self.0 {
            let Step::Layer(layer) = step else { continue };
            if layer.is_overlay {
                refresh(&layer.source);
            }
            layer.tree = copy(&layer.source, MOUNT_ATTR_NODEV).ok();
        }
    }

    pub(super) fn apply(&mut self) -> io::Result<()> {
        self.0.iter_mut().try_for_each(|step| match step {
            Step::Mirror(mirror) => mirror.apply(),
            Step::Layer(layer) => layer.apply(),
        })
    }

    /// Returns the places that have a layer.
    pub(super) fn writable(&self) -> impl Iterator<Item = &CStr> {
        self.0.iter().filter_map(|step| match step {
            Step::Layer(layer) if layer.is_attached => Some(&*layer.place),
            _ => None,
        })
    }
}

impl CommandLayer {
    /// The layer is left out if a root cannot be reached in it. An earlier command may have replaced a
    /// folder on the way, and an overlay does not show what is mounted under the user's folder.
    fn apply(&mut self) -> io::Result<()> {
        let Some(tree) = self.tree.take() else { return Ok(()) };
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let is_reachable = |path: &CString| {
            openat2(&tree, &**path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).is_ok()
        };
        self.is_attached =
            self.roots.iter().all(is_reachable) && attach(&tree, &self.place).is_ok();
        // These entries are still seen through the overlay, which keeps their sockets out of reach.
        let mut read_only = self.read_only.iter().filter(|_| self.is_attached);
        read_only.try_for_each(|entry| bind_in_place(entry, MOUNT_ATTR_RDONLY))
    }
}
