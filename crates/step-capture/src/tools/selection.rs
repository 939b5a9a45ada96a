//! Decides which tools a Step offers and which it defers.

use std::{collections::HashSet, sync::Arc};

use mcp_runtime::Binding;
use tool_router::Tool;
use turn_core::{Capabilities, Readiness, ToolSpec, Turn};

use super::{
    Catalog, ToolList, searchable::Searchable, tool_search::tool_search, wait_for::wait_for,
};
use crate::{Capturer, Memory, Sources};

/// The maximum number of tools that are recommended for one input.
const MAX_RECOMMENDED: usize = 5;

/// Where loading a tool leaves the provider's cache valid, tools are deferred once they take more
/// tokens than this.
const MAX_TOKENS_IF_LOADING_IS_CHEAP: usize = 2_000;

/// An embedder's own tools are never deferred, unless there are more than this.
const MAX_ALWAYS_OFFERED: usize = 32;

/// The result of deciding which tools a Step offers.
pub(crate) struct Selection {
    /// The tools that the model may call.
    pub(super) offered: Vec<Tool>,
    /// The tools that are not offered until they are loaded.
    pub(super) deferred: Arc<[Tool]>,
    /// The names of the tools that were loaded because they match the input.
    pub(super) recommended: Vec<String>,
    /// All tools that can be deferred, whether or not they are loaded.
    pub(super) searchable: Arc<Searchable>,
    /// The list that the request should declare in place of the offered tools, to keep the cache.
    pub(super) list_to_keep: Option<Arc<[ToolSpec]>>,
}

/// The turn's latest input, which is used as the search query for recommending tools.
#[derive(Debug, Default)]
pub(crate) struct Query {
    text: String,
    /// Whether the input arrived with the current capture, so that no tools have been recommended
    /// for it yet.
    pub(super) is_new: bool,
}

/// The searchable tools of a session's last Step. Only their specs are kept, because the tools
/// themselves would keep connections open.
#[derive(Debug, Clone, Default)]
pub(crate) struct LastSearchable {
    specs: Arc<[ToolSpec]>,
    /// Whether that Step deferred tools.
    was_deferred: bool,
}

impl Query {
    /// Replaces the query with `input`. If there is no new input, the previous text is kept.
    pub(crate) fn update(&mut self, input: &[String]) {
        self.is_new = !input.is_empty();
        if self.is_new {
            self.text = input.join("\n");
        }
    }
}

impl Selection {
    /// Selects the tools for one Step, and records the loaded ones in the capturer's memory.
    pub(crate) fn new(
        capturer: &mut Capturer,
        turn: &Turn,
        catalog: &Catalog,
        query: &Query,
        extra_tool: Option<&Tool>,
        tool_list: &ToolList,
    ) -> Self {
        let (mut offered, deferrable) = split_tools(&capturer.sources, turn, catalog);
        offered.extend(extra_tool.cloned());
        let searchable = Arc::new(Searchable::new(deferrable, &capturer.sources.index_cache));
        let is_code_mode = offered.iter().any(Tool::is_script);

        let mut memory = Memory::clone(&capturer.memory);
        if is_code_mode && let Some(contracts) = capturer.resumed_contracts.take() {
            let of_searchable =
                contracts.iter().filter(|(name, _)| searchable.find(name).is_some());
            memory.tools_seen.extend(of_searchable.map(|(name, id)| (name.clone(), id.clone())));
        }
        let own_tools = offered.iter().filter(|_| is_code_mode).map(|tool| tool.name().to_owned());
        let last_own_tools = std::mem::replace(&mut memory.own_tools, own_tools.collect());
        // Only the catalog's changes are described in messages. The embedder's own choice of tools, for
        // the session or for this turn, always shows in the list.
        let is_allowed = |spec: &ToolSpec| {
            turn.offers(&spec.name) || memory.own_tools.iter().any(|name| **name == *spec.name)
        };
        let list_to_keep = tool_list.cached().filter(|list| {
            is_code_mode && last_own_tools == memory.own_tools && list.iter().all(is_allowed)
        });

        memory.offers_waiting |= may_have_to_wait(turn, &catalog.binding);
        if memory.offers_waiting && turn.offers("wait_for") {
            offered.push(wait_for(capturer.sources.runtimes.clone()));
        }
        // One more slot is reserved for `tool_search`.
        let companions = offered.iter().filter_map(Tool::companion).count();
        let budget = ToolBudget::new(offered.len() + companions + 1, turn.capabilities());
        let is_loading_cheap = is_code_mode || matches!(tool_list, ToolList::Appended);
        let should_defer =
            capturer.sources.tool_search && !budget.fits_all(&searchable, is_loading_cheap);
        let next = LastSearchable { specs: searchable.specs().clone(), was_deferred: should_defer };
        let last = std::mem::replace(&mut capturer.last_searchable, next);
        let mut wanted = capturer.called_tools.take();
        wanted.append(&mut capturer.tools_to_load);

        let mut recommended = Vec::new();
        let (loaded, mut deferred) = if should_defer {
            if !last.was_deferred {
                // Deferring starts with this Step, so load the tools that the model was already
                // offered.
                memory.load_tools(last.specs.iter().map(|spec| spec.name.to_string()));
            }
            if query.is_new || last.specs != *searchable.specs() {
                let matches = searchable.recommend(&query.text, MAX_RECOMMENDED);
                recommended = matches.iter().map(|tool| tool.name().to_owned()).collect();
            }
            memory.load_tools(recommended.iter().rev().cloned().chain(wanted));
            // A script could call these under their old definitions, so the model is shown the new.
            let is_outdated = |tool: &&Tool| is_code_mode && memory.saw_another_version(tool);
            let outdated = searchable.tools().iter().filter(is_outdated);
            let outdated: Vec<_> = outdated.map(|tool| tool.name().to_owned()).collect();
            memory.load_tools(outdated.into_iter());
            budget.split_loaded(&searchable, &mut memory)
        } else {
            (searchable.tools().to_vec(), Vec::new())
        };
        if is_code_mode {
            memory
                .tools_seen
                .extend(loaded.iter().map(|it| (it.name().into(), it.contract_id().into())));
            // No script may call a changed tool that there was no room to show.
            deferred.retain(|tool| !memory.saw_another_version(tool));
        }
        offered.extend(loaded);
        memory.offers_search |= should_defer;
        if should_defer || (memory.offers_search && turn.offers("tool_search")) {
            offered.push(tool_search());
        }
        if memory != *capturer.memory {
            capturer.memory = Arc::new(memory);
        }
        let (deferred, list_to_keep) = (deferred.into(), list_to_keep.cloned());
        Self { offered, deferred, recommended, searchable, list_to_keep }
    }
}

