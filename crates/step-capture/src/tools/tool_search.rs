//! The tool through which the model loads deferred tools.

use std::{
    fmt::Write,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::CallContext;

use super::searchable::Searchable;
use crate::text::{clip, one_line};

/// How many tools one search loads.
const LOADED: usize = 8;

pub(crate) fn tool_search() -> Tool {
    static TOOL: LazyLock<Tool> = LazyLock::new(|| {
        let about = "Finds tools that are not loaded yet, and loads them for your next reply.";
        Tool::typed("tool_search", about, search).concurrent(true)
    });
    TOOL.clone()
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// A tool's name, or words for what it should do.
    query: String,
}

async fn search(args: Search, context: CallContext) -> Result<String, &'static str> {
    let searcher = context.extensions().get::<Searcher>().ok_or("There are no tools to search.")?;
    let tools = searcher.searchable.search(&args.query, LOADED);
    if tools.is_empty() {
        return Ok("No tool matches. Try other words.".to_owned());
    }
    // The best match goes in last, so that it is the last to make room for others.
    searcher.found.0.lock().searched.extend(tools.iter().rev().map(|tool| tool.name().to_owned()));
    let mut text = "You can call these from your next reply on:".to_owned();
    for tool in tools {
        let about = clip(&one_line(&tool.spec().description), 200);
        let _ = write!(text, "\n- {}: {about}", tool.name());
    }
    Ok(text)
}

/// What the search needs of its Step. It travels in the Step's typed store.
pub(crate) struct Searcher {
    pub(crate) searchable: Arc<Searchable>,
    pub(crate) found: Found,
}

/// The tools that the model has shown interest in, since the tools on offer were last chosen.
#[derive(Debug, Clone, Default)]
pub(crate) struct Found(Arc<Mutex<Names>>);

#[derive(Debug, Clone, Default)]
struct Names {
    called: Vec<String>,
    searched: Vec<String>,
}

impl Found {
    pub(crate) fn has_news(&self) -> bool {
        !self.0.lock().searched.is_empty()
    }

    /// All the names, those that deserve most to be loaded last.
    pub(crate) fn take(&self) -> Vec<String> {
        let Names { called, searched } = std::mem::take(&mut *self.0.lock());
        [called, searched].concat()
    }

    pub(crate) fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }
}

impl Searcher {
    /// A tool that is in use should be the last to be unloaded.
    pub(crate) fn note_call(&self, name: &str) {
        let called = &mut self.found.0.lock().called;
        if self.searchable.find(name).is_some() && !called.iter().any(|it| it == name) {
            called.push(name.to_owned());
        }
    }
}
