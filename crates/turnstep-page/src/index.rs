//! Links to the Turns and their Steps, with a sign on those that are worth a look.

use maud::{Markup, html};

use crate::{
    note::Tone,
    session::{Session, Step, Turn},
    step, text, turn, world,
};

/// Of a Turn with more Steps than this, a plain one has a link only if it is a tenth or the last.
const MOST_LINKED: usize = 20;

pub(crate) fn index(session: &Session) -> Markup {
    html! {
        nav aria-label="Turns and Steps" {
            ul.legend {
                li { b.sign { "Δ" } "the world changed" }
                li.warn { b { (Tone::Warn.sign()) } "a warning" }
                li.bad { b { (Tone::Bad.sign()) } "refused or failed" }
                li { span.bar { span.cached {} } "cached tokens" }
                li { span.bar { span.fresh {} } "fresh tokens" }
            }
            @for turn in &session.turns { (links(turn)) }
        }
    }
}

fn links(Turn { number, summary, steps, .. }: &Turn) -> Markup {
    let prompt = steps.iter().flat_map(|it| &it.summary.input).chain(&summary.handed_back).next();
    let is_linked = |&(step, place): &(&Step, usize)| {
        let is_a_landmark = step.summary.number.is_multiple_of(10) || place == steps.len();
        steps.len() <= MOST_LINKED
            || is_a_landmark
            || is_news(step)
            || step::tone(step) > Tone::Plain
    };
    html! {
        div.links {
            a.to-turn href={ "#turn-" (number) } {
                b { "Turn " (number) }
                (turn::verdict(summary))
                @if let Some(prompt) = prompt { span.preview { (text::brief(prompt)) } }
            }
            @for (step, _) in steps.iter().zip(1..).filter(is_linked) { (link(step)) }
        }
    }
}

fn link(step: &Step) -> Markup {
    let (number, tone) = (step.summary.number, step::tone(step));
    html! {
        a.to-step.(tone.class()).changed[is_news(step)] href={ "#step-" (number) } {
            (number)
            @if is_news(step) { b.sign { "Δ" } }
            @if tone > Tone::Plain { b { (tone.sign()) } }
        }
    }
}

/// All is new to the first Step, and that is no news.
fn is_news(step: &Step) -> bool {
    step.summary.number > 1 && world::has_changed(step)
}
