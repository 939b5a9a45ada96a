//! The sandbox's view of the files. All but `new` runs after `fork`.

use std::{
    ffi::{CStr, CString},
    fs::{DirBuilder, File},
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::DirBuilderExt},
    },
    path::{Path, PathBuf},
};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use rustix::{
    fs::{CWD, Mode, OFlags, mkdir, open, symlink, unlink},
    io::Errno,
    mount::{
        MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
        mount_change, move_mount, open_tree, unmount,
    },
    process::chdir,
};

use super::sys::restrict_mounts;
use crate::sandbox::{
    bounds::Bounds,
    caches::{Layer, MOUNTED_AT},
    confinement::Confinement,
};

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

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

pub(super) struct Mounts {
    cwd: CString,
    /// Each writable root, with a place for its mounts while the rest becomes read-only.
    roots: Vec<(CString, Option<OwnedFd>)>,
    /// The project's moved caches.
    caches: Option<CString>,
    /// For each layered cache: the user's folder, the project's, and the options that join them.
    layers: Vec<[CString; 3]>,
    pinned: Vec<CString>,
    sealed: Vec<CString>,
    hidden: Vec<CString>,
    /// Each file that is to look as if it held this text.
    covered: Vec<(CString, String)>,
    /// Whether to keep the host's `/dev/shm`, because a path that we mount on lies in it.
    keeps_shared_memory: bool,
}

impl Mounts {
    pub(super) fn new(
        Confinement { bounds, covers, cwd, owed, .. }: &Confinement,
    ) -> io::Result<Self> {
        let Bounds { policy, hidden, pinned } = bounds;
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
        let covered = covers.files.iter().map(|(path, text)| Ok((c_string(path)?, text.clone())));
        let holds_a_root = |path: &PathBuf| roots.iter().any(|root| root.starts_with(path));
        let sealed = policy.sealed.iter().filter(|path| is_writable(path) || holds_a_root(path));
        let caches = owed.as_ref().and_then(|owed| owed.caches.as_ref());
        let layers = caches.into_iter().flat_map(|caches| &caches.layers);
        let writable = c_strings(roots.iter().copied().chain(layers.clone().map(|it| &it.lower)))?;
        Ok(Self {
            cwd: c_string(cwd)?,
            roots: writable.into_iter().map(|root| (root, None)).collect(),
            caches: caches.map(|caches| c_string(&caches.moved)).transpose()?,
            layers: layers.map(overlay).collect::<io::Result<_>>()?,
            pinned: c_strings(pinned.iter().filter(is_writable))?,
            sealed: c_strings(sealed.filter(|path| path.exists()))?,
            hidden: c_strings(outermost(
                hidden.iter().chain(&covers.folders).filter(|it| it.exists()),
            ))?,
            covered: covered.collect::<io::Result<_>>()?,
            keeps_shared_memory: cwd.starts_with("/dev/shm")
                || policy.roots.iter().chain(hidden).any(|path| path.starts_with("/dev/shm")),
        })
    }

    pub(super) fn writable(&self) -> impl Iterator<Item = &CStr> {
        let shared_memory = (!self.roots.is_empty()).then_some(c"/dev/shm");
        self.roots
            .iter()
            .map(|(root, _)| root.as_c_str())
            .chain(shared_memory)
            .chain(self.caches.as_ref().map(|_| MOUNTED_AT))
    }

    pub(super) fn apply(&mut self) -> io::Result<()> {
        mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        for [lower, upper, options] in &self.layers {
            // Where the file system takes no overlay, the project's folder stands alone.
            if mount(c"overlay", &**lower, c"overlay", MountFlags::NOSUID, &**options).is_err() {
                attach(&copy(upper, 0)?, lower)?;
            }
        }
        let caches = self.caches.as_ref().map(|it| copy(it, MOUNT_ATTR_NODEV)).transpose()?;
        for (root, tree) in &mut self.roots {
            *tree = Some(copy(root, MOUNT_ATTR_NODEV)?);
        }
        // A mount point cannot be renamed or removed, even through another mount. So pins go on
        // the tree that the roots' copies will cover, and files still move freely across them.
        for path in &self.pinned {
            unless_gone(copy(path, 0).and_then(|tree| attach(&tree, path)))?;
        }
        let devices = DEVICES.map(|device| copy(device, MOUNT_ATTR_RDONLY));
        restrict_mounts(CWD, c"/", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV)?;
        self.make_dev(devices, caches)?;
        mount(c"proc", c"/proc", c"proc", INERT | MountFlags::RDONLY, c"")?;

        for (root, tree) in &mut self.roots {
            attach(&tree.take().ok_or(Errno::BADF)?, root)?;
        }
        for path in &self.sealed {
            unless_gone(copy(path, MOUNT_ATTR_RDONLY).and_then(|tree| attach(&tree, path)))?;
        }
        self.cover_files()?;
        self.hidden.iter().try_for_each(|path| unless_gone(hide(path)))?;
        // The directory that we were started in still belongs to a mount that is now covered.
        Ok(chdir(&*self.cwd)?)
    }

