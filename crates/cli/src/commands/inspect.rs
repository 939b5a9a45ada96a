//! Reads journals. Nothing here needs a model, a server, a config or a workspace.

use std::io::{self, Write};

use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;
use turnstep::{
    OpenApproval, Usage,
    journal::{ApprovalSummary, CallSummary, Difference, Recording, StepSummary},
};
use turnstep_config::{Dirs, SessionFile};

use crate::{
    args::Format,
    error::Result,
    ui::{self, ACCENT, BAD, BOLD, DIM, GOOD, PLAIN, WARN, brief, print, print_json},
};

const WIDTH: usize = 100;
/// Where the text after a label starts.
const INDENT: &str = "           ";

pub(super) fn sessions(dirs: &Dirs, format: Format) -> Result {
    let mut rows = Vec::new();
    for session in SessionFile::list(dirs) {
        let start = Recording::open_start(&session.path, 3);
        let start = start.inspect_err(|error| ui::warn(error.to_string())).unwrap_or_default();
        let (cwd, input) = (start.cwd(), start.first_input().map(|text| brief(text, 60)));
        let updated =
            session.modified.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis()
                as u64;
        if !format.json {
            let (cwd, input) = (cwd.unwrap_or("?"), input.as_deref().unwrap_or(""));
            print(PLAIN, format!("{}  {}  {cwd}  {input}", session.id, clock(updated)))?;
        }
        rows.push(json!({ "id": session.id, "updated": updated, "cwd": cwd, "input": input }));
    }
    if format.json {
        print_json(&rows)?;
    } else if rows.is_empty() {
        ui::status(DIM, "there are no sessions yet");
    }
    Ok(())
}

pub(super) fn show(dirs: &Dirs, id: &str, is_full: bool, format: Format) -> Result {
    let recording = open(dirs, id)?;
    let turns = recording.timeline();
    let usage: Usage = turns.iter().map(|turn| turn.usage).sum();
    if format.json {
        return Ok(print_json(&json!({ "id": recording.id(), "usage": usage, "turns": turns }))?);
    }
    print(BOLD, format!("session {}: {}", recording.id(), ui::tokens(usage)))?;
    for (number, turn) in (1..).zip(turns) {
        let (model, began, took) = (&turn.model, clock(turn.at), took(turn.duration_ms));
        print(
            BOLD,
            format!("\nturn {number}: {model}, {began}, {}, {took}", ui::tokens(turn.usage)),
        )?;
        turn.steps.iter().try_for_each(|step| show_step(step, is_full))?;
        for OpenApproval { id, name, arguments, .. } in &turn.approvals {
            print(WARN, format!("  waits for approval: {id} {name} {arguments}"))?;
        }
        for input in &turn.handed_back {
            print(WARN, format!("  handed back: {}", brief(input, WIDTH)))?;
        }
        turn.error
            .iter()
            .try_for_each(|error| print(BAD, format!("  ended: {}", brief(error, 2 * WIDTH))))?;
    }
    Ok(())
}

fn show_step(step: &StepSummary, is_full: bool) -> io::Result<()> {
    let purpose = if step.is_summary { " (compaction)" } else { "" };
    let (number, tokens, took) = (step.number, ui::tokens(step.usage), took(step.duration_ms));
    print(ACCENT, format!("  step {number}{purpose}: {tokens}, {took}"))?;
    let line = |style, label: &str, text: &str| print(style, format!("    {label:6} {text}"));
    let said = |style, label, text: &str| line(style, label, &shown(text, is_full));
    step.fallback.iter().try_for_each(|model| line(WARN, "on", model))?;
    step.cache_miss.iter().try_for_each(|why| line(WARN, "cache", &why.to_string()))?;
    if !step.changes.is_empty() {
        line(DIM, "world", &ui::changes(&step.changes))?;
    }
    step.input.iter().try_for_each(|input| said(PLAIN, "user", input))?;
    step.set_aside
        .iter()
        .try_for_each(|parts| said(WARN, "repair", &format!("without {parts}")))?;
    step.retries.iter().try_for_each(|reason| said(WARN, "retry", reason))?;
    step.failure.iter().try_for_each(|reason| said(BAD, "failed", reason))?;
    if !step.text.trim().is_empty() {
        said(PLAIN, "model", &step.text)?;
    }
    if step.is_unfinished {
        line(WARN, "cut", "the reply stops short of its end")?;
    }
    step.calls.iter().try_for_each(|call| show_call(call, is_full))
}

