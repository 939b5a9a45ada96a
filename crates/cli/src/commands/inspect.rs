//! `turnstep diff` and `turnstep replay`: compares two Steps of a journal, and verifies its requests.

use serde_json::json;
use turnstep::journal::Difference;
use turnstep_config::Dirs;

use super::open_recording;
use crate::{
    args::Format,
    error::Result,
    ui::{BOLD, DIM, GOOD, format_changes, print, print_diff, print_json},
};

pub(super) fn diff(dirs: &Dirs, id: &str, from: u64, to: u64, format: Format) -> Result {
    let recording = open_recording(dirs, id)?;
    let differences = recording.diff(from, to)?;
    if format.json {
        return Ok(print_json(&differences)?);
    }
    for step in recording.timeline().into_iter().flat_map(|turn| turn.steps) {
        if step.is_summary && [from, to].contains(&step.number) {
            let note = "asked for a summary, and has the world and tools of the step before";
            print(DIM, format!("step {} {note}", step.number))?;
        }
    }
    if differences.is_empty() {
        print(DIM, format!("steps {from} and {to} have the same world and tools"))?;
    }
    for Difference { what, diff, .. } in differences {
        print(BOLD, format_changes(&[what]))?;
        print_diff("", &diff)?;
    }
    Ok(())
}

pub(super) fn replay(dirs: &Dirs, id: &str, format: Format) -> Result {
    let recording = open_recording(dirs, id)?;
    let count = recording.verify()?;
    if format.json {
        return Ok(print_json(&json!({ "id": recording.id(), "requests": count }))?);
    }
    let line = format!("requests rebuilt: {count}; each matches the digest taken when it was sent");
    Ok(print(GOOD, line)?)
}
