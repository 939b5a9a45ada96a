//! The document around the Turns.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use turnstep::Usage;

use crate::{
    figures::{duration, grouped},
    index::index,
    session::Session,
    turn::{Anchors, turns},
};

/// Nothing is loaded, run or sent, even if some text should ever get through as markup.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

pub(crate) fn page(session: &Session) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "turnstep session " (session.id) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                a.skip href="#turns" { "Skip the index" }
                header.session {
                    h1 { "turnstep " span.quiet { "session " code { (session.id) } } }
                    (totals(session))
                }
                (index(session))
                main #turns {
                    (turns(session, Anchors::With))
                    @if session.turns.is_empty() { p.quiet { "This session has no Turn yet." } }
                }
            }
        }
        "\n"
    }
}

fn totals(session: &Session) -> Markup {
    let turns = || session.turns.iter().map(|turn| &turn.summary);
    let calls =
        || session.steps().flat_map(|step| &step.calls).flat_map(|it| it.with_script_calls());
    let usage: Usage = turns().map(|turn| turn.usage).sum();
    let millis = turns().filter_map(|turn| turn.duration_ms).reduce(u64::saturating_add);
    let count = |count: usize| Some(grouped(count as u64));
    let counted = |figure: String| (usage.tokens() > 0).then_some(figure);
    let totals = [
        ("Turns", count(turns().count())),
        ("Steps", count(session.steps().count())),
        ("Calls", count(calls().count())),
        ("Refused or failed", count(calls().filter(|it| it.summary.is_error).count())),
        ("Tokens", counted(grouped(usage.tokens()))),
        ("Input cached", counted(format!("{:.1}%", 100.0 * usage.cached_share()))),
        ("Cost", usage.cost_usd.map(|cost| cost.to_string())),
        ("Time", millis.map(duration)),
    ];
    html! {
        dl.totals {
            @for (name, figure) in totals {
                @if let Some(figure) = figure { div { dt { (name) } dd { (figure) } } }
            }
        }
    }
}
