//! A remark, or a verdict in a word. Each has a sign, so that its colour is never the only cue.

use maud::{Markup, Render, html};
use turnstep::{
    Content,
    journal::{HookOutcome, HookPoint, Record, RecordView},
};

use crate::{figures::plural, text};

#[derive(PartialEq)]
pub(crate) struct Note {
    pub(crate) tone: Tone,
    label: String,
    text: String,
}

/// From the least to the most in need of a look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Good,
    Plain,
    Warn,
    Bad,
}

/// How a Turn or a call came out.
#[derive(Clone, Copy)]
pub(crate) struct Verdict(pub(crate) Tone, pub(crate) &'static str);

impl Note {
    pub(crate) fn new(tone: Tone, label: impl Into<String>, text: impl Into<String>) -> Self {
        Self { tone, label: label.into(), text: text.into() }
    }

    /// What a record says that the timeline leaves out, or has apart from its place in time.
    pub(crate) fn all_in(record: &Record) -> Vec<Self> {
        let plain = |label: &str, text: String| Self::new(Tone::Plain, label, text);
        match record.view() {
            RecordView::SessionStarted { fork, history, .. } => {
                let fork = fork.iter().map(|it| {
                    let turns = plural(it.turns as usize, "Turn");
                    plain("Forked", format!("with {turns}, in the line of session {}", it.origin))
                });
                let given = (!history.is_empty())
                    .then(|| plain("Earlier history, not shown", plural(history.len(), "item")));
                fork.chain(given).collect()
            }
            RecordView::Input { attachments, .. } => attachments
                .iter()
                .map(|it| plain("Attached, not shown", format!("{} ({})", it.name, it.media_type)))
                .collect(),
            RecordView::CallFinished { result, .. } => {
                let types = result.output.content.iter().filter_map(|content| match content {
                    Content::Image { media_type, .. } => Some(media_type.as_str()),
                    _ => None,
                });
                match types.collect::<Vec<_>>() {
                    types if types.is_empty() => Vec::new(),
                    types => vec![plain("Images, not shown", types.join(", "))],
                }
            }
            RecordView::Ruled(outcome) => Self::rulings(outcome),
            RecordView::FellBack { model, reason, .. } => {
                vec![Self::new(Tone::Warn, "Fell back", format!("to {model}, as {reason}"))]
            }
            RecordView::Compacted => {
                vec![plain("Compacted", "A summary takes the place of the history.".into())]
            }
            RecordView::Paused => vec![plain("Paused", String::new())],
            RecordView::Continued => vec![plain("Continued", String::new())],
            _ => Vec::new(),
        }
    }

    fn rulings(outcome: &HookOutcome) -> Vec<Self> {
        let (who, what) = match outcome.on {
            HookPoint::Input => ("A hook", "the input"),
            HookPoint::Call => ("A hook", "the call"),
            HookPoint::Result => ("A hook", "the result"),
            _ => ("A hook or a check", "the answer"),
        };
        let replacement = outcome.is_replaced.then(|| outcome.input.clone().unwrap_or_default());
        let deeds = [
            (Tone::Warn, "replaced", &replacement),
            (Tone::Warn, "asked about", &outcome.ask),
            (Tone::Bad, "refused", &outcome.refusal),
        ];
        let note = |(tone, did, text): (_, _, &Option<String>)| {
            Some(Self::new(tone, format!("{who} {did} {what}"), text.as_ref()?))
        };
        deeds.into_iter().filter_map(note).collect()
    }
}

impl Tone {
    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Plain => "plain",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }

    pub(crate) fn sign(self) -> &'static str {
        match self {
            Self::Good => "✓",
            Self::Plain => "•",
            Self::Warn => "!",
            Self::Bad => "✕",
        }
    }
}

impl Render for Note {
    fn render(&self) -> Markup {
        html! {
            div.note.(self.tone.class()) {
                b { (self.tone.sign()) " " (self.label) }
                @if !self.text.is_empty() { (text::long(&self.text)) }
            }
        }
    }
}

impl Render for Verdict {
    fn render(&self) -> Markup {
        html! { span.verdict.(self.0.class()) { (self.0.sign()) " " (self.1) } }
    }
}
