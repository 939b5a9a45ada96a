//! The `apply_patch` tool, which changes several files in one call.

use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::FreeForm;

use super::{
    call_environment::{self, CallEnvironment, MAX_FILE_BYTES, Outcome},
    draft::Draft,
};
use crate::edit::{self, Change};

/// Returns the tool `apply_patch {input}`, which takes a patch in Codex's format. See
/// [`tools`](crate::tools()) for the meaning of `environments`.
///
/// With a single environment, the tool is [free-form](Tool::free_form).
pub fn apply_patch(environments: &[&str]) -> Tool {
    call_environment::tool("apply_patch", DESCRIPTION, environments, run)
        .reading_masks()
        .free_form(FreeForm::lark(GRAMMAR).with_description(FREE_FORM_DESCRIPTION))
}

const GRAMMAR: &str = include_str!("apply_patch.lark");
const FREE_FORM_DESCRIPTION: &str =
    "Edits files, all or none. Each hunk needs enough context to match one place.";

const DESCRIPTION: &str = "\
Adds, changes, moves and deletes files, all of them or none:
*** Begin Patch
*** Add File: new.txt
+a line
*** Update File: old.py
*** Move to: only_if_renamed.py
@@ def a_line_above_if_needed():
 context
-removed
+added
*** Delete File: gone.txt
*** End Patch
Give hunks in the file's order, each with enough context to match one place. A path may start with \
$TMPDIR/.";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The whole patch.
    input: String,
}

async fn run(Arguments { input }: Arguments, env: CallEnvironment) -> Outcome {
    let draft =
        draft_patch(&input, &env).await.map_err(|error| format!("{error} No file was changed."))?;
    draft.commit().await
}

/// Parses `patch` and applies it to a draft in memory. No file is written yet.
async fn draft_patch<'a>(patch: &str, env: &'a CallEnvironment) -> Result<Draft<'a>, String> {
    if patch.len() > MAX_FILE_BYTES {
        return Err(format!("The patch is larger than the limit of {MAX_FILE_BYTES} bytes."));
    }
    let mut draft = Draft::new(env);
    for change in edit::parse(patch).map_err(|why| format!("The patch is not valid: {why}."))? {
        match change {
            Change::Add { path, content } => draft.create(path, &content).await?,
            Change::Delete { path } => draft.delete(path).await?,
            Change::Update { path, move_to, hunks } => {
                if !hunks.is_empty() {
                    draft.edit(path, |text| edit::apply(text, &hunks)).await?;
                }
                if let Some(to) = move_to {
                    draft.rename(path, to).await?;
                }
            }
        }
    }
    Ok(draft)
}