/// Returns the turn's tools: those that are always offered, and those that can be deferred.
fn split_tools(sources: &Sources, turn: &Turn, catalog: &Catalog) -> (Vec<Tool>, Vec<Tool>) {
    let (mut scripts, own): (Vec<_>, Vec<_>) =
        sources.own_tools(turn).into_iter().partition(Tool::is_script);
    // A config can turn code mode on for a program that has a tool with the same name.
    scripts.retain(|script| own.iter().all(|tool| tool.name() != script.name()));
    let (mut offered, mut deferrable) =
        if own.len() > MAX_ALWAYS_OFFERED { (Vec::new(), own) } else { (own, Vec::new()) };
    deferrable.extend(catalog.tools().filter(|tool| turn.offers(tool.name())).cloned());
    // A script is offered only if there is something for it to call.
    if !offered.is_empty() || !deferrable.is_empty() {
        offered.extend(scripts);
        offered.extend(sources.with_any_tool.iter().filter(|it| turn.offers(it.name())).cloned());
    }
    (offered, deferrable)
}

/// Returns whether the turn has an optional server or environment that the model may need to wait
/// for.
///
/// The first environment is where the agent runs, and is unlikely to start late. It therefore
/// counts only while it is not ready.
fn may_have_to_wait(turn: &Turn, binding: &Binding) -> bool {
    let mut environments = turn.environments().enumerate();
    binding.servers().iter().any(|server| !server.config().is_required())
        || environments.any(|(index, (environment, _))| {
            !environment.is_required() && (index > 0 || environment.readiness() != Readiness::Ready)
        })
}

/// The space that a request has for searchable tools.
struct ToolBudget {
    /// How many more tools the provider accepts.
    max_tools: usize,
    /// The approximate size of the context window in bytes.
    window_bytes: usize,
}

impl ToolBudget {
    /// Creates the budget for a request that already offers `other_tools` tools.
    fn new(other_tools: usize, capabilities: &Capabilities) -> Self {
        // Every request pays for the tools that it offers. A large window that is only assumed, and
        // that nobody asked for, must therefore not be filled with tools.
        let default_window = Capabilities::default().context_window;
        let max_window = if capabilities.window_is_assumed { default_window } else { usize::MAX };
        Self {
            max_tools: capabilities.max_tools.unwrap_or(usize::MAX).saturating_sub(other_tools),
            window_bytes: capabilities
                .context_window
                .min(max_window)
                .saturating_mul(Capabilities::BYTES_PER_TOKEN),
        }
    }

    /// Returns whether all searchable tools can be offered. They must fit within the provider's limit
    /// and a tenth of the window, and be small if loading one later costs little.
    fn fits_all(&self, searchable: &Searchable, is_loading_cheap: bool) -> bool {
        let mut max_bytes = self.window_bytes / 10;
        if is_loading_cheap {
            max_bytes =
                max_bytes.min(MAX_TOKENS_IF_LOADING_IS_CHEAP * Capabilities::BYTES_PER_TOKEN);
        }
        let bytes: usize = searchable.tools().iter().map(Tool::wire_size).sum();
        searchable.tools().len() <= self.max_tools && bytes <= max_bytes
    }

    /// Returns the tools that are loaded, and those that stay deferred.
    ///
    /// Compaction cannot free the space that tools take. If the loaded tools exceed two fifths of
    /// the window or the provider's limit, the least recently used ones are therefore unloaded.
    fn split_loaded(&self, searchable: &Searchable, memory: &mut Memory) -> (Vec<Tool>, Vec<Tool>) {
        let max_bytes = self.window_bytes / 5 * 2;
        let mut loaded = HashSet::new();
        let mut bytes = 0;
        let most_recent_first = memory.tools.iter().rev().filter_map(|name| searchable.find(name));
        for tool in most_recent_first.take(self.max_tools) {
            bytes += tool.wire_size();
            if bytes > max_bytes && !loaded.is_empty() {
                break;
            }
            loaded.insert(tool.name());
        }
        // Keep the names of tools that are missing for now, for example while their server
        // restarts, so that they are loaded again when they return.
        memory
            .tools
            .retain(|name| loaded.contains(name.as_str()) || searchable.find(name).is_none());
        searchable.tools().iter().cloned().partition(|tool| loaded.contains(tool.name()))
    }
}
