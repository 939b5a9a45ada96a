//! A model's window and price, as `genai-prices` listed them when this was built.

use turn_core::Price;

/// A line has a name, a provider, a window and the price's tiers, with tabs between. It has no
/// provider if the name alone tells the model's maker, and such lines come first.
const TABLE: &str = include_str!(concat!(env!("OUT_DIR"), "/listed.tsv"));

#[derive(Debug, Default)]
pub(super) struct Listed {
    pub(super) window: Option<usize>,
    pub(super) price: Option<Price>,
}

impl Listed {
    /// Of several who sell a model by that name, the one in `host` is taken, or else its maker.
    pub(super) fn of(model: &str, host: &str, caches_for_an_hour: bool) -> Self {
        let model = model.trim_start_matches('~').to_lowercase();
        let names = [Some(&*model), without_date(&model)].into_iter().flatten();
        let facts = names.into_iter().find_map(|name| {
            let rank = |provider: &str| {
                (
                    !host.split(['.', ':']).any(|it| it == provider),
                    !matches!(provider, "" | "openrouter"),
                )
            };
            lines_of(name).min_by_key(|(provider, _)| rank(provider))
        });
        let mut fields = facts.into_iter().flat_map(|(_, facts)| facts.split('\t'));
        let window = fields.next().and_then(|it| it.parse().ok());
        let dearer_ones = |dearer: (u64, Price), (above, price): (u64, Price)| {
            (above, price.above(dearer.0, dearer.1))
        };
        Self {
            window,
            price: fields
                .filter_map(|it| tier(it, caches_for_an_hour))
                .rev()
                .reduce(dearer_ones)
                .map(|it| it.1),
        }
    }
}

fn lines_of(name: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLE.lines().filter_map(move |it| it.strip_prefix(name)?.strip_prefix('\t')?.split_once('\t'))
}

/// A snapshot, such as `-20260921`, `@20260921` or `-2026-09-21`, costs what its model does.
fn without_date(model: &str) -> Option<&str> {
    let at = model.match_indices(['-', '@']).map(|it| it.0).find(|&at| {
        let digits = model[at + 1..].replace('-', "");
        digits.len() == 8
            && digits.starts_with("20")
            && digits.bytes().all(|it| it.is_ascii_digit())
    })?;
    Some(&model[..at])
}

fn tier(text: &str, caches_for_an_hour: bool) -> Option<(u64, Price)> {
    let numbers: Vec<f64> = text.split(' ').filter_map(|it| it.parse().ok()).collect();
    let [above, input, cached, written, output] = numbers.try_into().ok()?;
    // That is Anthropic's rule, and no other provider takes the setting.
    let written = if caches_for_an_hour && written > input { 2.0 * input } else { written };
    Some((
        above as u64,
        Price::per_million(input, output).cached_input(cached).cache_write(written),
    ))
}
