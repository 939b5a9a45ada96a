//! The `edit_file` tool, which replaces text in a file or writes a whole file.

use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;

use super::{
    call_environment::{self, CallEnvironment, Outcome},
    draft::Draft,
};
use crate::edit::{self, Occurrences};

/// Returns the tool `edit_file {path, old_string, new_string, replace_all?}`. See
/// [`tools`](crate::tools()) for the meaning of `environments`.
///
/// The tool also accepts the argument names `file_path`, `old`, `new`, `old_str` and `new_str`.
pub fn edit_file(environments: &[&str]) -> Tool {
    call_environment::tool("edit_file", DESCRIPTION, environments, run)
        .reading_masks()
        .argument_alias("file_path", "path")
        .argument_alias("old", "old_string")
        .argument_alias("new", "new_string")
        .argument_alias("old_str", "old_string")
        .argument_alias("new_str", "new_string")
}

const DESCRIPTION: &str = "Replaces text in a file, or writes a whole file.";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// Absolute or relative. May start with $TMPDIR/.
    path: String,
    /// Must occur exactly once, unless replace_all is true. Leave empty to write the whole file.
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

async fn run(arguments: Arguments, env: CallEnvironment) -> Outcome {
    let Arguments { path, old_string, new_string, replace_all } = arguments;
    let occurrences = if replace_all == Some(true) { Occurrences::All } else { Occurrences::One };
    let mut draft = Draft::new(&env);
    if old_string.is_empty() {
        draft.create(&path, &new_string).await?;
    } else {
        draft
            .edit(&path, |text| edit::replace(text, &old_string, &new_string, occurrences))
            .await?;
    }
    draft.commit().await
}
