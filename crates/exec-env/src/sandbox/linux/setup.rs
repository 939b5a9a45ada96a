//! Sets up the sandbox for one command. Everything except [`Setup::new`] runs after `fork`.

use std::{fmt::Display, fs::File, io, os::fd::AsFd, sync::Arc};

use rustix::{
    process::{DumpableBehavior, WaitOptions, set_dumpable_behavior, wait},
    thread::{UnshareFlags, set_name},
};

use super::{
    mounts::Mounts,
    namespaces::Holder,
    restrictions::Restrictions,
    sys::{self, ArgvRange},
};
use crate::{
    files::unfinished::Note,
    sandbox::{Confinement, NoSandbox},
};

/// Everything that the forked child needs to enter the sandbox.
pub(super) struct Setup {
    pub(super) holder: Arc<Holder>,
    arguments: ArgvRange,
    has_network: bool,
    /// The note for the pending sweep. A byte is appended to it when the command's last job ends,
    /// so that its modification time records that moment.
    note: Option<File>,
    mounts: Mounts,
    restrictions: Restrictions,
}

/// A stage of the setup that failed.
pub(super) struct Failure {
    /// What could not be done, worded to follow "cannot".
    pub(super) stage: &'static str,
    pub(super) error: io::Error,
}

fn stage(stage: &'static str, result: io::Result<()>) -> Result<(), Failure> {
    result.map_err(|error| Failure { stage, error })
}

fn cannot<E: Display>(stage: &str) -> impl Fn(E) -> NoSandbox {
    move |error| NoSandbox(format!("cannot {stage}: {error}"))
}

impl Setup {
    pub(super) fn new(confinement: &Confinement) -> Result<Self, NoSandbox> {
        let note =
            confinement.cleanup.as_ref().map(|cleanup| cleanup.note.file.try_clone()).transpose();
        Ok(Self {
            arguments: ArgvRange::find().map_err(cannot("read /proc"))?,
            has_network: confinement.has_network,
            note: note.map_err(cannot("keep a note"))?,
            restrictions: Restrictions::new(confinement.stdin)
                .map_err(cannot("restrict commands"))?,
            mounts: Mounts::new(confinement).map_err(cannot("plan the mounts"))?,
            holder: confinement
                .namespaces
                .holder(Default::default)
                .map_err(cannot("make a user namespace"))?,
        })
    }

    /// Enters the sandbox. This forks, and returns only in the child, which becomes the reaper. The
    /// parent stays outside the PID namespace to record when the child ends.
    pub(super) fn enter(&mut self) -> Result<(), Failure> {
        stage("join the namespaces", self.holder.join(!self.has_network))?;
        stage("hide our memory", self.hide())?;
        stage("start a process", self.fork_inside())?;
        let namespaces = UnshareFlags::NEWNS | UnshareFlags::NEWIPC;
        stage("make a mount namespace", sys::unshare(namespaces))?;
        stage("mount the sandbox's files", self.mounts.apply())
    }

    /// Applies the restrictions that keep the command from undoing the sandbox. They do not apply
    /// to its reaper.
    pub(super) fn restrict(&mut self) -> Result<(), Failure> {
        stage("restrict the command", self.restrictions.apply(self.mounts.writable()))
    }

    /// Hides this process's memory, name and arguments from commands.
    ///
    /// The reaper has a copy of its parent's memory, which includes API keys. A command's `pkill`
    /// must also not match the reaper by the parent's name, or by a word of a prompt in its
    /// arguments.
    fn hide(&self) -> io::Result<()> {
        self.arguments.blank();
        set_name(c"reaper")?;
        Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }

    /// Forks, and returns in the child. The parent waits for the child and then exits.
    fn fork_inside(&self) -> io::Result<()> {
        if sys::fork()?.is_none() {
            return Ok(());
        }
        let holder = self.holder.descriptor().as_fd();
        sys::close_all_but([holder, self.note.as_ref().map_or(holder, AsFd::as_fd)]);
        // Only a reaper that exits successfully is known to have left nothing running. If it fails,
        // is killed or is stopped, the whole sandbox is killed.
        let has_succeeded = matches!(wait(WaitOptions::UNTRACED), Ok(Some((_, status))) if status.exit_status() == Some(0));
        if !has_succeeded {
            self.holder.kill();
            let _ = wait(WaitOptions::empty());
            self.holder.has_ended(None);
        }
        if let Some(note) = &self.note {
            let _ = rustix::io::write(note, &[Note::STAGE]);
        }
        sys::exit(true);
    }
}
