//! What we know of a model and its host, beyond its window and price.

use crate::Wire;

/// Each row holds for a family of models from a version on.
const MODELS: &[(&str, Version, Fact)] = &[
    ("gpt", (5, 6), Fact::AppendsTools(Wire::Responses)),
    ("gpt", (5, 6), Fact::CachesAtBreakpoints),
    ("claude-opus", (4, 8), Fact::AppendsTools(Wire::Messages)),
    ("claude-sonnet", (5, 5), Fact::AppendsTools(Wire::Messages)),
    ("claude-haiku", (5, 5), Fact::AppendsTools(Wire::Messages)),
    ("claude-fable", (5, 0), Fact::AppendsTools(Wire::Messages)),
    ("claude-mythos", (5, 0), Fact::AppendsTools(Wire::Messages)),
    ("gpt", (4, 1), Fact::StructuresOutput(Wire::Responses)),
    ("gpt", (4, 1), Fact::StructuresOutput(Wire::Chat)),
    ("claude-opus", (4, 5), Fact::StructuresOutput(Wire::Messages)),
    ("claude-sonnet", (4, 5), Fact::StructuresOutput(Wire::Messages)),
    ("claude-haiku", (4, 5), Fact::StructuresOutput(Wire::Messages)),
    ("claude-fable", (5, 0), Fact::StructuresOutput(Wire::Messages)),
    ("claude-mythos", (5, 0), Fact::StructuresOutput(Wire::Messages)),
    ("openai/gpt", (5, 6), Fact::CachesAtBreakpoints),
    ("anthropic/claude", (0, 0), Fact::CachesOnlyIfMarked),
];

/// Each row holds for any model at a host, or at one below it.
const HOSTS: &[(&str, Fact)] = &[
    ("api.openai.com", Fact::TakesCacheKey),
    ("api.openai.com", Fact::TakesBreakpoints),
    ("openai.azure.com", Fact::TakesBreakpoints),
    ("openrouter.ai", Fact::TakesCacheKey),
    ("openrouter.ai", Fact::TakesBreakpoints),
    ("api.deepseek.com", Fact::NeedsReasoning),
];

type Version = (u8, u8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fact {
    /// It takes changes to the tools in the conversation. A name with its maker in front has no such
    /// row, since a gateway that translates might drop them in silence.
    AppendsTools(Wire),
    /// It can be held to a schema for its answer, and still call tools before that.
    StructuresOutput(Wire),
    /// Its cache is read only up to a mark or an earlier request's end, and may lack `instructions`.
    CachesAtBreakpoints,
    /// OpenRouter names Claude so, and caches for it only if it is asked to.
    CachesOnlyIfMarked,
    /// It takes `prompt_cache_key` on Chat too, where some servers refuse a key they do not know.
    TakesCacheKey,
    /// It takes `prompt_cache_breakpoint`.
    TakesBreakpoints,
    /// Each reply must go back with a `reasoning_content`, even one that had none.
    NeedsReasoning,
}

pub(super) struct Known(Vec<Fact>);

impl Known {
    pub(super) fn of(model: &str, host: &str) -> Self {
        let model = model.trim_start_matches('~').to_lowercase();
        let of_model = MODELS.iter().filter(|(family, since, _)| {
            model.strip_prefix(family).is_some_and(|rest| version(rest) >= *since)
        });
        let is_at =
            |name| host.strip_suffix(name).is_some_and(|it| it.is_empty() || it.ends_with('.'));
        let of_host = HOSTS.iter().filter(|(name, _)| is_at(name));
        Self(of_model.map(|row| row.2).chain(of_host.map(|row| row.1)).collect())
    }

    pub(super) fn has(&self, fact: Fact) -> bool {
        self.0.contains(&fact)
    }
}

/// Of `-5.6-sol` or `-5-5`. Longer numbers are dates, or Azure's `35` for 3.5.
fn version(rest: &str) -> Version {
    let numbers = rest.split(['-', '.', '@', ':']).skip(1);
    let mut digits = numbers.map_while(|it| it.parse().ok().filter(|_| it.len() == 1));
    digits.next().map_or((0, 0), |major| (major, digits.next().unwrap_or(0)))
}
