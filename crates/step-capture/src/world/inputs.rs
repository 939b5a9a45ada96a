//! Turns what a Step captured into text: the world for the model, and warnings for the user.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_runtime::{Binding, Server, ServerState};
use turn_core::{Access, ApprovalPolicy, Capabilities, Grant, Readiness, Turn};

use super::{Section, World};
use crate::{EnvironmentSnapshot, Memory, scan::Scan, text::clip, tools::Toolset};

/// The maximum size of one server's instructions.
const MAX_SERVER_INSTRUCTION_BYTES: usize = 8 * 1024;
/// The maximum size of the reason for a failure, and of the name of a server that was not started.
const MAX_REASON_BYTES: usize = 300;
/// The maximum number of sections for servers that were not started.
const MAX_UNSTARTED_SERVERS: usize = 20;
/// The lowest limit that is ever applied to a skill's description.
const MIN_DESCRIPTION_LIMIT: usize = 128;
/// The highest limit that is ever applied to a skill's description.
const MAX_DESCRIPTION_LIMIT: usize = 1024;

/// Everything that a Step captured, except for its tools.
pub(crate) struct WorldInputs {
    /// The Turn that the Step was captured in.
    pub(crate) turn: Turn,
    /// A snapshot of each of the Turn's environments.
    pub(crate) environments: Vec<EnvironmentSnapshot>,
    /// The scan of the global instructions.
    pub(crate) global_scan: Option<Arc<Scan>>,
    /// The MCP servers and their connections.
    pub(crate) binding: Binding,
    /// What the session has loaded up to this Step.
    pub(crate) memory: Arc<Memory>,
    /// The sections from the embedder's world sources, and the Turn's own instructions.
    pub(crate) extra_sections: Vec<Section>,
}

