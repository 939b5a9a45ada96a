//! Puts a Step's parts into words: the world for the model, and warnings for the user.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_runtime::{Binding, Server, ServerState};
use turn_core::{Access, ApprovalPolicy, Capabilities, Readiness, Turn};

use super::{Section, World};
use crate::{EnvironmentSnapshot, Memory, scan::Scan, text::clip, tools::Toolset};

const MOST_SERVER_INSTRUCTIONS: usize = 8 * 1024;
const MOST_REASON: usize = 300;
const MOST_LEFT_OUT: usize = 20;

/// All that a Step holds but its tools.
pub(crate) struct Parts {
    pub(crate) turn: Turn,
    pub(crate) environments: Vec<EnvironmentSnapshot>,
    pub(crate) global: Option<Arc<Scan>>,
    pub(crate) binding: Binding,
    pub(crate) memory: Arc<Memory>,
    pub(crate) notes: Vec<Section>,
}

impl Parts {
    /// Whether both would give the same words, given that they are of one turn.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        self.binding.ptr_eq(&other.binding)
            && Arc::ptr_eq(&self.memory, &other.memory)
            && self.global.as_ref().map(Arc::as_ptr) == other.global.as_ref().map(Arc::as_ptr)
            && self
                .environments
                .iter()
                .zip(&other.environments)
                .all(|(ours, theirs)| ours.same_as(theirs))
            && self.notes == other.notes
            && self.turn.grants().eq(other.turn.grants())
            && self.turn.session_grants() == other.turn.session_grants()
    }

    pub(crate) fn world(&self, toolset: &Toolset) -> World {
        let mut sections: Vec<_> = self.environments.iter().map(environment).collect();
        sections.extend(self.permissions());
        sections.extend(self.notes.iter().cloned());
        sections.extend(self.binding.servers().iter().map(|it| server(it)));
        sections.extend(self.binding.left_out().take(MOST_LEFT_OUT).map(|(name, reason)| {
            Section::new(
                "server",
                clip(name, MOST_REASON),
                format!("state: not started: {}", first_line(reason)),
            )
        }));
        sections.extend(deferred_tools(toolset));
        for (prefix, scan) in self.scans() {
            sections.extend(scan.instructions.files.iter().map(|file| {
                let text = match file.is_cut {
                    true => {
                        format!("{}\n[The rest is left out: it is past the size limit.]", file.text)
                            .into()
                    }
                    false => file.text.clone(),
                };
                Section::new("instructions", located(&prefix, &file.path), text)
            }));
        }
        self.skills(&mut sections);

        let mut seen = HashSet::new();
        sections.retain(|section| seen.insert((section.kind.clone(), section.name.clone())));
        sections.iter_mut().for_each(|section| section.mask(&toolset.secrets));
        World::new(sections.into(), toolset.router.specs().clone())
    }

    pub(crate) fn warnings(&self, toolset: &Toolset) -> Arc<[String]> {
        let mut warnings: Vec<_> = self.binding.config_warnings().map(str::to_owned).collect();
        for environment in &self.environments {
            if let Readiness::Failed(reason) = environment.readiness() {
                warnings.push(format!("environment `{}` failed: {reason}", environment.name()));
            }
        }
        for (prefix, scan) in self.scans() {
            let all = scan.instructions.warnings.iter().chain(&scan.discovery.warnings);
            warnings.extend(all.map(|warning| format!("{prefix}{warning}")));
        }
        for server in self.binding.servers() {
            let ailing = !matches!(server.state(), ServerState::Ready | ServerState::Starting);
            let troubles = server.last_error().filter(|_| ailing).into_iter();
            let troubles = troubles.chain(server.warnings().iter().map(String::as_str));
            warnings.extend(troubles.map(|it| format!("MCP server `{}`: {it}", server.name())));
        }
        warnings.extend(self.binding.hidden_servers().map(|name| {
            format!(
                "MCP server `{name}`: two runtimes have one of that name, and the later is used"
            )
        }));
        let named = self.turn.only_tools().into_iter().flatten();
        warnings.extend(named.filter(|name| !toolset.has(name)).map(|name| {
            format!("tool `{name}` is among this turn's, but there is none of that name")
        }));
        let dropped = toolset.dropped();
        warnings.extend(dropped.map(|it| format!("tool `{}` is left out: {}", it.name, it.reason)));
        warnings.iter_mut().for_each(|warning| toolset.secrets.redact(warning));
        warnings.into()
    }

    /// Each scan, with what to put before its paths. Only further environments need naming.
    fn scans(&self) -> impl Iterator<Item = (String, &Scan)> {
        let environments =
            self.environments.iter().enumerate().filter_map(|(position, environment)| {
                let prefix =
                    if position == 0 { String::new() } else { format!("{}:", environment.name()) };
                Some((prefix, environment.scan()?))
            });
        self.global.as_deref().map(|scan| (String::new(), scan)).into_iter().chain(environments)
    }

    fn permissions(&self) -> Option<Section> {
        let permissions = self.turn.permissions();
        let mut lines = Vec::new();
        if !self.environments.is_empty() {
            lines.push(format!("sandbox: {}", permissions.sandbox.as_str()));
            if permissions.sandbox == turn_core::SandboxMode::WorkspaceWrite {
                let network = if permissions.network_access { "open" } else { "closed" };
                lines.push(format!("network: {network}"));
                let roots = self.writable_roots().into_iter();
                lines.extend(roots.map(|root| format!("also writable: {}", root.display())));
                let allowed = self.turn.granted_permissions().allowed_commands;
                lines.extend((!allowed.is_empty()).then(|| {
                    format!(
                        "allowed commands: {allowed:?}. A call with only these, and with no `$`, \
                         redirection or assignment, gets the network and a writable .git unasked."
                    )
                }));
            }
            let is_deserted =
                permissions.approval == ApprovalPolicy::OnRequest && !self.turn.can_ask();
            let approval =
                if is_deserted { "nobody to ask" } else { permissions.approval.as_str() };
            lines.push(format!("approval: {approval}"));
        }
        lines.extend(
            self.turn.grants().map(|tool| format!("the user allowed for this turn: {tool}")),
        );
        let lasting = self.turn.session_grants().iter();
        lines.extend(lasting.map(|grant| format!("the user allowed for this session: {grant}")));
        (!lines.is_empty()).then(|| Section::new("permissions", "", lines.join("\n")))
    }

    /// Only the machine knows which of those that were asked for can be written.
    fn writable_roots(&self) -> Vec<PathBuf> {
        let (permissions, first) = (self.turn.permissions(), self.turn.environments().next());
        let machine = first.and_then(|(environment, cwd)| Some((environment.machine()?, cwd)));
        match machine.filter(|_| !permissions.writable_roots.is_empty()) {
            Some((machine, cwd)) => machine.writable_roots(Access::new(cwd, permissions)),
            None => permissions.writable_roots.clone(),
        }
    }

    fn skills(&self, sections: &mut Vec<Section>) {
        let window = self.turn.capabilities().context_window;
        let window = window.saturating_mul(Capabilities::BYTES_PER_TOKEN);
        let count: usize = self.scans().map(|(_, scan)| scan.discovery.skills.len()).sum();
        // The limit moves in steps, so that one more skill seldom restates all the others.
        let longest = 1 << (window / 10 / count.max(1)).clamp(128, 1024).ilog2();
        let (mut names, mut bodies, mut bytes, mut unlisted) = (HashSet::new(), Vec::new(), 0, 0);
        for (prefix, scan) in self.scans() {
            for skill in &scan.discovery.skills {
                let (path, is_nearest) = (located(&prefix, &skill.path), names.insert(&skill.name));
                let name = if is_nearest {
                    skill.name.clone()
                } else {
                    format!("{} ({path})", skill.name)
                };
                let text = format!("{}\nfile: {path}", clip(&skill.description, longest));
                bytes += name.len() + text.len();
                if bytes <= window / 4 {
                    sections.push(Section::new("skill", name, text));
                } else {
                    unlisted += 1;
                }
                if is_nearest && self.memory.skills.contains(&skill.name) {
                    bodies.push(Section::new(
                        "skill_body",
                        &skill.name,
                        clip(&skill.body, window / 4),
                    ));
                }
            }
        }
        let rest = format!("{unlisted} more skills are not listed, for lack of room.");
        sections.extend((unlisted > 0).then(|| Section::new("skill", "", rest)));
        sections.append(&mut bodies);
    }
}

