//! A Turn: a frame of what it froze, around the timeline of its Steps.

use maud::{Markup, html};
use turnstep::{OpenApproval, TurnError, journal::TurnSummary};

use crate::{
    figures::{clock, duration, tokens},
    note::{Note, Tone, Verdict},
    session::{Session, Turn},
    settings::settings,
    step::step,
};

/// An agent counts its own Turns and Steps from 1, so only the outer session's can be linked to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Anchors {
    With,
    Without,
}

pub(crate) fn turns(session: &Session, anchors: Anchors) -> Markup {
    html! {
        @for note in &session.notes { (note) }
        @for it in &session.turns { (turn(it, anchors)) }
    }
}

fn turn(Turn { number, summary, notes, steps }: &Turn, anchors: Anchors) -> Markup {
    let anchor = |name: String| (anchors == Anchors::With).then_some(name);
    let largest = steps.iter().map(|it| it.summary.usage.input_tokens).max().unwrap_or_default();
    html! {
        article.turn id=[anchor(format!("turn-{number}"))] {
            header {
                h2 { "Turn " (number) }
                (verdict(summary))
                span.quiet {
                    (clock(summary.at))
                    @if let Some(millis) = summary.duration_ms { " · " (duration(millis)) }
                }
                span.usage { (tokens(summary.usage)) }
            }
            @match &summary.settings {
                Some(it) => (settings(it)),
                None => (Note::new(Tone::Plain, "Model", &summary.model)),
            }
            @for note in notes { (note) }
            @for it in steps {
                (step(it, anchor(format!("step-{}", it.summary.number)), summary.at, largest))
            }
            @for note in ending(summary) { (note) }
        }
    }
}

pub(crate) fn verdict(turn: &TurnSummary) -> Verdict {
    match (&turn.error, turn.duration_ms) {
        (Some(error), _) if *error == TurnError::Cancelled.to_string() => {
            Verdict(Tone::Warn, "cancelled")
        }
        (Some(_), _) => Verdict(Tone::Bad, "failed"),
        (None, Some(_)) => Verdict(Tone::Good, "done"),
        (None, None) if turn.approvals.is_empty() => Verdict(Tone::Warn, "unfinished"),
        (None, None) => Verdict(Tone::Warn, "needs approval"),
    }
}

fn ending(turn: &TurnSummary) -> impl Iterator<Item = Note> {
    let open = turn.approvals.iter().map(|OpenApproval { id, name, detail, reason, .. }| {
        let asked = format!("{id}, of {name}. {reason}\n{detail}");
        Note::new(Tone::Warn, "Waits for approval", asked)
    });
    let handed_back = turn.handed_back.iter().map(|it| Note::new(Tone::Warn, "Handed back", it));
    open.chain(handed_back)
        .chain(turn.error.iter().map(|it| Note::new(verdict(turn).0, "Ended", it)))
}
