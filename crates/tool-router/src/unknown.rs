//! Explains a call to a tool that the router does not have.

use crate::{Router, Tool, text};

const MAX_SUGGESTIONS: usize = 3;
/// How similar a name must be to be suggested, from 0 to 1.
const MIN_SIMILARITY: f64 = 0.6;
/// If no name is similar and the router has at most this many tools, they are all listed.
const MAX_LISTED: usize = 12;

/// Returns a message that says why `router` has no tool called `name`, and what to call instead.
pub(crate) fn explain(router: &Router, name: &str, is_from_script: bool) -> String {
    if let Some(dropped) = router.dropped().iter().find(|dropped| dropped.name == name) {
        return format!("`{name}` is not available, because {}", dropped.reason);
    }
    let is_outdated = router.outdated().iter().any(|outdated| **outdated == *name);
    match router.find_for_script(name) {
        Some(tool) if tool.is_script() => return "a script cannot start another script".to_owned(),
        Some(_) if is_outdated => {
            return format!(
                "`{name}` has changed since it was declared. Read its new definition, and call it \
                 from a script if that still fits"
            );
        }
        Some(_) if router.runs_scripts() => {
            return format!(
                "`{name}` is not in your list of tools. Call it from a script, as `tools.{name}`"
            );
        }
        Some(_) => {
            return format!(
                "`{name}` is not loaded. Load it with `tool_search` first, then call it"
            );
        }
        None if is_outdated => return format!("`{name}` is no longer on offer"),
        None => {}
    }

    let name = text::clip(name, 100);
    let tools: &[Tool] = if is_from_script {
        &router.all_tools().filter(|tool| !tool.is_script()).cloned().collect::<Vec<_>>()
    } else {
        router.tools()
    };
    let suggestions = most_similar(tools, &name);
    let advice = if !suggestions.is_empty() {
        format!("Did you mean {}?", join_names(suggestions, " or "))
    } else if tools.is_empty() {
        "No tools are available.".to_owned()
    } else if tools.len() <= MAX_LISTED {
        format!("The tools are {}.", join_names(tools, ", "))
    } else {
        "Use a name from the list of tools.".to_owned()
    };
    format!("there is no tool named `{name}`. {advice}")
}

/// Returns the tools whose names are similar to `name`, with the most similar first.
fn most_similar<'a>(tools: &'a [Tool], name: &str) -> Vec<&'a Tool> {
    let name = name.to_lowercase();
    let similarity = |other: &str| {
        strsim::normalized_damerau_levenshtein(&name, &text::clip(other, 100).to_lowercase())
    };
    // Models often omit the namespace, so the name without it is compared too.
    let mut similar: Vec<_> = tools
        .iter()
        .map(|tool| (similarity(tool.name()).max(similarity(&tool.spec().name)), tool))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .collect();
    similar.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    similar.into_iter().take(MAX_SUGGESTIONS).map(|(_, tool)| tool).collect()
}

fn join_names<'a>(tools: impl IntoIterator<Item = &'a Tool>, separator: &str) -> String {
    let names: Vec<_> = tools.into_iter().map(|tool| format!("`{}`", tool.name())).collect();
    names.join(separator)
}