fn located(prefix: &str, path: &Path) -> String {
    format!("{prefix}{}", path.display())
}

fn environment(environment: &EnvironmentSnapshot) -> Section {
    let mut text = format!("directory: {}", environment.cwd().display());
    let _ = match environment.readiness() {
        Readiness::Ready => write!(text, "\nstate: ready"),
        Readiness::Failed(reason) => write!(text, "\nstate: failed: {}", first_line(reason)),
        _ => write!(text, "\nstate: starting; call wait_for if you need it"),
    };
    if let Some(branch) = environment.branch() {
        let _ = write!(text, "\ngit branch: {branch}");
    }
    if let Some(reason) = environment.untracked() {
        let _ = write!(text, "\nChanges to files are not tracked: {reason}.");
    }
    Section::new("environment", environment.name(), text)
}

fn server(server: &Server) -> Section {
    let mut text = format!("state: {}", state_of(server));
    if let Some(instructions) = server.instructions().filter(|text| !text.trim().is_empty()) {
        let _ =
            write!(text, "\nIts instructions:\n{}", clip(instructions, MOST_SERVER_INSTRUCTIONS));
    }
    Section::new("server", server.name(), text)
}

pub(crate) fn state_of(server: &Server) -> String {
    match (server.state(), server.last_error()) {
        (ServerState::Starting, Some(reason)) => {
            format!(
                "lost: {}; it is starting again, so call wait_for if you need its tools",
                first_line(reason)
            )
        }
        (ServerState::Starting, _) => "starting; call wait_for if you need its tools".to_owned(),
        (state @ ServerState::Ready, _) | (state, None) => state.to_string(),
        (state, Some(reason)) => format!("{state}: {}", first_line(reason)),
    }
}

/// What follows the first line is a child's stderr, which is for the user.
fn first_line(reason: &str) -> String {
    let line = reason.lines().next().unwrap_or_default();
    clip(line.trim_end_matches(", and its stderr ends with:"), MOST_REASON)
}

fn deferred_tools(toolset: &Toolset) -> Option<Section> {
    let mut groups = BTreeMap::<&str, usize>::new();
    for tool in toolset.deferred.iter() {
        *groups.entry(tool.namespace_name().unwrap_or("other")).or_default() += 1;
    }
    let mut text = "These are not loaded yet. Find them with tool_search.".to_owned();
    for (group, count) in &groups {
        let _ = write!(text, "\n{group}: {count} tools");
    }
    (!groups.is_empty()).then(|| Section::new("deferred_tools", "", text))
}
