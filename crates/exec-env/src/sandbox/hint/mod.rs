//! Explains to the model what the sandbox blocked, if it blocked anything.
//!
//! A command's output only suggests where to look. A hint also needs independent evidence, such as
//! a path that is read-only only in the sandbox, or a failed connection that the kernel has
//! counted.

mod files;
mod network;
mod signing;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use self::network::Attempts;
use super::{Confinement, Policy, Reach, Sandbox};

/// How much of the end of the output is always kept for analysis. Up to twice as much is buffered,
/// so that trimming is rare.
const TAIL_BYTES: usize = 64 * 1024;

/// Collects the evidence for the hints about one sandboxed command.
pub(crate) struct Hints {
    script: String,
    cwd: PathBuf,
    home: Option<PathBuf>,
    /// A hidden credential store that the script names, as in `/.ssh`.
    hidden_store: Option<String>,
    policy: Policy,
    reach: Reach,
    /// The kernel's counts of failed connections before the command started.
    attempts: Attempts,
    /// The values of the command's `*_PROXY` variables, separated by spaces.
    proxies: String,
    /// The end of the command's output.
    tail: Vec<u8>,
}

/// A restriction of the sandbox that a command ran into.
enum Obstacle {
    /// The command tried to use the network, and has no access to it.
    Network,
    /// A server outside the sandbox listens on this port.
    PortOutside(u16),
    /// A background job without network access listens on this port, on the sandbox's own loopback.
    PortInside(u16),
    /// A read-only path that the model can ask to write.
    ReadOnly(PathBuf),
    /// The `.git` of the user's repository.
    History(PathBuf),
    /// A hook, a config file or a socket, which is never made available in the sandbox.
    Sealed(PathBuf),
    /// The script names this credential store. Without a hint, the model would conclude that the
    /// store is empty.
    HiddenStore(String),
    /// Git signs with this key, which the sandbox hides.
    SigningKey(String),
}

impl Hints {
    pub(crate) fn new(
        sandbox: &Sandbox,
        script: &str,
        confinement: &Confinement,
        reach: Reach,
        variables: &BTreeMap<OsString, OsString>,
    ) -> Self {
        let is_a_proxy =
            |name: &OsString| name.to_ascii_uppercase().as_encoded_bytes().ends_with(b"_PROXY");
        let proxies = variables.iter().filter(|(name, _)| is_a_proxy(name));
        let proxies = proxies.map(|(_, address)| format!("{} ", address.display())).collect();
        let network = sandbox.namespaces.network_files();
        let attempts = network.map(|folder| Attempts::read_from(&folder)).unwrap_or_default();
        Self {
            script: script.to_owned(),
            cwd: confinement.cwd.clone(),
            home: sandbox.home(),
            hidden_store: confinement.covers.named_in(script).map(str::to_owned),
            policy: confinement.bounds.policy.clone(),
            reach,
            attempts,
            proxies,
            tail: Vec::new(),
        }
    }

    pub(crate) fn has_network(&self) -> bool {
        self.reach.has_network
    }

    /// Records the next chunk of the command's output.
    pub(crate) fn read(&mut self, output: &[u8]) {
        self.tail.extend_from_slice(output);
        if self.tail.len() > 2 * TAIL_BYTES {
            self.tail.drain(..self.tail.len() - TAIL_BYTES);
        }
    }

    /// Returns the hints for a command that has ended. `network` is the `/proc/net` folder of the
    /// sandbox's network namespace, and `can_ask` says whether the user can be asked for approval.
    pub(crate) fn finish(
        &self,
        has_failed: bool,
        network: Option<PathBuf>,
        can_ask: bool,
    ) -> Vec<String> {
        let output = String::from_utf8_lossy(&self.tail);
        let network_obstacle = network
            .filter(|_| self.may_have_failed(has_failed))
            .and_then(|folder| network::obstacle(self, &output, &folder, has_failed));
        // Signing is checked first. A signing program also complains about the read-only home
        // folder, but that is not why it fails.
        let file_obstacle =
            signing::obstacle(self, &output).or_else(|| files::obstacle(self, &output, has_failed));
        let hidden_store = self.hidden_store.clone().map(Obstacle::HiddenStore);
        let obstacles = hidden_store.into_iter().chain(file_obstacle).chain(network_obstacle);
        obstacles.map(|obstacle| self.hint(&obstacle, can_ask)).collect()
    }

    /// Returns whether any part of the script may have failed. A successful status does not rule
    /// that out, because a pipeline has the status of its last command and a list can continue past
    /// a failure.
    fn may_have_failed(&self, has_failed: bool) -> bool {
        has_failed || self.script.trim_end().contains(['|', ';', '\n'])
    }

    fn hint(&self, obstacle: &Obstacle, can_ask: bool) -> String {
        let network = "`network`".to_owned();
        let (cause, remedy) = match obstacle {
            Obstacle::Network => ("The sandbox has no network.".to_owned(), network),
            Obstacle::PortOutside(port) => (
                format!(
                    "The sandbox has a loopback of its own, and port {port} is served outside."
                ),
                network,
            ),
            Obstacle::PortInside(port) => {
                let remedy = if self.reach.is_allowed {
                    "put the word `command` before this one"
                } else {
                    "leave out `network`"
                };
                return format!(
                    "Port {port} is served by a job with no network. Only a command that also has none can reach it: {remedy}."
                );
            }
            Obstacle::ReadOnly(path) if self.is_scratch(path) => {
                return format!(
                    "The sandbox keeps {path:?} read-only. Put scratch files in $TMPDIR."
                );
            }
            Obstacle::ReadOnly(path) => (
                format!("The sandbox keeps {path:?} read-only."),
                "its folder in `writable`".to_owned(),
            ),
            Obstacle::History(path) => {
                (format!("The sandbox keeps {path:?} read-only."), "that in `writable`".to_owned())
            }
            Obstacle::Sealed(path) => (format!("No sandbox opens {path:?}."), self.escalation()),
            Obstacle::HiddenStore(name) => (
                format!("~{name} holds credentials, so it looks empty in the sandbox."),
                self.escalation(),
            ),
            Obstacle::SigningKey(key) => {
                (format!("Git signs with {key}, which the sandbox hides."), self.escalation())
            }
        };
        let is_lifted_for_allowed_commands =
            matches!(obstacle, Obstacle::Network | Obstacle::PortOutside(_) | Obstacle::History(_));
        let near_miss = self.reach.near_miss.as_ref().filter(|_| is_lifted_for_allowed_commands);
        let allowed = near_miss
            .map(|why| format!(" The allowed commands did not apply, because {why}."))
            .unwrap_or_default();
        if can_ask {
            format!("{cause}{allowed} If the task needs it, call again with {remedy}.")
        } else {
            format!("{cause}{allowed}")
        }
    }

    /// Returns whether `path` looks like a scratch file: it is in `/tmp`, but not in the folder
    /// there that contains the workspace.
    fn is_scratch(&self, path: &Path) -> bool {
        let top: PathBuf = path.components().take(3).collect();
        self.policy.temp.is_some() && top.starts_with("/tmp") && !self.cwd.starts_with(top)
    }

    /// Returns the words that tell the model how to leave the sandbox. An allowed command always
    /// stays in the sandbox, so the model must also keep it from matching its prefix.
    fn escalation(&self) -> String {
        let unmatched =
            if self.reach.is_allowed { ", and the word `command` before it" } else { "" };
        format!("`escalate`{unmatched}")
    }
}
