use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;

use super::{
    draft::Draft,
    site::{self, Outcome, Site},
};
use crate::edit;

/// The tool `edit_file {path, old, new}`. See [`tools`](crate::tools()) for `environments`.
pub fn edit_file(environments: &[&str]) -> Tool {
    site::tool("edit_file", DESCRIPTION, environments, run).reading_masks()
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

async fn run(Arguments { path, old, new }: Arguments, site: Site) -> Outcome {
    let mut draft = Draft::new(&site);
    if old.is_empty() {
        draft.create(&path, &new).await?;
    } else {
        draft.change(&path, |text| edit::replace(text, &old, &new)).await?;
    }
    draft.commit().await
}
