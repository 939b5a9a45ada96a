//! `turnstep show`: prints a session's turns, Steps and calls, or one of its requests.

use std::io::{self, IsTerminal, Write};

use anstyle::Style;
use serde_json::json;
use turnstep::{
    OpenApproval, Usage,
    exec::Outline,
    journal::{ApprovalSummary, CallSummary, StepSummary, TurnSummary},
};
use turnstep_config::Dirs;

use super::open_recording;
use crate::{
    args::Format,
    error::Result,
    ui::{
        ACCENT, BAD, BOLD, DIM, PLAIN, WARN, format_changes, format_duration, format_time,
        format_usage, one_line, print, print_diff, print_json,
    },
};

/// How much of each text is shown without `--full`.
const MAX_TEXT_CHARS: usize = 100;

/// How many of a script's calls are shown without `--full`, not counting those that need attention.
const MAX_SCRIPT_CALLS: usize = 5;

/// This lines up with the text after a row's label.
const INDENT: &str = "           ";
/// This sets a script's calls off from the model's.
const SCRIPT_MARGIN: &str = "  ";

pub(super) fn run(dirs: &Dirs, id: &str, is_full: bool, format: Format) -> Result {
    let recording = open_recording(dirs, id)?;
    let turns = recording.timeline();
    let usage: Usage = turns.iter().map(|turn| turn.usage).sum();
    if format.json {
        return Ok(print_json(&json!({ "id": recording.id(), "usage": usage, "turns": turns }))?);
    }
    print(BOLD, format!("session {}: {}", recording.id(), format_usage(usage)))?;
    for (number, turn) in (1..).zip(&turns) {
        show_turn(number, turn, is_full)?;
    }
    Ok(())
}

/// Prints the session as one HTML page.
pub(super) fn page(dirs: &Dirs, id: &str) -> Result {
    Ok(turnstep_page::write(&open_recording(dirs, id)?, io::stdout())?)
}

/// Prints the request of one Step. A pipe gets the exact bytes, and a terminal gets sanitized text.
pub(super) fn request(dirs: &Dirs, id: &str, step: u64) -> Result {
    let bytes = open_recording(dirs, id)?.request(step)?;
    let mut stdout = io::stdout();
    if stdout.is_terminal() {
        return Ok(print(PLAIN, String::from_utf8_lossy(&bytes))?);
    }
    stdout.write_all(&bytes)?;
    Ok(stdout.flush()?)
}

fn show_turn(number: usize, turn: &TurnSummary, is_full: bool) -> io::Result<()> {
    let began = format_time(turn.at);
    let totals = format_totals(turn.usage, turn.duration_ms);
    print(BOLD, format!("\nturn {number}: {}, {began}, {totals}", turn.model))?;
    if let Some(replaced) = turn.replaces_turn {
        print(WARN, format!("  edits the prompt of turn {replaced}"))?;
    }
    for step in &turn.steps {
        show_step(step, is_full)?;
    }
    for OpenApproval { id, name, arguments, .. } in &turn.approvals {
        print(WARN, format!("  waits for approval: {id} {name} {arguments}"))?;
    }
    for input in &turn.handed_back {
        print(WARN, format!("  handed back: {}", one_line(input, MAX_TEXT_CHARS)))?;
    }
    if let Some(error) = &turn.error {
        print(BAD, format!("  ended: {}", one_line(error, 2 * MAX_TEXT_CHARS)))?;
    }
    Ok(())
}

fn show_step(step: &StepSummary, is_full: bool) -> io::Result<()> {
    let purpose = if step.is_summary { " (compaction)" } else { "" };
    let totals = format_totals(step.usage, step.duration_ms);
    print(ACCENT, format!("  step {}{purpose}: {totals}", step.number))?;

    let print_text = |style, label, text: &str| print_row(style, label, &fit(text, is_full));
    if let Some(model) = &step.fallback {
        print_row(WARN, "on", model)?;
    }
    if let Some(cache_miss) = &step.cache_miss {
        print_row(WARN, "cache", &cache_miss.to_string())?;
    }
    if !step.changes.is_empty() {
        print_row(DIM, "world", &format_changes(&step.changes))?;
    }
    for input in &step.input {
        print_text(PLAIN, "user", input)?;
    }
    if let Some(omitted) = &step.set_aside {
        print_text(WARN, "repair", &format!("without {omitted}"))?;
    }
    for reason in &step.retries {
        print_text(WARN, "retry", reason)?;
    }
    if let Some(reason) = &step.failure {
        print_text(BAD, "failed", reason)?;
    }
    if !step.text.trim().is_empty() {
        print_text(PLAIN, "model", &step.text)?;
    }
    if step.is_unfinished {
        print_row(WARN, "cut", "the reply is incomplete")?;
    }
    for call in &step.calls {
        show_call("", call, is_full)?;
    }
    Ok(())
}

