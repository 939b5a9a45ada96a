//! Makes the table that `src/http/listed.rs` reads. Decoding `genai-prices` in the program would take
//! longer than all the rest of its start.
#![allow(clippy::print_stdout, reason = "that is how a build script talks to cargo")]

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "http")]
    {
        let folder = std::env::var_os("OUT_DIR").unwrap_or_default();
        std::fs::write(std::path::Path::new(&folder).join("listed.tsv"), table::of_all_models())?;
    }
    Ok(())
}

/// `genai-prices` shows neither its rates nor its aliases, so both are found by asking it for bills.
#[cfg(feature = "http")]
mod table {
    use std::{
        collections::{BTreeMap, BTreeSet},
        time::{Duration, SystemTime},
    };

    use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage, UsageKey};

    const LONGEST_INPUT: u32 = 10_000_000;

    pub(crate) fn of_all_models() -> String {
        let mut windows = BTreeMap::new();
        for provider in Calculator::bundled().providers() {
            let models = provider.models();
            windows
                .extend(models.map(|model| ((provider.id(), model.id()), model.context_window())));
        }
        let line = |provider: Option<&str>, name: &str| {
            let found = bill(provider, name, [])?;
            let window = windows.get(&(&*found.provider_id, &*found.model_id))?;
            let window = window.map(|it| it.to_string()).unwrap_or_default();
            let tiers = tiers(provider, name).unwrap_or_default();
            Some(format!("{}\t{}\t{window}{tiers}\n", name.to_lowercase(), provider.unwrap_or("")))
        };
        let names: BTreeSet<_> =
            windows.keys().flat_map(|(_, model)| likely_names(model)).collect();
        let of_its_maker =
            names.iter().filter(|it| !only_starts_alike(it)).filter_map(|it| line(None, it));
        let of_a_seller =
            windows.keys().filter_map(|(provider, model)| line(Some(provider), model));
        of_its_maker.chain(of_a_seller).collect()
    }

    /// What the maker may call a model that some provider lists as `id`.
    fn likely_names(id: &str) -> Vec<String> {
        let name = id.rsplit('/').next().unwrap_or(id).to_lowercase();
        let ends = name.match_indices('-').map(|(end, _)| end).chain([name.len()]);
        let starts = ends.map(|end| name[..end].to_owned());
        let aliases = ["latest", "codex", "codex-max", "chat-latest", "preview"]
            .map(|it| format!("{name}-{it}"));
        starts.chain(aliases).chain([id.to_lowercase()]).collect()
    }

    /// Some rules take any name with a model's start, such as that of its dearer `-fast` twin.
    fn only_starts_alike(name: &str) -> bool {
        let model = |name: &str| bill(None, name, []).map(|it| it.model_id);
        let Some((start, _)) = name.rsplit_once('-') else {
            return false;
        };
        model(name).is_some_and(|it| {
            it != name.strip_suffix("-latest").unwrap_or(name)
                && [start, &format!("{name}-other")]
                    .iter()
                    .all(|alike| model(alike).as_ref() == Some(&it))
        })
    }

    /// For each tier, the input that a request must pass, and then its rates.
    fn tiers(provider: Option<&str>, model: &str) -> Option<String> {
        let at = |input| rates(provider, model, input);
        let (mut above, mut rates, last) = (0, at(1)?, at(LONGEST_INPUT)?);
        // A model with no price listed is billed as nothing, and a fee for each request is no rate.
        let is_unpriced = rates.ends_with(" 0") && !model.ends_with(":free");
        if is_unpriced || bill(provider, model, [])?.total_price > 0.0 {
            return None;
        }
        let mut tiers = format!("\t0 {rates}");
        while rates != last {
            let mut dearer = LONGEST_INPUT;
            while dearer - above > 1 {
                let middle = above.midpoint(dearer);
                if at(middle)? == rates { above = middle } else { dearer = middle }
            }
            rates = at(dearer)?;
            tiers += &format!("\t{above} {rates}");
        }
        Some(tiers)
    }

    /// Dollars a million, for input, cached input, cache writes and output.
    fn rates(provider: Option<&str>, model: &str, input: u32) -> Option<String> {
        let input = f64::from(input);
        let with =
            |key, count| bill(provider, model, [(UsageKey::INPUT_TOKENS, input), (key, count)]);
        let plain = with(UsageKey::OUTPUT_TOKENS, input)?;
        let read = with(UsageKey::CACHE_READ_TOKENS, input)?.input_price;
        let written = with(UsageKey::CACHE_WRITE_TOKENS, input)?.input_price;
        let rate = |dollars: f64| ((dollars / input * 1e14).round() / 1e8).to_string();
        Some([plain.input_price, read, written, plain.output_price].map(rate).join(" "))
    }

    fn bill<const N: usize>(
        provider: Option<&str>,
        model: &str,
        usage: [(UsageKey, f64); N],
    ) -> Option<PriceCalculation> {
        let usage = Usage::from(usage);
        let request = PriceRequest::new(model, &usage).with_timestamp(peak_hour_of_today());
        genai_prices::calculate(&provider.into_iter().fold(request, PriceRequest::with_provider_id))
            .ok()
    }

    /// Some providers charge less at some hours, but none at 02:00 UTC.
    fn peak_hour_of_today() -> SystemTime {
        let fixed = std::env::var("SOURCE_DATE_EPOCH").ok().and_then(|it| it.parse().ok());
        let now =
            fixed.unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs()));
        SystemTime::UNIX_EPOCH + Duration::from_secs(now - now % 86_400 + 7_200)
    }
}
