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
    tools: Arc<[Tool]>,
    dropped: Arc<[Dropped]>,
    pub(crate) deferred: Arc<[Tool]>,
    pub(crate) capabilities: Capabilities,
    pub(crate) secrets: Secrets,
}

/// The id of each tool's contract, keyed by the tool's name. An id starts with the tool's namespace and
/// a colon.
pub type Contracts = BTreeMap<Arc<str>, String>;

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

    /// Sets the tools that exist but are not loaded. A call to one is refused, with the advice to load
    /// it with `tool_search`.
    #[must_use]
    pub fn with_deferred(self, tools: Arc<[Tool]>) -> Self {
        Self { deferred: tools, ..self }
    }

    /// Returns the contracts of the tools, which another process can pass to
    /// [`restricted_to`](Self::restricted_to).
    pub fn contracts(&self) -> Contracts {
        let pairs = self.specs.iter().zip(self.tools.iter());
        pairs.map(|(spec, tool)| (spec.name.clone(), tool.contract_id())).collect()
    }

    /// Returns a router for calls that were written for the `recorded` contracts. It has only the tools
    /// whose contracts are unchanged. A call to any other tool is refused with the reason.
    #[must_use]
    pub fn restricted_to(&self, recorded: &Contracts) -> Self {
        let is_unchanged = |tool: &&Tool| recorded.get(tool.name()) == Some(&tool.contract_id());
        let tools = self.tools.iter().filter(is_unchanged).cloned().collect();
        let mut router = Self::of_exactly(tools, &self.capabilities);
        let lost = recorded.keys().filter(|name| router.find(name).is_none()).map(|name| {
            let reason = match self.find(name) {
                Some(_) => {
                    "it changed after you saw it. Read its new definition, and call it again if \
                     that still fits"
                }
                None => "it is no longer on offer",
            };
            Dropped { name: name.to_string(), reason: reason.to_owned() }
        });
        router.dropped = lost.collect();
        Self { deferred: self.deferred.clone(), secrets: self.secrets.clone(), ..router }
    }

    /// Returns the specs to advertise, sorted by name, with each schema adapted for the wire.
    pub fn specs(&self) -> &Arc<[ToolSpec]> {
        &self.specs
    }

    /// Returns the tools, in the order of [`specs`](Self::specs).
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// Returns the tools that are not offered, sorted by name. Tools with the same name share one entry.
    pub fn dropped(&self) -> &[Dropped] {
        &self.dropped
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Tool> {
        let index = self.specs.binary_search_by(|spec| (*spec.name).cmp(name));
        index.ok().map(|index| &self.tools[index])
    }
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
