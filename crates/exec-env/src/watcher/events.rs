//! File events from Linux's inotify.
//!
//! The kernel queues an event before the write returns. Draining the queue therefore finds all that a
//! tool has written, with no thread and no delay.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use super::Event;

/// More than the kernel queues by default. The limit keeps a busy writer from holding up a drain.
const MAX_EVENTS: usize = 65_536;

/// A write through a memory map shows only as `CLOSE_WRITE`.
const FLAGS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::EXCL_UNLINK)
    .union(WatchFlags::DONT_FOLLOW)
    .union(WatchFlags::ONLYDIR);

/// File systems that another machine can write, which inotify does not report: 9p, AFS, Ceph, CIFS,
/// FUSE, NFS and SMB2. The numbers are from the kernel's `linux/magic.h`.
const SHARED_FILE_SYSTEMS: [u32; 7] =
    [0x0102_1997, 0x5346_414f, 0x00c3_6400, 0xff53_4d42, 0x6573_5546, 0x6969, 0xfe53_4d42];

#[derive(Debug)]
pub(super) struct Events {
    /// This is `None` if the user has no inotify instances left.
    inotify: Option<OwnedFd>,
    /// How many watches may be used.
    limit: usize,
    /// Whether each device that has been seen reports all of its changes.
    is_reliable: HashMap<u64, bool>,
}

impl Events {
    /// By default, half of the user's watches are left to their editor and other programs.
    pub(super) fn new(limit: Option<usize>) -> Self {
        let system_limit = || {
            let text = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
            text.trim().parse::<usize>().ok()
        };
        Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            limit: limit.unwrap_or_else(|| system_limit().unwrap_or(8192) / 2),
            is_reliable: HashMap::new(),
        }
    }

    /// Watches `folder`, if `in_use` other watches leave room for it. A folder that is already watched
    /// keeps its number.
    pub(super) fn watch(&mut self, folder: &Path, device: u64, in_use: usize) -> Option<i32> {
        let inotify = self.inotify.as_ref().filter(|_| in_use < self.limit)?;
        let is_reliable = self.is_reliable.entry(device).or_insert_with(|| {
            let kind = rustix::fs::statfs(folder).map(|statistics| statistics.f_type as u32);
            kind.is_ok_and(|kind| !SHARED_FILE_SYSTEMS.contains(&kind))
        });
        if !*is_reliable {
            return None;
        }
        let watch = inotify::add_watch(inotify, folder, FLAGS);
        if watch == Err(Errno::NOSPC) {
            self.limit = in_use;
        }
        watch.ok()
    }

    pub(super) fn unwatch(&self, watch: i32) {
        if let Some(inotify) = &self.inotify {
            let _ = inotify::remove_watch(inotify, watch);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.inotify.as_ref().is_none_or(|inotify| rustix::io::ioctl_fionread(inotify) == Ok(0))
    }

    /// Returns the queued events, or `None` if some were lost.
    pub(super) fn drain(&self) -> Option<Vec<Event>> {
        let Some(inotify) = self.inotify.as_ref().filter(|_| !self.is_empty()) else {
            return Some(Vec::new());
        };
        let mut buffer = vec![MaybeUninit::uninit(); 64 * 1024];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut events = Vec::new();
        let mut has_overflowed = false;
        while let Ok(event) = reader.next() {
            if events.len() == MAX_EVENTS {
                return None;
            }
            let flags = event.events();
            has_overflowed |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            events.push(Event {
                watch: event.wd(),
                name: event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned()),
                is_folder: flags.contains(ReadFlags::ISDIR),
                is_moved_or_removed: flags
                    .intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO),
            });
        }
        (!has_overflowed).then_some(events)
    }
}
