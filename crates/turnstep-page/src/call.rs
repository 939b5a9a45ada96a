//! One tool call: a line to take in at a glance, and all of it behind a fold.

use maud::{Markup, html};
use serde_json::{Map, Value};
use turnstep::{
    FileChange, FileEdit, ToolCall,
    exec::Outline,
    journal::{ApprovalSummary, CallSummary},
};

use crate::{
    diff::diff,
    figures::{duration, plural},
    note::{Note, Tone, Verdict},
    session::{Call, Session},
    text, turn,
};

/// A result says only that it is an error. These are the runtime's words for one that had no effect.
const REFUSALS: [&str; 3] =
    ["The call was not run", "The call was not sent", "The command was not run"];

pub(crate) fn call(Call { summary, notes, agent, script_calls }: &Call) -> Markup {
    let (ToolCall { id, name, arguments, .. }, verdict) = (&summary.call, verdict(summary));
    html! {
        div.call.(verdict.0.class()) {
            details {
                summary.line {
                    code.title { (text::brief(&Outline::of(name, arguments).to_string())) }
                    @if let Some(millis) = summary.duration_ms { span.quiet { (duration(millis)) } }
                    (verdict)
                    @if let Some(output) = &summary.output {
                        span.preview { (text::brief(output)) }
                    }
                }
                h4 { "Arguments " code { (name) } code { (id) } }
                (fields(arguments))
                @if let Some(output) = &summary.output {
                    h4 { "Result" }
                    div.code.result { (text::long(output)) }
                }
            }
            @for note in notes { (note) }
            @for it in &summary.approvals { (approval(it)) }
            @for it in &summary.edits { (edit(it)) }
            @if let Some(session) = agent { (self::agent(session)) }
            @if !script_calls.is_empty() { (calls_of_script(script_calls)) }
        }
    }
}

pub(crate) fn verdict(call: &CallSummary) -> Verdict {
    let is_refusal = |output: &str| REFUSALS.iter().any(|it| output.starts_with(it));
    match &call.output {
        Some(_) if !call.is_error => Verdict(Tone::Good, "done"),
        Some(output) if is_refusal(output) => Verdict(Tone::Bad, "refused"),
        Some(_) => Verdict(Tone::Bad, "failed"),
        None if call.was_left_waiting => Verdict(Tone::Warn, "needs approval"),
        None if call.at.is_some() => Verdict(Tone::Warn, "no result"),
        None => Verdict(Tone::Warn, "not run"),
    }
}

/// Field by field, so that a script or a patch has its line breaks.
fn fields(arguments: &str) -> Markup {
    let fields: Map<_, _> = serde_json::from_str(arguments).unwrap_or_default();
    let shown = |value: &Value| value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned);
    html! {
        @if fields.is_empty() {
            div.code { (text::long(arguments)) }
        } @else {
            dl.code {
                @for (name, value) in &fields { dt { (name) } dd { (text::long(&shown(value))) } }
            }
        }
    }
}

fn approval(ApprovalSummary { question, is_allowed, waited_ms, .. }: &ApprovalSummary) -> Note {
    let (tone, answer) = match is_allowed {
        Some(true) => (Tone::Good, "Approved"),
        Some(false) => (Tone::Bad, "Denied"),
        None => (Tone::Warn, "Asked, with no answer"),
    };
    let wait = waited_ms.map(|millis| format!(" after {}", duration(millis))).unwrap_or_default();
    let asked = format!("{}\n{}", question.reason, question.detail);
    Note::new(tone, format!("{answer}{wait}"), asked.trim_start_matches('\n'))
}

fn edit(edit: &FileEdit) -> Markup {
    let change = match edit.change {
        FileChange::Created => "created",
        FileChange::Changed => "changed",
        FileChange::Deleted => "deleted",
    };
    html! {
        details.edit open {
            summary.line { span.kind { (change) } code { (edit.path) } }
            (diff(&edit.diff))
            @if edit.is_cut { p.quiet { "The journal leaves out the rest of this diff." } }
        }
    }
}

/// The calls are folded if there are many.
fn calls_of_script(calls: &[Call]) -> Markup {
    const MAX_UNFOLDED: usize = 8;
    let failed = calls.iter().filter(|call| call.summary.is_error).count();
    html! {
        details.script open[calls.len() <= MAX_UNFOLDED] {
            summary.line {
                span.kind { "script" }
                "It made " (plural(calls.len(), "call"))
                @if failed > 0 { ", of which " (failed) " failed or were refused" }
            }
            @for it in calls { (call(it)) }
        }
    }
}

fn agent(session: &Session) -> Markup {
    html! {
        details.agent {
            summary.line {
                span.kind { "agent" }
                "Its own session, of " (plural(session.steps().count(), "Step"))
            }
            (turn::turns(session, turn::Anchors::Without))
        }
    }
}
