//! Counts, times and tokens.

use jiff::Timestamp;
use maud::{Markup, html};
use turnstep::Usage;

/// The input of a request as a bar, in which `full` tokens are the whole width.
pub(crate) fn bar(usage: Usage, full: u64) -> Markup {
    let width = |tokens: u64| format!("width:{:.1}%", 100.0 * tokens as f64 / full.max(1) as f64);
    html! {
        span.bar aria-hidden="true" {
            span.cached style=(width(usage.cached_tokens)) {}
            span.fresh style=(width(fresh(usage))) {}
        }
    }
}

/// The same in words, with the output and the cost.
pub(crate) fn tokens(usage: Usage) -> String {
    if usage.tokens() == 0 {
        return "no tokens counted".to_owned();
    }
    let [cached, fresh, written, out] =
        [usage.cached_tokens, fresh(usage), usage.cache_write_tokens, usage.output_tokens]
            .map(grouped);
    let written = (usage.cache_write_tokens > 0).then(|| format!(" ({written} put in the cache)"));
    let about = if usage.is_estimate { "about " } else { "" };
    let cost = usage.cost_usd.map(|cost| format!(" · {about}{cost}"));
    let [written, cost] = [written, cost].map(Option::unwrap_or_default);
    format!("{cached} cached · {fresh} fresh{written} · {out} out{cost}")
}

fn fresh(usage: Usage) -> u64 {
    usage.input_tokens.saturating_sub(usage.cached_tokens)
}

/// A count with a comma before each three digits.
pub(crate) fn grouped(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1_000), count % 1_000),
    }
}

pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as u64), if count == 1 { "" } else { "s" })
}

pub(crate) fn duration(millis: u64) -> String {
    let (seconds, minutes) = (millis / 1_000, millis / 60_000);
    match seconds {
        0 => format!("{millis} ms"),
        1..60 => format!("{seconds}.{} s", millis % 1_000 / 100),
        60..3_600 if seconds.is_multiple_of(60) => format!("{minutes} min"),
        60..3_600 => format!("{minutes} min {} s", seconds % 60),
        _ => format!("{} h {} min", minutes / 60, minutes % 60),
    }
}

/// In UTC, since the page may be read far from where it was made.
pub(crate) fn clock(millis: u64) -> String {
    let time = i64::try_from(millis).ok().and_then(|it| Timestamp::from_millisecond(it).ok());
    time.map(|it| it.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()).unwrap_or_default()
}