    /// The texts go into a file system in memory, which is mounted only while they are written.
    fn cover_files(&self) -> io::Result<()> {
        const TEXT: &CStr = c"/dev/pts/text";
        mount(c"tmpfs", c"/dev/pts", c"tmpfs", INERT, c"")?;
        for (path, text) in &self.covered {
            let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC;
            File::from(open(TEXT, flags, Mode::RUSR | Mode::WUSR)?).write_all(text.as_bytes())?;
            unless_gone(attach(&copy(TEXT, MOUNT_ATTR_RDONLY)?, path))?;
            unlink(TEXT)?;
        }
        Ok(unmount(c"/dev/pts", UnmountFlags::DETACH)?)
    }

    fn make_dev(
        &self,
        devices: [io::Result<OwnedFd>; DEVICES.len()],
        caches: Option<OwnedFd>,
    ) -> io::Result<()> {
        let shared_memory = self.keeps_shared_memory.then(|| copy(c"/dev/shm", 0)).transpose()?;
        mount(c"tmpfs", c"/dev", c"tmpfs", INERT, c"mode=755")?;
        for (path, device) in DEVICES.into_iter().zip(devices) {
            open(path, OFlags::CREATE | OFlags::CLOEXEC, Mode::empty())?;
            attach(&device?, path)?;
        }
        DEVICE_LINKS.into_iter().try_for_each(|(link, target)| symlink(target, link))?;
        mkdir(c"/dev/pts", Mode::RWXU)?;
        mkdir(c"/dev/shm", Mode::RWXU)?;
        caches.iter().try_for_each(|_| mkdir(MOUNTED_AT, Mode::RWXU))?;
        restrict_mounts(CWD, c"/dev", MOUNT_ATTR_RDONLY)?;
        caches.iter().try_for_each(|tree| attach(tree, MOUNTED_AT))?;

        mount(c"devpts", c"/dev/pts", c"devpts", MountFlags::NOSUID, c"ptmxmode=666")?;
        match shared_memory {
            Some(tree) => attach(&tree, c"/dev/shm"),
            None => Ok(mount(c"tmpfs", c"/dev/shm", c"tmpfs", INERT, c"size=1g")?),
        }
    }
}

/// Without `volatile`, each command's end would sync the whole disk.
fn overlay(Layer { lower, upper, work }: &Layer) -> io::Result<[CString; 3]> {
    let mut options = b"userxattr,volatile,index=off".to_vec();
    for (name, path) in [("lowerdir", lower), ("upperdir", upper), ("workdir", work)] {
        write!(options, ",{name}=")?;
        for byte in path.as_os_str().as_bytes() {
            options.extend(b",:\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
        }
    }
    Ok([c_string(lower)?, c_string(upper)?, CString::new(options)?])
}

/// What has been removed since the mounts were planned needs none.
fn unless_gone(mounted: io::Result<()>) -> io::Result<()> {
    mounted
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Covers a folder with an empty one, and a file with a device that cannot be opened.
fn hide(path: &CStr) -> io::Result<()> {
    match mount(c"tmpfs", path, c"tmpfs", INERT | MountFlags::RDONLY, c"mode=555") {
        Err(Errno::NOTDIR) => attach(&copy(c"/dev/null", MOUNT_ATTR_NODEV)?, path),
        mounted => Ok(mounted?),
    }
}

/// A detached copy of the mounts at `path`, with more restrictions. A link is not followed.
fn copy(path: &CStr, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let tree = open_tree(CWD, path, flags)?;
    restrict_mounts(tree.as_fd(), c"", attributes)?;
    Ok(tree)
}

fn attach(tree: &OwnedFd, path: &CStr) -> io::Result<()> {
    Ok(move_mount(tree, c"", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn outermost<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<&'a PathBuf> {
    let mut paths: Vec<_> = paths.collect();
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}

fn c_strings<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> io::Result<Vec<CString>> {
    paths.into_iter().map(|path| c_string(path)).collect()
}

fn c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
