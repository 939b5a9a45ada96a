//! The `edit_file` tool, which replaces one piece of text or writes a whole file.

use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;

use super::{
    call_environment::{self, CallEnvironment, Outcome},
    draft::Draft,
};
use crate::edit;

/// Returns the tool `edit_file {path, old, new}`. See [`tools`](crate::tools()) for the meaning of
/// `environments`.
pub fn edit_file(environments: &[&str]) -> Tool {
    call_environment::tool("edit_file", DESCRIPTION, environments, run).reading_masks()
}

const DESCRIPTION: &str = "Replaces one piece of text in a file, or creates a file.";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// Absolute, or from the working directory or `$TMPDIR/`.
    path: String,
    /// Text that occurs exactly once in the file. Leave it empty to write the whole file.
    old: String,
    /// What to put in its place.
    new: String,
}

async fn run(Arguments { path, old, new }: Arguments, env: CallEnvironment) -> Outcome {
    let mut draft = Draft::new(&env);
    if old.is_empty() {
        draft.create(&path, &new).await?;
    } else {
        draft.edit(&path, |text| edit::replace(text, &old, &new)).await?;
    }
    draft.commit().await
}
