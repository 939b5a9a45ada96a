//! Builds one command's view of the files. Everything except [`Mounts::new`] runs after `fork`.

use std::{
    ffi::{CStr, CString},
    fs::{DirBuilder, File},
    io::{self, Write},
    os::{fd::OwnedFd, unix::fs::DirBuilderExt},
    path::PathBuf,
};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use rustix::{
    fs::{CWD, Mode, OFlags, mkdir, open, symlink},
    io::Errno,
    mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount},
    process::chdir,
};

use super::{
    layer_mounts::CommandLayers,
    mount_calls::{
        INERT, Overlay, STAGING, attach, bind_in_place, c_string, c_strings, copy, staged,
        unless_gone,
    },
    sys::restrict_mounts,
};
use crate::sandbox::{Bounds, Confinement, covers::Cover};

/// Root owns the disks, so it gets a `/dev` with nothing in it but these.
const DEVICES: [&CStr; 6] =
    [c"/dev/null", c"/dev/zero", c"/dev/full", c"/dev/random", c"/dev/urandom", c"/dev/tty"];

const DEVICE_LINKS: [(&CStr, &CStr); 5] = [
    (c"/dev/fd", c"/proc/self/fd"),
    (c"/dev/stdin", c"/proc/self/fd/0"),
    (c"/dev/stdout", c"/proc/self/fd/1"),
    (c"/dev/stderr", c"/proc/self/fd/2"),
    (c"/dev/ptmx", c"pts/ptmx"),
];

pub(super) struct Mounts {
    cwd: CString,
    /// Each writable root, with a slot for a copy of its mounts while the rest becomes read-only.
    roots: Vec<(CString, Option<OwnedFd>)>,
    layers: CommandLayers,
    pinned: Vec<CString>,
    sealed: Vec<CString>,
    /// Read-only folders that take writes into memory.
    throwaway: Vec<(CString, Overlay)>,
    hidden: Vec<CString>,
    covered: Vec<CoveredFile>,
    /// Whether to keep the host's `/dev/shm`, because a path that we mount on lies in it.
    keeps_shared_memory: bool,
}

struct CoveredFile {
    path: CString,
    /// Where its replacement is created.
    staged: CString,
    replacement: Replacement,
}

enum Replacement {
    Text(String),
    Link { target: CString },
}

impl Mounts {
    pub(super) fn new(confinement: &Confinement) -> io::Result<Self> {
        let Confinement { bounds, covers, view, throwaway, cwd, .. } = confinement;
        let Bounds { policy, hidden, pinned, .. } = bounds;
        let roots = outermost(policy.roots.iter().filter(|root| root.exists()));
        if roots.iter().any(|root| root.parent().is_none()) {
            return Err(io::Error::other("all of / would be writable"));
        }
        let is_writable = |path: &&PathBuf| roots.iter().any(|root| path.starts_with(root));
        for path in hidden.iter().filter(|path| !path.exists()) {
            // Only what exists can be covered, and it must be covered before a key is put there.
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
            made.or_else(|error| if is_writable(&path) { Err(error) } else { Ok(()) })?;
        }
        let all_hidden =
            outermost(hidden.iter().chain(&covers.hidden).filter(|path| path.exists()));
        let holds_a_root = |path: &PathBuf| roots.iter().any(|root| root.starts_with(path));
        let sealed = policy.sealed.iter().filter(|path| is_writable(path) || holds_a_root(path));
        let in_memory = |(number, folder): (usize, &PathBuf)| {
            Ok((c_string(folder)?, Overlay::in_memory(folder, number)?))
        };
        Ok(Self {
            cwd: c_string(cwd)?,
            roots: c_strings(roots.iter().copied())?.into_iter().map(|root| (root, None)).collect(),
            layers: CommandLayers::new(view, &roots)?,
            pinned: c_strings(pinned.iter().filter(is_writable))?,
            sealed: c_strings(sealed.filter(|path| path.exists()))?,
            throwaway: throwaway.iter().enumerate().map(in_memory).collect::<io::Result<_>>()?,
            hidden: c_strings(all_hidden)?,
            covered: covers
                .files
                .iter()
                .enumerate()
                .map(CoveredFile::new)
                .collect::<io::Result<_>>()?,
            keeps_shared_memory: cwd.starts_with("/dev/shm")
                || policy.roots.iter().chain(hidden).any(|path| path.starts_with("/dev/shm")),
        })
    }

    /// Returns the folders that the command may write, once the mounts have been applied.
    pub(super) fn writable(&self) -> impl Iterator<Item = &CStr> {
        let roots = self.roots.iter().map(|(root, _)| &**root);
        let throwaway = self.throwaway.iter().map(|(folder, _)| &**folder);
        let shared_memory = (!self.roots.is_empty()).then_some(c"/dev/shm");
        roots.chain(self.layers.writable()).chain(throwaway).chain(shared_memory)
    }