fn show_call(summary: &CallSummary, is_full: bool) -> io::Result<()> {
    let CallSummary { call, at, duration_ms, output, is_error, was_left_waiting, .. } = summary;
    let line = |style, label: &str, text: &str, end: &str| {
        print(style, format!("    {label:6} {}{end}", shown(text, is_full)))
    };
    line(PLAIN, "call", &format!("{} {}", call.name, call.arguments), "")?;
    for ApprovalSummary { question, is_allowed, waited_ms, .. } in &summary.approvals {
        let answer = is_allowed.map_or("no answer", |it| if it { "allowed" } else { "refused" });
        let wait = waited_ms.map(|it| format!(" after {}", ui::took(it))).unwrap_or_default();
        let shows_detail = is_full || question.reason.is_empty();
        let detail = if shows_detail { question.detail.as_str() } else { "" };
        line(
            WARN,
            "asked",
            format!("{}\n{detail}", question.reason).trim(),
            &format!(" ({answer}{wait})"),
        )?;
    }
    let (style, label) = if *is_error { (BAD, "failed") } else { (DIM, "result") };
    match output {
        Some(output) => {
            line(style, label, output, &format!(" ({})", ui::took(duration_ms.unwrap_or(0))))?
        }
        None if *was_left_waiting => line(WARN, "result", "none, for want of approval", "")?,
        None => line(WARN, "result", if at.is_some() { "unknown" } else { "not run" }, "")?,
    }
    for edit in summary.edits.iter().filter(|_| is_full) {
        line(DIM, "diff", &edit.path, if edit.is_cut { " (its end was not kept)" } else { "" })?;
        edit.diff.lines().try_for_each(|line| print_diff_line(INDENT, line))?;
    }
    Ok(())
}

fn shown(text: &str, is_full: bool) -> String {
    if is_full { text.trim_end().replace('\n', &format!("\n{INDENT}")) } else { brief(text, WIDTH) }
}

pub(super) fn page(dirs: &Dirs, id: &str) -> Result {
    Ok(turnstep_page::write(&open(dirs, id)?, io::stdout())?)
}

pub(super) fn request(dirs: &Dirs, id: &str, step: u64) -> Result {
    let mut stdout = io::stdout();
    let bytes = open(dirs, id)?.request(step)?;
    if io::IsTerminal::is_terminal(&stdout) {
        return Ok(print(PLAIN, String::from_utf8_lossy(&bytes))?);
    }
    stdout.write_all(&bytes)?;
    Ok(stdout.flush()?)
}

pub(super) fn diff(dirs: &Dirs, id: &str, (from, to): (u64, u64), format: Format) -> Result {
    let recording = open(dirs, id)?;
    let differences = recording.diff(from, to)?;
    if format.json {
        return Ok(print_json(&differences)?);
    }
    let steps = recording.timeline().into_iter().flat_map(|turn| turn.steps);
    for step in steps.filter(|step| step.is_summary && [from, to].contains(&step.number)) {
        let note = "asked for a summary, and has the world and tools of the step before";
        print(DIM, format!("step {} {note}", step.number))?;
    }
    if differences.is_empty() {
        print(DIM, format!("steps {from} and {to} have the same world and tools"))?;
    }
    for Difference { what, diff, .. } in differences {
        print(BOLD, ui::changes(&[what]))?;
        diff.lines().try_for_each(|line| print_diff_line("", line))?;
    }
    Ok(())
}

pub(super) fn print_diff_line(indent: &str, line: &str) -> io::Result<()> {
    print(ui::style_in_diff(line), format!("{indent}{line}"))
}

pub(super) fn replay(dirs: &Dirs, id: &str, format: Format) -> Result {
    let recording = open(dirs, id)?;
    let requests = recording.verify()?;
    if format.json {
        print_json(&json!({ "id": recording.id(), "requests": requests }))?;
    } else {
        print(
            GOOD,
            format!("requests rebuilt: {requests}; each matches the digest taken when it was sent"),
        )?;
    }
    Ok(())
}

fn open(dirs: &Dirs, id: &str) -> Result<Recording> {
    Ok(Recording::open(SessionFile::find(dirs, id)?.path)?)
}

fn clock(millis: u64) -> String {
    let time = Timestamp::from_millisecond(millis as i64).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

fn took(millis: Option<u64>) -> String {
    millis.map_or("unfinished".to_owned(), ui::took)
}
