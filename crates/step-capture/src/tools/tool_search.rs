//! The tool through which the model loads deferred tools.

use std::{
    fmt::Write,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::{Effects, Tool};
use turn_core::CallContext;

use super::searchable::Searchable;
use crate::text::{clip, one_line};

/// The maximum number of tools that one search loads.
const MAX_RESULTS: usize = 8;

/// The maximum size of each tool's description in the search result.
const MAX_DESCRIPTION_BYTES: usize = 200;

/// Returns the `tool_search` tool. All Steps share it, and it finds its Step's tools in the call's
/// extensions.
pub(crate) fn tool_search() -> Tool {
    static TOOL: LazyLock<Tool> = LazyLock::new(|| {
        let description =
            "Finds tools that are not loaded yet, and loads them for your next reply.";
        Tool::typed("tool_search", description, search).concurrent(true).without_checkpoint()
    });
    TOOL.clone()
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// A tool's name, or words for what it should do.
    query: String,
}

async fn search(args: Search, context: CallContext) -> Result<String, &'static str> {
    let search_context =
        context.extensions().get::<SearchContext>().ok_or("There are no tools to search.")?;
    let tools = search_context.searchable.search(&args.query, MAX_RESULTS);
    if tools.is_empty() {
        return Ok("No tool matches. Try other words.".to_owned());
    }
    // Load the best match last. It then counts as the most recently used, and is the last to be
    // unloaded.
    let names = tools.iter().rev().map(|tool| tool.name().to_owned());
    Effects::report(&context, |effects| effects.tools_loaded.extend(names));
    let mut text = "These tools are now loaded:".to_owned();
    for tool in tools {
        let description = clip(&one_line(&tool.spec().description), MAX_DESCRIPTION_BYTES);
        let _ = write!(text, "\n- {}: {description}", tool.name());
    }
    Ok(text)
}

/// The data that `tool_search` needs from its Step. It is stored in the Step's extensions.
pub(crate) struct SearchContext {
    /// The tools to search.
    pub(crate) searchable: Arc<Searchable>,
    /// The log of calls, which is shared with the capturer.
    pub(crate) called: CalledTools,
}

/// The names of the searchable tools that the model has called since tools were last selected.
/// Clones share the list.
#[derive(Debug, Clone, Default)]
pub(crate) struct CalledTools(Arc<Mutex<Vec<String>>>);

impl CalledTools {
    /// Removes and returns the names.
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    /// Returns a copy that does not share its list with this value.
    pub(crate) fn deep_clone(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }
}

impl SearchContext {
    /// Records a call to the tool `name` if it is searchable, so that tools in use are the last to
    /// be unloaded.
    pub(crate) fn record_call(&self, name: &str) {
        let called = &mut self.called.0.lock();
        if self.searchable.find(name).is_some() && !called.iter().any(|known| known == name) {
            called.push(name.to_owned());
        }
    }
}
