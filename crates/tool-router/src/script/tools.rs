//! The tools as a script knows them.

use turn_core::CallContext;

use crate::{Effects, Router, Tool};

/// Stands for the contract that a tool had before it changed. No real id equals it.
const OUTDATED_CONTRACT: &str = "outdated";

/// Returns the names of the tools that a script on this router was written for.
pub(super) fn offered_names(router: &Router) -> impl Iterator<Item = &str> {
    let lost = router.dropped().iter().filter(|_| router.is_restricted).map(|tool| &*tool.name);
    router.all_tools().filter(|tool| !tool.is_script()).map(Tool::name).chain(lost)
}

/// Returns the name of the tool that a script means by `name`.
pub(super) fn real_name<'a>(router: &'a Router, name: &'a str) -> &'a str {
    if router.find_for_script(name).is_some() || router.outdated().iter().any(|it| **it == *name) {
        return name;
    }
    // If a tool with exactly this name has been lost, it matches too, so no other takes its place.
    let mut matches = offered_names(router).filter(|real| real.replace('-', "_") == name);
    match (matches.next(), matches.next()) {
        (Some(real), None) => real,
        _ => name,
    }
}

/// Reports that the model may know the contract of the tool `name`, if that is not declared.
pub(super) fn note_seen(router: &Router, name: &str, context: &CallContext) {
    let contract = match router.find_for_script(name) {
        Some(_) if router.find(name).is_some() => return,
        Some(tool) => tool.contract_id(),
        None if router.dropped().iter().any(|tool| tool.name == name) => OUTDATED_CONTRACT,
        None => return,
    };
    Effects::report(context, |effects| {
        effects.tools_seen.insert(name.into(), contract.into());
    });
}
