//! The frozen set of tools that one model request is offered.

use std::{collections::BTreeMap, fmt, sync::Arc};

use turn_core::{Capabilities, Secrets, ToolSpec};

use crate::{Tool, mask};

/// The specs that a model sees and the handlers that run its calls, frozen together.
///
/// The same tools produce the same specs, in whatever order they are passed. Clones are cheap.
#[derive(Clone)]
#[doc(alias = "ToolRouter")]
pub struct Router {
    specs: Arc<[ToolSpec]>,
    /// The tools that the model may call directly, sorted by name.
    tools: Arc<[Tool]>,
    dropped: Arc<[Dropped]>,
    /// The tools that only a script may call, sorted by name.
    pub(crate) deferred: Arc<[Tool]>,
    /// The names of the specs that are still advertised, although their tools have changed or are gone.
    outdated: Arc<[Arc<str>]>,
    /// Whether the router is [restricted](Self::restricted_to), so that `dropped` holds the tools that
    /// the model was offered and that have changed or are gone.
    pub(crate) is_restricted: bool,
    pub(crate) capabilities: Capabilities,
    pub(crate) secrets: Secrets,
}

/// The id of each tool's contract, keyed by the tool's name, or by `tools.NAME` if only a script may
/// call it. An id starts with the tool's namespace and a colon.
pub type Contracts = BTreeMap<Arc<str>, String>;

/// Precedes the name of a tool that only a script may call, in [`Router::contracts`]. No tool's name
/// has a dot.
const SCRIPT_ONLY: &str = "tools.";

/// A tool that a router cannot offer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Dropped {
    /// The name that the tool would have had.
    pub name: String,
    /// The reason, as a clause such as "its schema cannot match an object".
    pub reason: String,
}

impl Router {
    /// Freezes `tools` and their [companions](Tool::with_companion) for a model. A tool that cannot be
    /// offered is [dropped](Self::dropped), and the others are still offered.
    pub fn new(tools: impl IntoIterator<Item = Tool>, capabilities: &Capabilities) -> Self {
        let mut tools: Vec<Tool> = tools.into_iter().collect();
        let companions: Vec<Tool> = tools.iter().filter_map(Tool::companion).cloned().collect();
        tools.extend(companions);
        Self::of_exactly(tools, capabilities)
    }

    /// Like [`new`](Self::new), but adds no companions.
    fn of_exactly(mut tools: Vec<Tool>, capabilities: &Capabilities) -> Self {
        tools.sort_unstable_by(|a, b| precedence(a).cmp(&precedence(b)));

        let mut dropped = Vec::new();
        let mut offered = Vec::with_capacity(tools.len());
        for same_name in tools.chunk_by(|a, b| a.name() == b.name()) {
            let Some(tool) = choose_one(same_name, &mut dropped) else { continue };
            match tool.wire_spec() {
                Ok(spec) => offered.push((spec, tool.clone())),
                Err(reason) => dropped.push(Dropped::new(tool, reason)),
            }
        }
        if let Some(limit) = capabilities.max_tools.filter(|limit| offered.len() > *limit) {
            // Tools without a namespace are kept first. The sort is stable, so names stay in order.
            offered.sort_by_key(|(_, tool)| tool.namespace_name().is_some());
            let reason = format!("the provider takes at most {limit} tools");
            dropped.extend(offered.drain(limit..).map(|(_, tool)| Dropped::new(&tool, &reason)));
            offered.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        }
        dropped.sort_unstable();

        let (specs, tools): (Vec<_>, Vec<_>) = offered.into_iter().unzip();
        Self {
            specs: specs.into(),
            tools: tools.into(),
            dropped: dropped.into(),
            deferred: Arc::default(),
            outdated: Arc::default(),
            is_restricted: false,
            capabilities: capabilities.clone(),
            secrets: Secrets::default(),
        }
    }

