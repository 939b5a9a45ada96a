//! The sandbox's view of the files. All but `new` runs after `fork`.

use std::{
    ffi::{CStr, CString},
    fs::DirBuilder,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::DirBuilderExt},
    },
    path::{Path, PathBuf},
};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use rustix::{
    fs::{CWD, Mode, OFlags, mkdir, open, symlink},
    io::Errno,
    mount::{
        MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change,
        move_mount, open_tree,
    },
    process::chdir,
};

use super::sys::restrict_mounts;
use crate::local::{
    bounds::{Bounds, NO_REPOSITORY},
    command::Confinement,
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
    pinned: Vec<CString>,
    sealed: Vec<CString>,
    hidden: Vec<CString>,
    /// Whether to keep the host's `/dev/shm`, because a path that we mount on lies in it.
    keeps_shared_memory: bool,
    /// Below a repository, a `.git` that leads anywhere would keep tools such as ripgrep from the
    /// ignore files above it. So there the placeholder dangles in the sandbox too.
    is_in_repository: bool,
}

impl Mounts {
    pub(super) fn new(Confinement { bounds, cwd, .. }: &Confinement<'_>) -> io::Result<Self> {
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
        let git = policy.roots.first().map(|workspace| workspace.join(".git"));
        let holds_a_root = |path: &PathBuf| roots.iter().any(|root| root.starts_with(path));
        let sealed = policy.sealed.iter().filter(|path| is_writable(path) || holds_a_root(path));
        Ok(Self {
            cwd: c_string(cwd)?,
            roots: c_strings(roots.clone())?.into_iter().map(|root| (root, None)).collect(),
            pinned: c_strings(pinned.iter().chain(&git).filter(is_writable))?,
            sealed: c_strings(sealed.filter(|path| path.exists()))?,
            hidden: c_strings(outermost(hidden.iter().filter(|path| path.exists())))?,
            is_in_repository: cwd.ancestors().any(|folder| folder.join(".git").exists()),
            keeps_shared_memory: cwd.starts_with("/dev/shm")
                || policy.roots.iter().chain(hidden).any(|path| path.starts_with("/dev/shm")),
        })
    }

    pub(super) fn writable(&self) -> impl Iterator<Item = &CStr> {
        let shared_memory = (!self.roots.is_empty()).then_some(c"/dev/shm");
        self.roots.iter().map(|(root, _)| root.as_c_str()).chain(shared_memory)
    }

    pub(super) fn apply(&mut self) -> io::Result<()> {
        mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        for (root, tree) in &mut self.roots {
            *tree = Some(copy(root, MOUNT_ATTR_NODEV)?);
        }
        // A mount point cannot be renamed or removed, even through another mount. So pins go on
        // the tree that the roots' copies will cover, and files still move freely across them.
        for path in &self.pinned {
            match copy(path, 0) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                tree => attach(&tree?, path)?,
            }
        }
        let devices = DEVICES.map(|device| copy(device, MOUNT_ATTR_RDONLY));
        restrict_mounts(CWD, c"/", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV)?;
        self.make_dev(devices)?;
        mount(c"proc", c"/proc", c"proc", INERT | MountFlags::RDONLY, c"hidepid=ptraceable")?;

        for (root, tree) in &mut self.roots {
            attach(&tree.take().ok_or(Errno::BADF)?, root)?;
        }
        for path in &self.sealed {
            attach(&copy(path, MOUNT_ATTR_RDONLY)?, path)?;
        }
        self.hidden.iter().try_for_each(|path| hide(path))?;
        // The directory that we were started in still belongs to a mount that is now covered.
        Ok(chdir(&*self.cwd)?)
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
        if !self.is_in_repository {
            // A name this short is turned into a C string on the stack.
            mkdir(NO_REPOSITORY, Mode::from_raw_mode(0o755))?;
        }
        restrict_mounts(CWD, c"/dev", MOUNT_ATTR_RDONLY)?;

        mount(c"devpts", c"/dev/pts", c"devpts", MountFlags::NOSUID, c"ptmxmode=666")?;
        match shared_memory {
            Some(tree) => attach(&tree, c"/dev/shm"),
            None => Ok(mount(c"tmpfs", c"/dev/shm", c"tmpfs", INERT, c"size=1g")?),
        }
    }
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
