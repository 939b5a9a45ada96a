use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
};

use serde_json::Value;
use turn_core::ToolSpec;

use crate::{Tool, name::is_legal_char, words::for_each_term};

/// BM25's usual constants: how soon repeats stop counting, and how much length does.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// A word of a tool's name counts as this many of its description.
const NAME_WEIGHT: f32 = 3.0;

/// Finds tools by BM25 over their names, namespaces, descriptions and argument names.
///
/// Building one reads every tool, so keep it until the catalog changes.
pub struct ToolIndex {
    /// Sorted by name, so that a tool's place breaks ties.
    tools: Vec<Tool>,
    /// For each term, the place of each tool that has it and the score that it earns there.
    postings: HashMap<String, Vec<(usize, f32)>>,
}

impl ToolIndex {
    /// Indexes `tools`, but for any whose schema keeps it out of every router.
    pub fn new(tools: &[Tool]) -> Self {
        let mut usable: Vec<_> =
            tools.iter().filter_map(|tool| Some((tool, tool.wire_spec().ok()?))).collect();
        usable.sort_by(|(a, _), (b, _)| a.name().cmp(b.name()));
        usable.dedup_by(|(a, _), (b, _)| a.ptr_eq(b));

        let mut postings: HashMap<String, Vec<(usize, f32)>> = HashMap::new();
        let mut lengths = vec![0.0; usable.len()];
        for (place, (tool, spec)) in usable.iter().enumerate() {
            for (text, weight) in fields(tool, spec) {
                for_each_term(text, |term| {
                    lengths[place] += weight;
                    let holders = postings.entry(term).or_default();
                    match holders.last_mut() {
                        Some((last, count)) if *last == place => *count += weight,
                        _ => holders.push((place, weight)),
                    }
                });
            }
        }
        turn_counts_into_scores(&mut postings, &lengths);
        Self { tools: usable.into_iter().map(|(tool, _)| tool.clone()).collect(), postings }
    }

    /// At most `limit` tools that share a term with `query`, best first and then by name.
    ///
    /// A tool that the query names exactly comes before any other: first by its advertised name,
    /// then by its name without the namespace.
    pub fn search(&self, query: &str, limit: usize) -> Vec<Tool> {
        // A sorted set fixes the order of the additions, and so their rounding.
        let mut terms = BTreeSet::new();
        for_each_term(query, |term| _ = terms.insert(term));
        let mut scores = vec![0.0; self.tools.len()];
        for (place, score) in terms.iter().filter_map(|term| self.postings.get(term)).flatten() {
            scores[*place] += score;
        }

        let words: HashSet<&str> = query.split(|c| !is_legal_char(c)).collect();
        let is_named = |name: &str| {
            if name.chars().all(is_legal_char) {
                !name.is_empty() && words.contains(name)
            } else {
                query.contains(name)
            }
        };
        let mut found: Vec<_> = std::iter::zip(&self.tools, scores)
            .map(|(tool, score)| {
                ((is_named(tool.name()), is_named(&tool.spec().name)), score, tool)
            })
            .filter(|(named, score, _)| *named != (false, false) || *score > 0.0)
            .collect();
        found.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        found.into_iter().take(limit).map(|(.., tool)| tool.clone()).collect()
    }
}

impl fmt::Debug for ToolIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolIndex").field("tools", &self.tools.len()).finish_non_exhaustive()
    }
}

fn fields<'a>(tool: &'a Tool, wire: &'a ToolSpec) -> impl Iterator<Item = (&'a str, f32)> {
    let properties = wire.schema.get("properties").and_then(Value::as_object);
    let arguments = properties.into_iter().flatten().map(|(name, _)| name.as_str());
    let rest = tool.namespace_name().into_iter().chain([&*wire.description]).chain(arguments);
    [(&*tool.spec().name, NAME_WEIGHT)].into_iter().chain(rest.map(|text| (text, 1.0)))
}

fn turn_counts_into_scores(postings: &mut HashMap<String, Vec<(usize, f32)>>, lengths: &[f32]) {
    let tools = lengths.len() as f32;
    let mean_length = lengths.iter().sum::<f32>() / tools;
    for holders in postings.values_mut() {
        let held = holders.len() as f32;
        let rarity = ((tools - held + 0.5) / (held + 0.5)).ln_1p();
        for (place, count) in holders {
            let damping = K1 * (1.0 - B + B * lengths[*place] / mean_length);
            *count = rarity * *count * (K1 + 1.0) / (*count + damping);
        }
    }
}
