//! The crate's only `unsafe` code: the hook after `fork`, and calls that `rustix` lacks.
//!
//! Everything but [`install`] and [`Arguments::find`] is for a forked child, which has one thread and ends in `exec` or
//! [`exit`]. Each is async-signal-safe.

use std::{
    ffi::CStr,
    io, mem,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
    ptr,
};

use rustix::{
    process::{Pid, Resource, getrlimit},
    thread::UnshareFlags,
};

/// Work for a child that has been forked. It must neither allocate, take a lock nor panic.
pub(super) trait AfterFork: Send + Sync + 'static {
    fn run(&mut self) -> io::Result<()>;
}

pub(super) fn install(command: &mut Command, mut work: impl AfterFork) {
    // SAFETY: Both kinds of work, and all that they call, keep to the trait's rule.
    unsafe { command.pre_exec(move || work.run()) };
}

/// Where this process's arguments lie, which any process can read of another.
#[derive(Clone, Copy)]
pub(super) struct Arguments(usize, usize);

impl Arguments {
    /// This is for the parent.
    pub(super) fn find() -> io::Result<Self> {
        let status = std::fs::read("/proc/self/stat")?;
        let status = String::from_utf8_lossy(&status);
        // The 48th and 49th fields, of which the third is the first after the name.
        let fields = status.rsplit_once(") ").unwrap_or_default().1.split(' ').skip(45);
        let mut addresses = fields.map_while(|field| field.parse().ok());
        let found = addresses
            .next()
            .zip(addresses.next())
            .filter(|(start, end)| 0 < *start && start <= end);
        found.map(|(start, end)| Self(start, end)).ok_or(io::ErrorKind::InvalidData.into())
    }

    pub(super) fn blank(self) {
        // SAFETY: The kernel put them on our stack, and this process never reads them again.
        unsafe { ptr::with_exposed_provenance_mut::<u8>(self.0).write_bytes(0, self.1 - self.0) };
    }
}

/// Gives the child's id in the parent, and `None` in the child.
pub(super) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: There is one thread, so nothing is copied halfway through a change.
    check(unsafe { libc::fork() }).map(Pid::from_raw)
}

pub(super) fn exit(is_success: bool) -> ! {
    // SAFETY: This is always sound. Unlike `exit`, it runs none of the parent's handlers.
    unsafe { libc::_exit((!is_success).into()) }
}

pub(super) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: No other thread could be using a descriptor table that this unshares.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Blocks every signal, or none.
pub(super) fn block_signals(all: bool) -> io::Result<()> {
    // SAFETY: All zeros is the empty set, and the set outlives both calls.
    check(unsafe {
        let mut set = mem::zeroed();
        if all {
            libc::sigfillset(&mut set);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &set, ptr::null_mut())
    })
    .map(drop)
}

/// A descriptor that is readable once a child has ended.
pub(super) fn child_signals() -> io::Result<OwnedFd> {
    // SAFETY: The set is as above, and nothing else owns the new descriptor.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        check(libc::signalfd(-1, &set, libc::SFD_NONBLOCK)).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

/// Closes all descriptors but these. The caller must use no other afterwards, and end in [`exit`].
pub(super) fn close_all_but(kept: [BorrowedFd<'_>; 2]) {
    let [one, other] = kept.map(|fd| fd.as_raw_fd());
    let (low, high) = (one.min(other), one.max(other));
    for (first, last) in [(0, low - 1), (low + 1, high - 1), (high + 1, i32::MAX)] {
        // SAFETY: The owners of these descriptors are never used or dropped in this process.
        if first <= last && unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            // Linux before 5.9 lacks the call.
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20);
            for fd in first..=last.min(limit as i32) {
                // SAFETY: As above.
                unsafe { libc::close(fd) };
            }
        }
    }
}

/// Leaves the coming program only its input, which `input` replaces, its output and its errors.
pub(super) fn pass_on_only_stdio(input: Option<BorrowedFd<'_>>) -> io::Result<()> {
    if let Some(input) = input {
        // SAFETY: Nothing in this process reads its standard input.
        check(unsafe { libc::dup2(input.as_raw_fd(), 0) })?;
    }
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: With this flag, nothing is closed before `exec`.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, i32::MAX, flags) }).map(drop)
}

/// Sets `MOUNT_ATTR_*` flags on the mount at `path` under `at`, and on all beneath it.
pub(super) fn restrict_mounts(at: BorrowedFd<'_>, path: &CStr, attributes: u64) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (at, flags) = (at.as_raw_fd(), libc::AT_RECURSIVE | libc::AT_EMPTY_PATH);
    let (call, size) = (libc::SYS_mount_setattr, mem::size_of_val(&change));
    // SAFETY: The kernel only reads the path and `size` bytes of the change.
    check(unsafe { libc::syscall(call, at, path.as_ptr(), flags, &raw const change, size) })
        .map(drop)
}

pub(super) fn raise_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: All zeros is a valid request, and this call only reads its name and flags.
    check(unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        [request.ifr_name[0], request.ifr_name[1]] = [b'l' as _, b'o' as _];
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    })
    .map(drop)
}

fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
