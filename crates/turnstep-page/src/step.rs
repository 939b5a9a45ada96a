//! One Step: what it captured on the left, and what was said and done on the right.

use maud::{Markup, html};
use turnstep::journal::StepSummary;

use crate::{
    call,
    figures::{bar, duration, tokens},
    note::{Note, Tone},
    session::Step,
    text, world,
};

/// `began` is when its Turn did, and `largest` the input of that Turn's largest request.
pub(crate) fn step(step: &Step, anchor: Option<String>, began: u64, largest: u64) -> Markup {
    let Step { summary, reasoning, calls, notes, .. } = step;
    let speaker = if summary.is_summary { "Summary" } else { "Model" };
    html! {
        section.step.changed[world::has_changed(step)] id=[anchor] {
            header {
                h3 { "Step " (summary.number) }
                span.quiet {
                    "at " (duration(summary.at.saturating_sub(began))) " · "
                    @match summary.duration_ms {
                        Some(millis) => { "reply in " (duration(millis)) },
                        None => "no reply",
                    }
                }
                span.usage { (tokens(summary.usage)) (bar(summary.usage, largest)) }
            }
            div.world { (world::world(step)) }
            div.exchange {
                @for input in &summary.input { (said("user", "User", input)) }
                @for note in of_the_request(summary) { (note) }
                @for thought in reasoning {
                    details.reasoning {
                        summary.line { span.kind { "reasoning" } }
                        (text::long(thought))
                    }
                }
                @if !summary.text.trim().is_empty() { (said("model", speaker, &summary.text)) }
                @for it in calls { (call::call(it)) }
                @for note in notes { (note) }
                @if let Some(answer) = &summary.answer { (said("model", "Answer", answer)) }
            }
        }
    }
}

/// The worst that happened in it.
pub(crate) fn tone(step: &Step) -> Tone {
    let request = of_the_request(&step.summary);
    let calls = || step.calls.iter().flat_map(|it| it.with_script_calls());
    let notes = calls().flat_map(|it| &it.notes).chain(&step.notes).chain(&request);
    let verdicts = calls().map(|it| call::verdict(&it.summary).0);
    notes.map(|it| it.tone).chain(verdicts).fold(Tone::Plain, Tone::max)
}

fn said(class: &str, who: &str, words: &str) -> Markup {
    html! { div.said.(class) { b { (who) } (text::long(words)) } }
}

fn of_the_request(step: &StepSummary) -> Vec<Note> {
    let retries = step.retries.iter().map(|why| (Tone::Warn, "Retried", Some(why.clone())));
    let notes = [
        (Tone::Plain, "Sent to the fallback", step.fallback.clone()),
        (Tone::Warn, "Repair: sent without", step.set_aside.clone()),
        (Tone::Warn, "Cache", step.cache_miss.map(|why| why.to_string())),
    ];
    let outcome = [
        (Tone::Bad, "Failed", step.failure.clone()),
        (Tone::Warn, "The reply stops short of its end", step.is_unfinished.then(String::new)),
    ];
    let notes = notes.into_iter().chain(retries).chain(outcome);
    notes.filter_map(|(tone, label, text)| Some(Note::new(tone, label, text?))).collect()
}
