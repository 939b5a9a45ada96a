//! Puts the sandbox's layers on, in order. All but `new` runs after `fork`.

use std::{ffi::CStr, fmt::Display, fs::File, io, os::fd::AsFd};

use rustix::{
    fs::{self, Mode, OFlags},
    net::{AddressFamily, SocketType, socket},
    process::{DumpableBehavior, WaitOptions, getegid, geteuid, set_dumpable_behavior, wait},
    thread::UnshareFlags,
};

use super::{mounts::Mounts, restrictions::Restrictions, sys};
use crate::local::{NoSandbox, confinement::Confinement, unfinished::Note};

pub(super) struct Sandbox {
    user_map: String,
    group_map: String,
    has_network: bool,
    /// The note of the sweep that is owed, which is to say when the sandbox ended.
    note: Option<File>,
    mounts: Mounts,
    restrictions: Restrictions,
}

pub(super) struct Failure {
    /// What could not be done, as words to follow "cannot".
    pub(super) stage: &'static str,
    pub(super) error: io::Error,
}

fn stage(stage: &'static str, result: io::Result<()>) -> Result<(), Failure> {
    result.map_err(|error| Failure { stage, error })
}

fn cannot<E: Display>(stage: &str) -> impl Fn(E) -> NoSandbox {
    move |error| NoSandbox(format!("cannot {stage}: {error}"))
}

impl Sandbox {
    pub(super) fn new(confinement: &Confinement) -> Result<Self, NoSandbox> {
        let note = confinement.owed.as_ref().map(|owed| owed.note.file.try_clone()).transpose();
        Ok(Self {
            user_map: format!("{0} {0} 1", geteuid().as_raw()),
            group_map: format!("{0} {0} 1", getegid().as_raw()),
            has_network: confinement.has_network,
            note: note.map_err(cannot("keep a note"))?,
            restrictions: Restrictions::new(confinement.has_input)
                .map_err(cannot("restrict commands"))?,
            mounts: Mounts::new(confinement).map_err(cannot("plan the mounts"))?,
        })
    }

    /// Returns in process 1 of the new namespaces. Its parent stays outside, to note its end.
    pub(super) fn enter(&mut self) -> Result<(), Failure> {
        stage("make a user namespace", self.unshare_processes())?;
        stage("start process 1", self.fork_init())?;
        stage("cut off the network", self.unshare_network())?;
        let namespaces = UnshareFlags::NEWNS | UnshareFlags::NEWIPC;
        stage("make a mount namespace", sys::unshare(namespaces))?;
        stage("mount the sandbox's files", self.mounts.apply())
    }

    /// Binds the command, which unlike process 1 must not be able to undo the rest.
    pub(super) fn restrict(&mut self) -> Result<(), Failure> {
        stage("restrict the command", self.restrictions.apply(self.mounts.writable()))
    }

    fn unshare_processes(&self) -> io::Result<()> {
        // Root needs no user namespace, and in one it could not work on other users' files.
        if sys::unshare(UnshareFlags::NEWPID).is_err() {
            sys::unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWPID)?;
            // The maps belong to root for as long as we cannot be dumped.
            set_dumpable_behavior(DumpableBehavior::Dumpable)?;
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/uid_map", &self.user_map)?;
            write(c"/proc/self/gid_map", &self.group_map)?;
        }
        // Process 1 has a copy of our memory, keys included.
        Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }

    fn fork_init(&self) -> io::Result<()> {
        if sys::fork()?.is_some() {
            sys::close_all_but(self.note.as_ref().map(AsFd::as_fd));
            let _ = wait(WaitOptions::empty());
            let _ = self.note.as_ref().map(|note| rustix::io::write(note, &[Note::STAGE]));
            sys::exit();
        }
        Ok(())
    }

    fn unshare_network(&self) -> io::Result<()> {
        if self.has_network {
            return Ok(());
        }
        sys::unshare(UnshareFlags::NEWNET)?;
        // Test suites often talk to servers of their own.
        sys::raise_loopback(socket(AddressFamily::INET, SocketType::DGRAM, None)?.as_fd())
    }
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}