impl WorldInputs {
    /// Returns whether both values would produce the same text. They must belong to the same turn.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        self.binding.ptr_eq(&other.binding)
            && Arc::ptr_eq(&self.memory, &other.memory)
            && self.global_scan.as_ref().map(Arc::as_ptr)
                == other.global_scan.as_ref().map(Arc::as_ptr)
            && self
                .environments
                .iter()
                .zip(&other.environments)
                .all(|(ours, theirs)| ours.same_as(theirs))
            && self.extra_sections == other.extra_sections
            && self.turn.grants().eq(other.turn.grants())
            && self.turn.session_grants() == other.turn.session_grants()
    }

    /// Builds the world for the model, with secrets masked.
    pub(crate) fn world(&self, toolset: &Toolset) -> World {
        let mut sections: Vec<_> = self.environments.iter().map(environment_section).collect();
        sections.extend(self.permissions_section());
        sections.extend(self.extra_sections.iter().cloned());
        sections.extend(self.binding.servers().iter().map(|server| server_section(server)));
        sections.extend(self.binding.left_out().take(MAX_UNSTARTED_SERVERS).map(
            |(name, reason)| {
                Section::new(
                    "server",
                    clip(name, MAX_REASON_BYTES),
                    format!("state: not started: {}", short_reason(reason)),
                )
            },
        ));
        sections.extend(deferred_tools_section(toolset));
        sections.extend(toolset.corrections.iter().cloned());
        for (prefix, scan) in self.scans() {
            sections.extend(scan.instructions.files.iter().map(|file| {
                let text = if file.is_cut {
                    format!("{}\n[The rest is left out: it is past the size limit.]", file.text)
                        .into()
                } else {
                    file.text.clone()
                };
                Section::new("instructions", prefixed_path(&prefix, &file.path), text)
            }));
        }
        self.add_skill_sections(&mut sections);

        // A kind and a name must identify one section, so keep only the first of any duplicates.
        let mut seen = HashSet::new();
        sections.retain(|section| seen.insert((section.kind.clone(), section.name.clone())));
        for section in &mut sections {
            section.mask(&toolset.secrets);
        }
        World::new(sections.into(), toolset.router.specs().clone())
    }

    /// Builds the warnings for the user, with secrets masked.
    pub(crate) fn warnings(&self, toolset: &Toolset) -> Arc<[String]> {
        let mut warnings: Vec<_> = self.binding.config_warnings().map(str::to_owned).collect();
        for environment in &self.environments {
            if let Readiness::Failed(reason) = environment.readiness() {
                warnings.push(format!("environment `{}` failed: {reason}", environment.name()));
            }
        }
        for (prefix, scan) in self.scans() {
            let scan_warnings = scan.instructions.warnings.iter().chain(&scan.discovery.warnings);
            warnings.extend(scan_warnings.map(|warning| format!("{prefix}{warning}")));
        }
        for server in self.binding.servers() {
            let is_healthy = matches!(server.state(), ServerState::Ready | ServerState::Starting);
            let error = if is_healthy { None } else { server.last_error() };
            for problem in error.into_iter().chain(server.warnings().iter().map(String::as_str)) {
                warnings.push(format!("MCP server `{}`: {problem}", server.name()));
            }
        }
        warnings.extend(self.binding.hidden_servers().map(|name| {
            format!(
                "MCP server `{name}`: two runtimes have one of that name, and the later is used"
            )
        }));
        let turn_tools = self.turn.only_tools().into_iter().flatten();
        warnings.extend(turn_tools.filter(|name| !toolset.contains(name)).map(|name| {
            format!("tool `{name}` is among this turn's, but there is none of that name")
        }));
        for tool in toolset.dropped() {
            warnings.push(format!("tool `{}` is left out: {}", tool.name, tool.reason));
        }
        for warning in &mut warnings {
            toolset.secrets.redact(warning);
        }
        warnings.into()
    }

    /// Returns each scan, starting with the global one, together with the prefix for its paths. The
    /// prefix is `name:` for every environment after the first, and is otherwise empty.
    fn scans(&self) -> impl Iterator<Item = (String, &Scan)> {
        let environments =
            self.environments.iter().enumerate().filter_map(|(index, environment)| {
                let prefix =
                    if index == 0 { String::new() } else { format!("{}:", environment.name()) };
                Some((prefix, environment.scan()?))
            });
        self.global_scan
            .as_deref()
            .map(|scan| (String::new(), scan))
            .into_iter()
            .chain(environments)
    }

    /// Describes the sandbox, the approval policy and the user's grants, if there is anything to
    /// describe.
    fn permissions_section(&self) -> Option<Section> {
        let permissions = self.turn.permissions();
        let mut lines = Vec::new();
        if !self.environments.is_empty() {
            lines.push(format!("sandbox: {}", permissions.sandbox.as_str()));
            if permissions.sandbox == turn_core::SandboxMode::WorkspaceWrite {
                let network = if permissions.network_access {
                    "open"
                } else if self.turn.is_granted(&Grant::Network) {
                    "open to each command that sets `network`"
                } else {
                    "closed by default"
                };
                lines.push(format!("network: {network}"));
                let roots = self.writable_roots().into_iter();
                lines.extend(roots.map(|root| format!("also writable: {}", root.display())));
                let allowed = self.turn.granted_permissions().allowed_commands;
                if !allowed.is_empty() {
                    lines.push(format!(
                        "allowed commands: {allowed:?}. These get the network and a writable .git \
                         without approval, if the call has no other command, variable, assignment \
                         or redirection to a file."
                    ));
                }
            }
            let approval = match permissions.approval {
                _ if self.turn.can_ask() => "the user can be asked",
                ApprovalPolicy::Never => "never, so a call that needs it is refused",
                _ => "nobody to ask, so a call that needs it is refused",
            };
            lines.push(format!("approval: {approval}"));
        }
        lines.extend(
            self.turn.grants().map(|grant| format!("the user allowed for this turn: {grant}")),
        );
        let session_grants = self.turn.session_grants().iter();
        lines.extend(
            session_grants.map(|grant| format!("the user allowed for this session: {grant}")),
        );
        (!lines.is_empty()).then(|| Section::new("permissions", "", lines.join("\n")))
    }

    /// Returns the configured writable roots that can really be written. Only the first
    /// environment's machine knows which those are. Without a machine, all of them are returned.
    fn writable_roots(&self) -> Vec<PathBuf> {
        let permissions = self.turn.permissions();
        if !permissions.writable_roots.is_empty()
            && let Some((environment, cwd)) = self.turn.environments().next()
            && let Some(machine) = environment.machine()
        {
            machine.writable_roots(Access::new(cwd, permissions))
        } else {
            permissions.writable_roots.clone()
        }
    }

    /// Adds a section for each skill that fits in the list, followed by the bodies of the loaded
    /// skills.
    fn add_skill_sections(&self, sections: &mut Vec<Section>) {
        let window_tokens = self.turn.capabilities().context_window;
        let window_bytes = window_tokens.saturating_mul(Capabilities::BYTES_PER_TOKEN);
        let max_list_bytes = window_bytes / 4;
        let max_body_bytes = window_bytes / 4;

        // The descriptions share a tenth of the window. A change to the limit resends every
        // truncated skill, so the limit is rounded down to a power of two to make that rare.
        let skills = self.scans().flat_map(|(_, scan)| &scan.discovery.skills);
        let count = skills.filter(|skill| !skill.is_user_only).count();
        let bytes_per_skill = window_bytes / 10 / count.max(1);
        let description_limit =
            1 << bytes_per_skill.clamp(MIN_DESCRIPTION_LIMIT, MAX_DESCRIPTION_LIMIT).ilog2();

        let mut names = HashSet::new();
        let mut bodies = Vec::new();
        let mut list_bytes = 0;
        let mut unlisted = 0;
        for (prefix, scan) in self.scans() {
            for skill in &scan.discovery.skills {
                let path = prefixed_path(&prefix, &skill.path);
                // If several skills have the same name, only the nearest is listed under the plain
                // name.
                let is_nearest = names.insert(&skill.name);
                let is_loaded = is_nearest && self.memory.skills.contains(&skill.name);
                // Once the user has loaded such a skill, the model needs its path to find its files.
                if skill.is_user_only && !is_loaded {
                    continue;
                }
                let name = if is_nearest {
                    skill.name.clone()
                } else {
                    format!("{} ({path})", skill.name)
                };
                let text = format!("{}\nfile: {path}", clip(&skill.description, description_limit));
                list_bytes += name.len() + text.len();
                if list_bytes <= max_list_bytes {
                    sections.push(Section::new("skill", name, text));
                } else {
                    unlisted += 1;
                }
                if is_loaded {
                    bodies.push(Section::new(
                        "skill_body",
                        &skill.name,
                        clip(&skill.body, max_body_bytes),
                    ));
                }
            }
        }
        if unlisted > 0 {
            let text = format!("{unlisted} more skills are not listed, for lack of room.");
            sections.push(Section::new("skill", "", text));
        }
        sections.append(&mut bodies);
    }
}

