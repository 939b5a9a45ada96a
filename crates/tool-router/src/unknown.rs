use crate::{Router, Tool, text};

const MAX_SUGGESTIONS: usize = 3;
const MIN_LIKENESS: f64 = 0.6;
/// When no name is near, a router with no more tools than this lists them all.
const MAX_LISTED: usize = 12;

/// Says why `router` has no tool called `name`, and what to call instead.
pub(crate) fn explain(router: &Router, name: &str) -> String {
    if let Some(dropped) = router.dropped().iter().find(|dropped| dropped.name == name) {
        return format!("`{name}` is not available, because {}", dropped.reason);
    }
    if router.deferred.iter().any(|tool| tool.name() == name) {
        return format!("`{name}` is not loaded. Load it with `tool_search` first, then call it");
    }

    let name = text::clip(name, 100);
    let tools = router.tools();
    let advice = match nearest(tools, &name) {
        near if !near.is_empty() => format!("Did you mean {}?", list(near, " or ")),
        _ if tools.is_empty() => "No tools are on offer.".to_owned(),
        _ if tools.len() <= MAX_LISTED => format!("The tools are {}.", list(tools, ", ")),
        _ => "Use a name from the list of tools.".to_owned(),
    };
    format!("there is no tool named `{name}`. {advice}")
}

fn nearest<'a>(tools: &'a [Tool], name: &str) -> Vec<&'a Tool> {
    let name = name.to_lowercase();
    let likeness = |other: &str| {
        strsim::normalized_damerau_levenshtein(&name, &text::clip(other, 100).to_lowercase())
    };
    // Models often leave the namespace out, so the tool's own name counts as well.
    let mut near: Vec<_> = tools
        .iter()
        .map(|tool| (likeness(tool.name()).max(likeness(&tool.spec().name)), tool))
        .filter(|(likeness, _)| *likeness >= MIN_LIKENESS)
        .collect();
    near.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    near.into_iter().take(MAX_SUGGESTIONS).map(|(_, tool)| tool).collect()
}

fn list<'a>(tools: impl IntoIterator<Item = &'a Tool>, separator: &str) -> String {
    let names: Vec<_> = tools.into_iter().map(|tool| format!("`{}`", tool.name())).collect();
    names.join(separator)
}