    pub(super) fn apply(&mut self) -> io::Result<()> {
        mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        self.layers.copy_sources();
        for (root, tree) in &mut self.roots {
            *tree = Some(copy(root, MOUNT_ATTR_NODEV)?);
        }
        // A mount point cannot be renamed or removed, even through another mount. So pins go on
        // the tree that the roots' copies will cover, and files still move freely across them.
        self.pinned.iter().try_for_each(|path| bind_in_place(path, 0))?;
        let devices = DEVICES.map(|device| copy(device, MOUNT_ATTR_RDONLY));
        restrict_mounts(CWD, c"/", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV)?;
        self.make_dev(devices)?;
        mount(c"proc", c"/proc", c"proc", INERT | MountFlags::RDONLY, c"")?;

        self.layers.apply()?;
        for (root, tree) in &mut self.roots {
            attach(&tree.take().ok_or(Errno::BADF)?, root)?;
        }
        self.sealed.iter().try_for_each(|path| bind_in_place(path, MOUNT_ATTR_RDONLY))?;
        self.mount_from_memory()?;
        self.hidden.iter().try_for_each(|path| unless_gone(hide(path)))?;
        // The directory that we were started in belongs to a mount that is now covered.
        Ok(chdir(&*self.cwd)?)
    }

    /// Mounts the covers and the throwaway layers. Their file system is visible only meanwhile.
    fn mount_from_memory(&self) -> io::Result<()> {
        mount(c"tmpfs", STAGING, c"tmpfs", INERT, c"")?;
        for (folder, overlay) in &self.throwaway {
            // If this fails, the folder just stays read-only.
            let _ = overlay.mount(folder);
        }
        for CoveredFile { path, staged, replacement } in &self.covered {
            match replacement {
                Replacement::Text(text) => {
                    let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC;
                    let file = open(&**staged, flags, Mode::RUSR | Mode::WUSR)?;
                    File::from(file).write_all(text.as_bytes())?;
                }
                Replacement::Link { target } => symlink(&**target, &**staged)?,
            }
            unless_gone(attach(&copy(staged, MOUNT_ATTR_RDONLY)?, path))?;
        }
        Ok(unmount(STAGING, UnmountFlags::DETACH)?)
    }

    fn make_dev(&self, devices: [io::Result<OwnedFd>; DEVICES.len()]) -> io::Result<()> {
        let shared_memory = self.keeps_shared_memory.then(|| copy(c"/dev/shm", 0)).transpose()?;
        mount(c"tmpfs", c"/dev", c"tmpfs", INERT, c"mode=755")?;
        for (path, device) in DEVICES.into_iter().zip(devices) {
            open(path, OFlags::CREATE | OFlags::CLOEXEC, Mode::empty())?;
            attach(&device?, path)?;
        }
        DEVICE_LINKS.into_iter().try_for_each(|(link, target)| symlink(target, link))?;
        mkdir(c"/dev/pts", Mode::RWXU)?;
        mkdir(c"/dev/shm", Mode::RWXU)?;
        restrict_mounts(CWD, c"/dev", MOUNT_ATTR_RDONLY)?;

        mount(c"devpts", c"/dev/pts", c"devpts", MountFlags::NOSUID, c"ptmxmode=666")?;
        match shared_memory {
            Some(tree) => attach(&tree, c"/dev/shm"),
            None => Ok(mount(c"tmpfs", c"/dev/shm", c"tmpfs", INERT, c"size=1g")?),
        }
    }
}

impl CoveredFile {
    fn new((number, (path, cover)): (usize, (&PathBuf, &Cover))) -> io::Result<Self> {
        let replacement = match cover {
            Cover::Text(text) => Replacement::Text(text.clone()),
            Cover::Link(target) => Replacement::Link { target: c_string(target)? },
        };
        let staged = c_string(&staged(&format!("cover-{number}")))?;
        Ok(Self { path: c_string(path)?, staged, replacement })
    }
}

/// Covers a folder with an empty one, and a file with a device that cannot be opened.
fn hide(path: &CStr) -> io::Result<()> {
    match mount(c"tmpfs", path, c"tmpfs", INERT | MountFlags::RDONLY, c"mode=555") {
        Err(Errno::NOTDIR) => attach(&copy(c"/dev/null", MOUNT_ATTR_NODEV)?, path),
        mounted => Ok(mounted?),
    }
}

fn outermost<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<&'a PathBuf> {
    let mut paths: Vec<_> = paths.collect();
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}
