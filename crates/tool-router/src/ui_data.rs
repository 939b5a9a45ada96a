//! Takes the data for the user interface out of a call's output.

use serde_json::Value;
use turn_core::{Content, Secrets, ToolOutput, UiData};

use crate::{MAX_RESULT_BYTES, arguments, mask};

/// What the model is shown if an output held nothing else, so that it does not repeat the call.
const ONLY_FOR_THE_USER: &str = "[The result was shown to the user.]";

/// Removes the data from `output`, and returns it with its secrets masked. Data that is too large or
/// too deeply nested is dropped, and `warn` receives a description of it.
pub(crate) fn take(
    output: &mut ToolOutput,
    secrets: &Secrets,
    warn: impl Fn(String),
) -> Vec<UiData> {
    let (mut kept, mut room) = (Vec::new(), MAX_RESULT_BYTES);
    for content in output.content.extract_if(.., |content| matches!(content, Content::UiData(_))) {
        let Content::UiData(mut ui_data) = content else { continue };
        secrets.redact(&mut ui_data.kind);
        match check_and_mask(&mut ui_data.data, secrets, &mut room) {
            Ok(()) => kept.push(ui_data),
            Err(reason) => {
                warn(format!("data of kind `{}` that is dropped: {reason}", ui_data.kind))
            }
        }
    }
    if !kept.is_empty() && output.content.is_empty() {
        output.content.push(Content::text(ONLY_FOR_THE_USER));
    }
    kept
}

/// Masks `data`, keys included, and subtracts its size from `room`.
fn check_and_mask(data: &mut Value, secrets: &Secrets, room: &mut usize) -> Result<(), String> {
    arguments::check_depth(data).map_err(|_| "it is nested too deeply")?;
    let mut json = data.to_string();
    let too_large = || format!("one call may return {} MiB of it", MAX_RESULT_BYTES >> 20);
    *room = room.checked_sub(json.len()).ok_or_else(too_large)?;
    if secrets.appear_in(&json) {
        mask::json(&mut json, secrets);
        *data = serde_json::from_str(&json).map_err(|_| "a secret in it cannot be masked")?;
    }
    Ok(())
}
