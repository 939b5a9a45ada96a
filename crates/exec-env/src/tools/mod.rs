//! The built-in tools, which run commands and read and edit files.

mod apply_patch;
mod call_environment;
mod diff;
mod draft;
mod drafted;
mod edit_file;
mod job;
mod job_result;
mod lookalike;
mod mask;
mod outline;
mod read_file;
mod seen;
mod shell;
mod unseen;

use serde::{Deserialize, Serialize};
use tool_router::Tool;

pub use self::{
    apply_patch::apply_patch, edit_file::edit_file, outline::Outline, read_file::read_file,
    shell::shell,
};

/// Returns the built-in tools: `shell`, `read_file`, and the editing tool that `edit` selects.
///
/// `environments` lists the names of the Turn's environments, in order. If there is more than one,
/// each tool takes an optional `environment` argument. A call without that argument goes to the
/// Turn's first environment.
pub fn tools(edit: EditTool, environments: &[&str]) -> Vec<Tool> {
    let edit = match edit {
        EditTool::ApplyPatch => apply_patch,
        EditTool::EditFile => edit_file,
    };
    vec![shell(environments), read_file(environments), edit(environments)]
}

/// How the model changes files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EditTool {
    /// With [`apply_patch`], which OpenAI's models are trained on.
    ApplyPatch,
    /// With [`edit_file`], which any model can use.
    EditFile,
}