/// Shows a script's first calls, and as many more of those that failed, asked or have no result.
fn show_script_calls(calls: &[CallSummary], is_full: bool) -> io::Result<()> {
    let limit = if is_full { usize::MAX } else { MAX_SCRIPT_CALLS };
    let (first, rest) = calls.split_at(calls.len().min(limit));
    let needs_attention =
        |call: &&CallSummary| call.is_error || call.output.is_none() || !call.approvals.is_empty();
    let shown: Vec<_> =
        first.iter().chain(rest.iter().filter(needs_attention).take(limit)).collect();
    for call in &shown {
        show_call(SCRIPT_MARGIN, call, is_full)?;
    }
    if shown.len() < calls.len() {
        let more = calls.len() - shown.len();
        print(DIM, format!("    {SCRIPT_MARGIN}({more} calls are left out; --full shows them)"))?;
    }
    Ok(())
}

/// Shows a call, with `margin` before each of its rows.
fn show_call(margin: &str, summary: &CallSummary, is_full: bool) -> io::Result<()> {
    let CallSummary { call, at, duration_ms, output, is_error, was_left_waiting, .. } = summary;
    let print_row = |style, label: &str, text: &str| {
        let text = text.replace('\n', &format!("\n{:1$}", "", margin.len()));
        print_row(style, &format!("{margin}{label:6}"), &text)
    };
    match Outline::of(&call.name, &call.arguments) {
        Outline::Script(code) => print_row(PLAIN, "script", &fit(code.trim(), is_full))?,
        _ => print_row(PLAIN, "call", &fit(&format!("{} {}", call.name, call.arguments), is_full))?,
    }
    for approval in &summary.approvals {
        print_row(WARN, "asked", &describe_approval(approval, is_full))?;
    }
    show_script_calls(&summary.script_calls, is_full)?;
    match output {
        Some(output) => {
            let (style, label) = if *is_error { (BAD, "failed") } else { (DIM, "result") };
            let output = summary.whole_output.as_deref().filter(|_| is_full).unwrap_or(output);
            let duration = format_duration(duration_ms.unwrap_or(0));
            print_row(style, label, &format!("{} ({duration})", fit(output, is_full)))?;
        }
        None if *was_left_waiting => print_row(WARN, "result", "none, as it was not approved")?,
        None if !summary.script_calls.is_empty() => print_row(WARN, "result", "unfinished")?,
        None if at.is_some() => print_row(WARN, "result", "unknown")?,
        None => print_row(WARN, "result", "not run")?,
    }
    if is_full {
        for edit in &summary.edits {
            let note = if edit.is_cut { " (its end was not kept)" } else { "" };
            print_row(DIM, "diff", &format!("{}{note}", fit(&edit.path, is_full)))?;
            print_diff(&format!("{margin}{INDENT}"), &edit.diff)?;
        }
    }
    Ok(())
}

fn describe_approval(approval: &ApprovalSummary, is_full: bool) -> String {
    let ApprovalSummary { question, is_allowed, waited_ms, .. } = approval;
    let text = if is_full || question.reason.is_empty() {
        format!("{}\n{}", question.reason, question.detail)
    } else {
        question.reason.clone()
    };
    let answer = match is_allowed {
        Some(true) => "allowed",
        Some(false) => "refused",
        None => "no answer",
    };
    let wait = waited_ms.map(|ms| format!(" after {}", format_duration(ms))).unwrap_or_default();
    format!("{} ({answer}{wait})", fit(text.trim(), is_full))
}

fn print_row(style: Style, label: &str, text: &str) -> io::Result<()> {
    print(style, format!("    {label:6} {text}"))
}

/// Fits `text` into a row. With `--full` its later lines are indented, and otherwise it is shortened.
fn fit(text: &str, is_full: bool) -> String {
    if is_full {
        text.trim_end().replace('\n', &format!("\n{INDENT}"))
    } else {
        one_line(text, MAX_TEXT_CHARS)
    }
}

fn format_totals(usage: Usage, duration_ms: Option<u64>) -> String {
    let duration = duration_ms.map_or("unfinished".to_owned(), format_duration);
    format!("{}, {duration}", format_usage(usage))
}