fn prefixed_path(prefix: &str, path: &Path) -> String {
    format!("{prefix}{}", path.display())
}

fn environment_section(environment: &EnvironmentSnapshot) -> Section {
    let mut text = format!("directory: {}", environment.cwd().display());
    let _ = match environment.readiness() {
        Readiness::Ready => write!(text, "\nstate: ready"),
        Readiness::Failed(reason) => write!(text, "\nstate: failed: {}", short_reason(reason)),
        _ => write!(text, "\nstate: starting; call wait_for if you need it"),
    };
    if let Some(branch) = environment.branch() {
        let _ = write!(text, "\ngit branch: {branch}");
    }
    if let Some(reason) = environment.untracked_reason() {
        let _ = write!(text, "\nChanges to files are not tracked: {reason}.");
    }
    for note in &environment.notes {
        let _ = write!(text, "\n{note}");
    }
    Section::new("environment", environment.name(), text)
}

fn server_section(server: &Server) -> Section {
    let mut text = format!("state: {}", describe_server_state(server));
    if let Some(instructions) = server.instructions().filter(|text| !text.trim().is_empty()) {
        let _ = write!(
            text,
            "\nIts instructions:\n{}",
            clip(instructions, MAX_SERVER_INSTRUCTION_BYTES)
        );
    }
    Section::new("server", server.name(), text)
}

/// Describes a server's state for the model, including the reason if the server has failed.
pub(crate) fn describe_server_state(server: &Server) -> String {
    match (server.state(), server.last_error()) {
        (ServerState::Starting, Some(reason)) => {
            format!(
                "lost: {}; it is starting again, so call wait_for if you need its tools",
                short_reason(reason)
            )
        }
        (ServerState::Starting, _) => "starting; call wait_for if you need its tools".to_owned(),
        (state @ ServerState::Ready, _) | (state, None) => state.to_string(),
        (state, Some(reason)) => format!("{state}: {}", short_reason(reason)),
    }
}

/// Returns the first line of `reason`, truncated for the model. Any further lines are a child
/// process's stderr, which is meant only for the user.
fn short_reason(reason: &str) -> String {
    let line = reason.lines().next().unwrap_or_default();
    clip(line.trim_end_matches(", and its stderr ends with:"), MAX_REASON_BYTES)
}

/// Describes the deferred tools in one line for each namespace, or returns `None` if there are none.
fn deferred_tools_section(toolset: &Toolset) -> Option<Section> {
    /// A namespace with more tools than this is only counted.
    const MAX_NAMED: usize = 3;
    let mut groups = BTreeMap::<&str, Vec<&str>>::new();
    for tool in toolset.deferred.iter() {
        groups.entry(tool.namespace_name().unwrap_or("other")).or_default().push(tool.name());
    }
    let mut text = if toolset.router.runs_scripts() {
        "These are not declared. Scripts can call them, and ALL_TOOLS has them.".to_owned()
    } else {
        "These are not loaded yet. Find them with tool_search.".to_owned()
    };
    for (group, names) in &groups {
        let _ = match names.len() {
            ..=MAX_NAMED => write!(text, "\n{group}: {}", names.join(", ")),
            count => write!(text, "\n{group}: {count} tools"),
        };
    }
    (!groups.is_empty()).then(|| Section::new("deferred_tools", "", text))
}