    /// Masks `secrets` in the specs, and in every result before it is cut and before an observer sees it.
    /// Once anything has been masked, a call that contains the mask is refused.
    #[must_use]
    pub fn redacting(self, secrets: Secrets) -> Self {
        Self { specs: mask::specs(&self.specs, &secrets), secrets, ..self }
    }

    /// Sets the tools that exist but are not loaded. A [script](Tool::script) may call them. A direct
    /// call to one is refused, with the advice to load it with `tool_search`.
    #[must_use]
    pub fn with_deferred(self, mut tools: Arc<[Tool]>) -> Self {
        if !tools.is_sorted_by_key(Tool::name) {
            Arc::make_mut(&mut tools).sort_by(|a, b| a.name().cmp(b.name()));
        }
        Self { deferred: tools, ..self }
    }

    /// Returns a router that advertises `declared`, the specs of an earlier request, so that the
    /// provider's cache stays valid. They must be sorted by name.
    ///
    /// The model may directly call each tool that still has its declared spec. Every other tool
    /// becomes deferred, so that only a script can call it.
    #[must_use]
    pub fn keeping_specs(&self, declared: Arc<[ToolSpec]>) -> Self {
        let is_declared = |tool: &Tool| {
            let index = declared.binary_search_by(|spec| (*spec.name).cmp(tool.name()));
            index.is_ok_and(|index| self.masked_spec(tool).as_ref() == Some(&declared[index]))
        };
        let (tools, deferred): (Vec<_>, Vec<_>) = self.all_tools().cloned().partition(is_declared);
        let mut router = Self { specs: declared.clone(), ..self.with_tools(tools, deferred) };
        router.outdated = declared
            .iter()
            .filter(|spec| router.find(&spec.name).is_none())
            .map(|spec| spec.name.clone())
            .collect();
        router
    }

    /// Returns the contracts of the tools, which another process can pass to
    /// [`restricted_to`](Self::restricted_to). If a script can call the deferred tools, theirs are
    /// included as `tools.NAME`.
    pub fn contracts(&self) -> Contracts {
        let direct = self.tools.iter().map(|tool| (tool.name().into(), tool.contract_id().into()));
        let script_only = if self.runs_scripts() { &self.deferred[..] } else { &[] };
        direct
            .chain(script_only.iter().map(|it| (script_only_key(it), it.contract_id().into())))
            .collect()
    }

    /// Returns a router for calls that were written for the `recorded` contracts. It has only the tools
    /// whose contracts are unchanged. A call to any other tool is refused with the reason.
    #[must_use]
    pub fn restricted_to(&self, recorded: &Contracts) -> Self {
        let unchanged = |key: fn(&Tool) -> Arc<str>| {
            let is_unchanged =
                |tool: &&Tool| recorded.get(&key(tool)).is_some_and(|id| *id == tool.contract_id());
            self.all_tools().filter(is_unchanged).cloned().collect()
        };
        let mut router =
            self.with_tools(unchanged(|tool| tool.name().into()), unchanged(script_only_key));
        if !router.runs_scripts() {
            // Nothing can call them, and they only explain a refusal.
            router.deferred = self.deferred.clone();
        }
        let is_kept = |key: &str| match key.strip_prefix(SCRIPT_ONLY) {
            Some(name) => router.find_for_script(name).is_some(),
            None => router.find(key).is_some(),
        };
        let lost = recorded.keys().filter(|key| !is_kept(key)).map(|key| {
            let name = key.strip_prefix(SCRIPT_ONLY).unwrap_or(key);
            let reason = match self.find_for_script(name) {
                Some(_) => {
                    "it changed after you saw it. Read its new definition, and call it again if \
                     that still fits"
                }
                None => "it is no longer on offer",
            };
            Dropped { name: name.to_owned(), reason: reason.to_owned() }
        });
        let mut lost: Vec<_> = lost.collect();
        lost.sort_unstable();
        Self { dropped: lost.into(), is_restricted: true, ..router }
    }

