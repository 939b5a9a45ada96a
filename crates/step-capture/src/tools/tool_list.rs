//! Keeps a request's list of tools unchanged, where a change would void the provider's cache.

use std::sync::Arc;

use tool_router::Router;
use turn_core::ToolSpec;

use crate::Section;

/// What a change to the tools costs in the next request.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum ToolList {
    /// A change rewrites the request's list of tools, and no earlier list is worth keeping.
    #[default]
    Rewritten,
    /// The provider behaves as for [`Rewritten`](Self::Rewritten), and has cached a request with this
    /// list, which is sorted by name.
    ///
    /// In code mode the Step keeps the list. Its world then describes each tool that is new or has
    /// changed, and scripts can call those.
    Cached(Arc<[ToolSpec]>),
    /// A change is appended to the conversation, so the cache stays valid.
    Appended,
}

impl ToolList {
    /// Returns the list that the provider has cached, if a change would void it.
    pub(super) fn cached(&self) -> Option<&Arc<[ToolSpec]>> {
        if let Self::Cached(specs) = self { Some(specs) } else { None }
    }
}

/// Returns a section for each tool that the model must be told about, because the list that `kept`
/// declares is out of date. `current` is the router that would be offered otherwise.
pub(super) fn describe_changes(current: &Router, kept: &Router) -> Vec<Section> {
    let is_declared = |name: &str| kept.specs().binary_search_by(|it| (*it.name).cmp(name)).is_ok();
    let new = current.specs().iter().map(|spec| &spec.name).filter(|name| !is_declared(name));
    let describe = |name: &Arc<str>| {
        let text = match kept.current_spec(name) {
            Some(ToolSpec { description, schema, .. }) => {
                let news =
                    if is_declared(name) { "This replaces its declared definition. " } else { "" };
                format!("{news}Call it only from a script.\n{description}\nparameters: {schema}")
            }
            None => "It is no longer on offer.".to_owned(),
        };
        Section::new("script_tool", &**name, text)
    };
    kept.outdated().iter().chain(new).map(describe).collect()
}
