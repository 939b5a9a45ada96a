//! The crate's only `unsafe` code: the hook that runs after `fork`, and system calls that `rustix`
//! lacks.
//!
//! Everything except [`install`] and [`ArgvRange::find`] is meant for a forked child, which has one
//! thread and ends in `exec` or [`exit`]. Each of those functions is async-signal-safe.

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

/// Work to do in a child between `fork` and `exec`. It must not allocate, take a lock or panic.
pub(super) trait AfterFork: Send + Sync + 'static {
    fn run(&mut self) -> io::Result<()>;
}

/// Makes `command` run `work` in the child, before `exec`.
pub(super) fn install(command: &mut Command, mut work: impl AfterFork) {
    // SAFETY: All implementations of `AfterFork`, and everything that they call, follow the
    // trait's rule.
    unsafe { command.pre_exec(move || work.run()) };
}

/// The address range of this process's command-line arguments, which any other process can read.
#[derive(Clone, Copy)]
pub(super) struct ArgvRange {
    start: usize,
    end: usize,
}

impl ArgvRange {
    /// Reads the range from `/proc`. Call this in the parent, before `fork`.
    pub(super) fn find() -> io::Result<Self> {
        let status = std::fs::read("/proc/self/stat")?;
        let status = String::from_utf8_lossy(&status);
        // The range is in fields 48 and 49. The first field after the process's name is field 3.
        let fields = status.rsplit_once(") ").unwrap_or_default().1.split(' ').skip(45);
        let mut addresses = fields.map_while(|field| field.parse().ok());
        match (addresses.next(), addresses.next()) {
            (Some(start), Some(end)) if 0 < start && start <= end => Ok(Self { start, end }),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Overwrites the arguments with zeros.
    pub(super) fn blank(self) {
        // SAFETY: The kernel put the arguments on this process's stack, and this process never
        // reads them again.
        unsafe {
            ptr::with_exposed_provenance_mut::<u8>(self.start).write_bytes(0, self.end - self.start)
        };
    }
}

/// Forks. Returns the child's ID in the parent, and `None` in the child.
pub(super) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: There is one thread, so nothing is copied halfway through a change.
    check(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// Ends the process immediately, with the status 0 for success and 1 otherwise.
pub(super) fn exit(is_success: bool) -> ! {
    // SAFETY: This is always sound. Unlike `exit`, it runs none of the parent's handlers.
    unsafe { libc::_exit((!is_success).into()) }
}

pub(super) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: No other thread could be using a descriptor table that this unshares.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Blocks every signal if `all` is true, and otherwise unblocks every signal.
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

/// Returns a file descriptor that becomes readable when a child has exited.
pub(super) fn child_signals() -> io::Result<OwnedFd> {
    // SAFETY: All zeros is the empty set, the set outlives both calls, and nothing else owns the
    // new descriptor.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        check(libc::signalfd(-1, &set, libc::SFD_NONBLOCK)).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

/// Closes every file descriptor except those in `kept`. Afterwards, the caller must use no other
/// descriptor, and must end in [`exit`].
pub(super) fn close_all_but(kept: [BorrowedFd<'_>; 2]) {
    let [one, other] = kept.map(|fd| fd.as_raw_fd());
    let low = one.min(other);
    let high = one.max(other);
    for (first, last) in [(0, low - 1), (low + 1, high - 1), (high + 1, i32::MAX)] {
        // SAFETY: The owners of these descriptors are never used or dropped in this process.
        if first <= last && unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            // Linux before 5.9 lacks `close_range`, so the descriptors are closed one by one.
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20);
            for fd in first..=last.min(limit as i32) {
                // SAFETY: As above.
                unsafe { libc::close(fd) };
            }
        }
    }
}

/// Makes the next `exec` close every file descriptor except stdin, stdout and stderr. If there is
/// an `input`, it replaces stdin.
pub(super) fn pass_on_only_stdio(input: Option<BorrowedFd<'_>>) -> io::Result<()> {
    if let Some(input) = input {
        // SAFETY: Nothing in this process reads its standard input.
        check(unsafe { libc::dup2(input.as_raw_fd(), 0) })?;
    }
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: With this flag, nothing is closed before `exec`.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, i32::MAX, flags) }).map(drop)
}

/// Sets `MOUNT_ATTR_*` flags on the mount at `path`, relative to `at`, and on every mount beneath
/// it.
pub(super) fn restrict_mounts(at: BorrowedFd<'_>, path: &CStr, attributes: u64) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let at = at.as_raw_fd();
    let flags = libc::AT_RECURSIVE | libc::AT_EMPTY_PATH;
    let call = libc::SYS_mount_setattr;
    let size = mem::size_of_val(&change);
    // SAFETY: The kernel only reads the path and `size` bytes of the change.
    check(unsafe { libc::syscall(call, at, path.as_ptr(), flags, &raw const change, size) })
        .map(drop)
}

/// Brings up the loopback interface in the network namespace of `socket`.
pub(super) fn raise_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: All zeros is a valid request, and this call only reads its name and flags.
    check(unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[0] = b'l' as _;
        request.ifr_name[1] = b'o' as _;
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    })
    .map(drop)
}

/// Converts a system call's negative return value into the last OS error.
fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
