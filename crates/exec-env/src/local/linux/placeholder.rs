//! Holds the place of a missing `.git` while sandboxed commands run.
//!
//! A command that could make `.git` could plant settings that the user's own git would then run.
//! Only a name that exists can be pinned, so a link stands there. Outside the sandbox it dangles,
//! and to all that looks for a project's root it is as good as absent. Inside, it may lead to an
//! empty folder, which git passes over and programs that follow links can enter.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    thread,
    time::Duration,
};

use rustix::{
    fs::{AtFlags, FlockOperation, flock, readlinkat_raw, symlinkat, unlinkat},
    io::Errno,
};

use crate::local::bounds::NO_REPOSITORY;

/// The workspace, with a shared lock that tells other sandboxes to leave the link alone.
pub(super) struct Placeholder(File);

impl Placeholder {
    pub(super) fn new(workspace: &Path) -> io::Result<Option<Self>> {
        if workspace.join(".git").exists() {
            return Ok(None);
        }
        let folder = File::open(workspace)?;
        // Another sandbox holds the lock alone only for the moment of removing the link.
        for _ in 0..100 {
            match flock(&folder, FlockOperation::NonBlockingLockShared) {
                Err(Errno::WOULDBLOCK) => thread::sleep(Duration::from_millis(1)),
                locked => return Ok(locked.map(|()| Some(Self(folder)))?),
            }
        }
        Err(io::Error::other("another process has locked the workspace"))
    }

    /// Runs after `fork`.
    pub(super) fn put(&self) -> io::Result<()> {
        match symlinkat(NO_REPOSITORY, self, c".git") {
            // Either the place is held already, or the command cannot write there any more than we.
            Err(Errno::EXIST | Errno::ACCESS | Errno::ROFS) => Ok(()),
            made => Ok(made?),
        }
    }

    /// Runs after `fork`, once the sandbox is empty, and so even if the session was killed.
    pub(super) fn remove(&self) {
        let mut target = [0; 64];
        if flock(self, FlockOperation::NonBlockingLockExclusive).is_ok()
            && let Ok(length) = readlinkat_raw(self, c".git", &mut target)
            && target[..length] == *NO_REPOSITORY.as_bytes()
        {
            let _ = unlinkat(self, c".git", AtFlags::empty());
        }
        let _ = flock(self, FlockOperation::Unlock);
    }
}

impl AsFd for Placeholder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