    /// Returns a router like this one that has these tools instead.
    fn with_tools(&self, tools: Vec<Tool>, deferred: Vec<Tool>) -> Self {
        let router = Self::of_exactly(tools, &self.capabilities).with_deferred(deferred.into());
        Self { dropped: self.dropped.clone(), ..router.redacting(self.secrets.clone()) }
    }

    /// Returns the specs to advertise, sorted by name, with each schema adapted for the wire.
    pub fn specs(&self) -> &Arc<[ToolSpec]> {
        &self.specs
    }

    /// Returns the tools that the model may call directly, sorted by name.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// Returns the names of the specs that are still [declared](Self::keeping_specs), although their tools
    /// have changed or are gone.
    pub fn outdated(&self) -> &[Arc<str>] {
        &self.outdated
    }

    /// Returns whether one of the tools runs [scripts](Tool::script).
    pub fn runs_scripts(&self) -> bool {
        self.tools.iter().any(Tool::is_script)
    }

    /// Returns the current spec of an offered or deferred tool, in the form that the model would see.
    pub fn current_spec(&self, name: &str) -> Option<ToolSpec> {
        self.masked_spec(self.find_for_script(name)?)
    }

    /// Returns the tools that are not offered, sorted by name. Tools with the same name share one entry.
    pub fn dropped(&self) -> &[Dropped] {
        &self.dropped
    }

    /// Returns the tool with this name, if the model may call it directly.
    pub(crate) fn find(&self, name: &str) -> Option<&Tool> {
        find_in(&self.tools, name)
    }

    /// Returns the offered or deferred tool with this name.
    pub(crate) fn find_for_script(&self, name: &str) -> Option<&Tool> {
        self.find(name).or_else(|| find_in(&self.deferred, name))
    }

    /// Returns the offered tools, followed by the deferred ones.
    pub(crate) fn all_tools(&self) -> impl Iterator<Item = &Tool> {
        let deferred = self.deferred.iter().filter(|tool| self.find(tool.name()).is_none());
        self.tools.iter().chain(deferred)
    }

    fn masked_spec(&self, tool: &Tool) -> Option<ToolSpec> {
        let spec = tool.wire_spec().ok()?;
        mask::specs(&Arc::from([spec]), &self.secrets).first().cloned()
    }
}

fn find_in<'a>(sorted: &'a [Tool], name: &str) -> Option<&'a Tool> {
    sorted.binary_search_by(|tool| tool.name().cmp(name)).ok().map(|index| &sorted[index])
}

fn script_only_key(tool: &Tool) -> Arc<str> {
    [SCRIPT_ONLY, tool.name()].concat().into()
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router")
            .field("tools", &self.tools.iter().map(Tool::name).collect::<Vec<_>>())
            .field("dropped", &self.dropped)
            .finish_non_exhaustive()
    }
}

impl Dropped {
    fn new(tool: &Tool, reason: &str) -> Self {
        Self { name: tool.name().to_owned(), reason: reason.to_owned() }
    }
}

/// Orders tools by name. Of those with the same name, the ones without a namespace come first.
fn precedence(tool: &Tool) -> (&str, bool) {
    (tool.name(), tool.namespace_name().is_some())
}

/// Chooses the tool to offer from those with the same name, which are sorted by [`precedence`].
fn choose_one<'a>(same_name: &'a [Tool], dropped: &mut Vec<Dropped>) -> Option<&'a Tool> {
    let (first, rest) = same_name.split_first()?;
    let (peers, outranked) =
        rest.split_at(rest.partition_point(|tool| precedence(tool) == precedence(first)));

    if !peers.iter().all(|peer| peer.ptr_eq(first)) {
        let reason = "several tools have this name, so a call to it would be ambiguous";
        dropped.push(Dropped::new(first, reason));
        return None;
    }
    if !outranked.is_empty() {
        dropped.push(Dropped::new(first, "a tool with no namespace has this name"));
    }
    Some(first)
}
