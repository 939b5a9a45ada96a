//! Tells the model what the sandbox stopped, if it stopped anything.
//!
//! What a command prints only says where to look. A hint also needs a fact of our own: that the path
//! is closed only in the sandbox, or that the kernel has counted a failed attempt on the network.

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

/// How much of the end of the output is looked at.
const KEPT: usize = 64 * 1024;

/// Collects the evidence for the hints about one sandboxed command.
pub(crate) struct Hints {
    script: String,
    cwd: PathBuf,
    home: Option<PathBuf>,
    /// A hidden credential store that the script names, as in `/.ssh`.
    hidden_store: Option<String>,
    policy: Policy,
    reach: Reach,
    attempts: Attempts,
    /// Where the command's proxies are.
    proxies: String,
    tail: Vec<u8>,
}

enum Obstacle {
    Network,
    /// A server outside listens on this port.
    PortOutside(u16),
    /// A background job with no network does.
    PortInside(u16),
    /// A path that the model can ask for.
    Closed(PathBuf),
    /// The `.git` of the user's repository.
    History(PathBuf),
    /// A hook, a config or a socket, which no sandbox opens.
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
        let attempts = network.map(|it| Attempts::counted_in(&it)).unwrap_or_default();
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

    pub(crate) fn read(&mut self, output: &[u8]) {
        self.tail.extend_from_slice(output);
        if self.tail.len() > 2 * KEPT {
            self.tail.drain(..self.tail.len() - KEPT);
        }
    }

    pub(crate) fn finish(
        &self,
        has_failed: bool,
        network: Option<PathBuf>,
        can_ask: bool,
    ) -> Vec<String> {
        let output = String::from_utf8_lossy(&self.tail);
        let of_network = network
            .filter(|_| self.may_have_failed(has_failed))
            .and_then(|it| network::obstacle(self, &output, &it, has_failed));
        // A signing program also complains of the read-only home, which is not what stops it.
        let of_files =
            signing::obstacle(self, &output).or_else(|| files::obstacle(self, &output, has_failed));
        let hidden_store = self.hidden_store.clone().map(Obstacle::HiddenStore);
        let obstacles = hidden_store.into_iter().chain(of_files).chain(of_network);
        obstacles.map(|obstacle| self.hint(&obstacle, can_ask)).collect()
    }

    /// A pipeline has the status of its last part, and a list may carry on past a failure.
    fn may_have_failed(&self, has_failed: bool) -> bool {
        has_failed || self.script.trim_end().contains(['|', ';', '\n'])
    }

    fn hint(&self, obstacle: &Obstacle, can_ask: bool) -> String {
        let network = "`network`".to_owned();
        let (cause, cure) = match obstacle {
            Obstacle::Network => ("The sandbox has no network.".to_owned(), network),
            Obstacle::PortOutside(port) => (
                format!(
                    "The sandbox has a loopback of its own, and port {port} is served outside."
                ),
                network,
            ),
            Obstacle::PortInside(port) => {
                let cure = if self.reach.is_allowed {
                    "put the word `command` before this one"
                } else {
                    "leave out `network`"
                };
                return format!(
                    "Port {port} is served by a job with no network, which only a command with none reaches: {cure}."
                );
            }
            Obstacle::Closed(path) if self.is_scratch(path) => {
                return format!(
                    "The sandbox keeps {path:?} read-only. Put scratch files in $TMPDIR."
                );
            }
            Obstacle::Closed(path) => (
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
        let is_curable =
            matches!(obstacle, Obstacle::Network | Obstacle::PortOutside(_) | Obstacle::History(_));
        let near_miss = self.reach.near_miss.as_ref().filter(|_| is_curable);
        let allowed = near_miss
            .map(|why| format!(" This did not count as allowed commands, because {why}."))
            .unwrap_or_default();
        if can_ask {
            format!("{cause}{allowed} If the task needs it, call again with {cure}.")
        } else {
            format!("{cause}{allowed}")
        }
    }

    /// Whether it is in `/tmp`, and not just beside a workspace that lies there.
    fn is_scratch(&self, path: &Path) -> bool {
        let top: PathBuf = path.components().take(3).collect();
        self.policy.temp.is_some() && top.starts_with("/tmp") && !self.cwd.starts_with(top)
    }

    /// How to leave the sandbox. An allowed command never does.
    fn escalation(&self) -> String {
        let unmatched =
            if self.reach.is_allowed { ", and the word `command` before it" } else { "" };
        format!("`escalate`{unmatched}")
    }
}
