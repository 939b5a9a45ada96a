//! The namespaces that a session's commands share: processes, the loopback, and the layers' mounts.
//!
//! With them, one command can reach and stop what another has left running. A shell holds them open,
//! and they end when our pipe to it closes.

use std::{
    ffi::{CStr, CString},
    io::{self, BufRead, BufReader},
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{self, Mode, OFlags},
    mount::{MountPropagationFlags, mount_change},
    net::{AddressFamily, SocketType, socket},
    process::{
        DumpableBehavior, Pid, PidfdFlags, Signal, getegid, geteuid, pidfd_open, pidfd_send_signal,
        set_dumpable_behavior, setsid,
    },
    thread::{ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces},
};

use super::{
    layer_mounts::{self, SessionLayers},
    mount_calls::c_strings,
    sys::{self, AfterFork},
};
use crate::sandbox::layers::{Layers, MountedLayer};

/// The shell's first child is process 1. Unlike a fork of ours, it has none of our memory.
const HOLD: &str = "trap '' HUP INT TERM; exec 3<&0; read -r _ <&3 & echo $!; wait";

/// They are made on first use, and again if they have ended.
#[derive(Debug, Default)]
pub(crate) struct Namespaces(Mutex<Option<Arc<Holder>>>);

#[derive(Debug)]
pub(super) struct Holder {
    shell: Mutex<Option<Child>>,
    init: OwnedFd,
    id: Pid,
    mounted: Vec<MountedLayer>,
    /// The layers' work folders must last as long as their mounts.
    _layers: Layers,
}

impl Namespaces {
    /// Returns the mounted layers. If the namespaces are new, `plan` says which to mount.
    pub(crate) fn layers(&self, plan: impl FnOnce() -> Layers) -> io::Result<Vec<MountedLayer>> {
        Ok(self.holder(plan)?.mounted.clone())
    }

    /// Like [`layers`](Self::layers), but also makes them show the user's current files. A command
    /// does that for itself.
    pub(crate) fn refreshed_layers(
        &self,
        plan: impl FnOnce() -> Layers,
    ) -> io::Result<Vec<MountedLayer>> {
        let holder = self.holder(plan)?;
        let overlays = holder.mounted.iter().filter(|layer| layer.is_overlay);
        let overlays = c_strings(overlays.map(|layer| &layer.source))?;
        // Only a process with one thread can join a mount namespace. It exits before `exec`.
        let mut command = Command::new("/bin/sh");
        sys::install(&mut command, Refresh { holder: holder.clone(), overlays });
        command.status()?;
        Ok(holder.mounted.clone())
    }

    pub(super) fn holder(&self, plan: impl FnOnce() -> Layers) -> io::Result<Arc<Holder>> {
        let mut slot = self.0.lock();
        match slot.as_ref().filter(|holder| !holder.has_ended(Some(&Timespec::default()))) {
            Some(holder) => Ok(holder.clone()),
            None => Ok(slot.insert(Arc::new(Holder::start(plan())?)).clone()),
        }
    }

    /// Whether they have ended since this was last asked, and every job with them.
    pub(crate) fn were_lost(&self) -> bool {
        self.0.lock().take_if(|holder| holder.has_ended(Some(&Timespec::default()))).is_some()
    }

    /// Where the kernel tells of their network, if they have been made.
    pub(crate) fn network_files(&self) -> Option<PathBuf> {
        Some(format!("/proc/{}/net", self.0.lock().as_ref()?.id.as_raw_nonzero()).into())
    }

    /// Kills all that is in them, and blocks until it is gone.
    pub(crate) fn end(&self) {
        let holder = self.0.lock().take();
        let _ = holder.and_then(|holder| holder.take_shell()).map(|mut shell| shell.wait());
    }
}

impl Holder {
    fn start(layers: Layers) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", HOLD, "turnstep-sandbox"]).env_clear().current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let [user_map, group_map] =
            [geteuid().as_raw(), getegid().as_raw()].map(|id| format!("{id} {id} 1"));
        sys::install(
            &mut command,
            Unshare { user_map, group_map, layers: SessionLayers::new(&layers)? },
        );

        let (mut shell, mut line) = (command.spawn()?, String::new());
        let _ = shell.stdout.take().map(|output| BufReader::new(output).read_line(&mut line));
        let id = line.trim().parse().ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH);
        match id.and_then(|id| Ok((id, pidfd_open(id, PidfdFlags::empty())?))) {
            Ok((id, init)) => {
                let root = PathBuf::from(format!("/proc/{}/root", id.as_raw_nonzero()));
                let mounted = layer_mounts::find_mounted(&layers, &root);
                Ok(Self { shell: Mutex::new(Some(shell)), init, id, mounted, _layers: layers })
            }
            Err(error) => shell.wait().and(Err(error.into())),
        }
    }

    /// Puts our next child among their processes. This and the next three can run after `fork`.
    pub(super) fn join(&self, with_loopback: bool) -> io::Result<()> {
        let mut kinds = ThreadNameSpaceType::PROCESS_ID | ThreadNameSpaceType::MOUNT;
        kinds.set(ThreadNameSpaceType::NETWORK, with_loopback);
        let join = |kinds| move_into_thread_name_spaces(self.init.as_fd(), kinds);
        Ok(join(kinds).or_else(|_| join(kinds | ThreadNameSpaceType::USER))?)
    }

    /// The kernel kills all the others when process 1 ends.
    pub(super) fn kill(&self) {
        let _ = pidfd_send_signal(&self.init, Signal::KILL);
    }

    pub(super) fn has_ended(&self, within: Option<&Timespec>) -> bool {
        poll(&mut [PollFd::new(&self.init, PollFlags::IN)], within) == Ok(1)
    }

    pub(super) fn descriptor(&self) -> &OwnedFd {
        &self.init
    }

    fn take_shell(&self) -> Option<Child> {
        self.kill();
        self.shell.lock().take()
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        if let Some(mut shell) = self.take_shell() {
            let _ = std::thread::Builder::new().spawn(move || shell.wait());
        }
    }
}

struct Unshare {
    user_map: String,
    group_map: String,
    layers: SessionLayers,
}

impl AfterFork for Unshare {
    fn run(&mut self) -> io::Result<()> {
        setsid()?;
        let namespaces = UnshareFlags::NEWPID | UnshareFlags::NEWNET | UnshareFlags::NEWNS;
        // Root needs no user namespace, and in one it could not work on other users' files.
        if sys::unshare(namespaces).is_err() {
            sys::unshare(namespaces | UnshareFlags::NEWUSER)?;
            // The maps belong to root for as long as we cannot be dumped.
            set_dumpable_behavior(DumpableBehavior::Dumpable)?;
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/uid_map", &self.user_map)?;
            write(c"/proc/self/gid_map", &self.group_map)?;
        }
        // The host's later mounts arrive here, but ours do not reach the host.
        mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        self.layers.apply();
        sys::raise_loopback(socket(AddressFamily::INET, SocketType::DGRAM, None)?.as_fd())
    }
}

struct Refresh {
    holder: Arc<Holder>,
    overlays: Vec<CString>,
}

impl AfterFork for Refresh {
    fn run(&mut self) -> io::Result<()> {
        self.holder.join(false)?;
        for overlay in &self.overlays {
            layer_mounts::refresh(overlay);
        }
        sys::exit(true)
    }
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}
