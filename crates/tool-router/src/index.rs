//! Searches tools by keyword.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
};

use serde_json::Value;
use turn_core::ToolSpec;

use crate::{Tool, name::is_legal_char, words::for_each_term};

/// BM25's usual parameter for how quickly repeats of a term stop adding to the score.
const K1: f32 = 1.2;
/// BM25's usual parameter for how much a long text lowers the score.
const B: f32 = 0.75;
/// A word in a tool's name counts as much as this many words in its description.
const NAME_WEIGHT: f32 = 3.0;
/// A tool is recommended only if it has at least this share of the best tool's score.
const MIN_SHARE_OF_BEST_SCORE: f32 = 0.25;

/// Finds tools by BM25 over their names, namespaces, descriptions and argument names.
///
/// Building an index reads every tool, so keep the index until the catalog changes.
pub struct ToolIndex {
    /// The tools are sorted by name, so that their order breaks ties.
    tools: Vec<Tool>,
    /// Maps each term to the tools that contain it, each as its position in `tools` and its score.
    postings: HashMap<String, Vec<(usize, f32)>>,
}

impl ToolIndex {
    /// Indexes `tools`. A tool whose schema is unusable is skipped.
    pub fn new(tools: &[Tool]) -> Self {
        let mut usable: Vec<_> =
            tools.iter().filter_map(|tool| Some((tool, tool.wire_spec().ok()?))).collect();
        usable.sort_by(|(a, _), (b, _)| a.name().cmp(b.name()));
        usable.dedup_by(|(a, _), (b, _)| a.ptr_eq(b));

        let mut postings: HashMap<String, Vec<(usize, f32)>> = HashMap::new();
        let mut lengths = vec![0.0; usable.len()];
        for (index, (tool, spec)) in usable.iter().enumerate() {
            for (text, weight) in weighted_texts(tool, spec) {
                for_each_term(text, |term| {
                    lengths[index] += weight;
                    let entries = postings.entry(term).or_default();
                    match entries.last_mut() {
                        Some((last, count)) if *last == index => *count += weight,
                        _ => entries.push((index, weight)),
                    }
                });
            }
        }
        convert_counts_to_scores(&mut postings, &lengths);
        Self { tools: usable.into_iter().map(|(tool, _)| tool.clone()).collect(), postings }
    }

    /// Returns up to `limit` tools that share a term with `query`, sorted by score and then by name.
    ///
    /// Tools that the query names exactly come first. Among those, a match of the advertised name ranks
    /// above a match of the name without its namespace.
    pub fn search(&self, query: &str, limit: usize) -> Vec<Tool> {
        self.hits(query).into_iter().take(limit).map(|hit| hit.tool.clone()).collect()
    }

    /// Like [`search`](Self::search), but for a user's message, which shares words such as "the" with
    /// most tools. A tool that scores far below the best one is left out, unless `message` names it.
    pub fn recommend(&self, message: &str, limit: usize) -> Vec<Tool> {
        let hits = self.hits(message);
        let min_score =
            hits.iter().map(|hit| hit.score).fold(0.0, f32::max) * MIN_SHARE_OF_BEST_SCORE;
        let fits = |hit: &Hit<'_>| hit.score >= min_score || hit.name_matches.contains(&true);
        hits.into_iter().filter(fits).take(limit).map(|hit| hit.tool.clone()).collect()
    }

    /// Returns every tool that matches `query`, best match first.
    fn hits(&self, query: &str) -> Vec<Hit<'_>> {
        // A sorted set makes the order of the additions repeatable, and therefore also their rounding.
        let mut terms = BTreeSet::new();
        for_each_term(query, |term| {
            terms.insert(term);
        });
        let mut scores = vec![0.0; self.tools.len()];
        for (index, score) in terms.iter().filter_map(|term| self.postings.get(term)).flatten() {
            scores[*index] += score;
        }

        let words: HashSet<&str> = query.split(|c| !is_legal_char(c)).collect();
        let is_named = |name: &str| {
            if name.chars().all(is_legal_char) {
                !name.is_empty() && words.contains(name)
            } else {
                query.contains(name)
            }
        };
        let mut hits = Vec::new();
        for (tool, score) in self.tools.iter().zip(scores) {
            let name_matches = [is_named(tool.name()), is_named(&tool.spec().name)];
            if score > 0.0 || name_matches.contains(&true) {
                hits.push(Hit { tool, name_matches, score });
            }
        }
        hits.sort_by(|a, b| b.name_matches.cmp(&a.name_matches).then(b.score.total_cmp(&a.score)));
        hits
    }
}

/// A tool that matches a query.
struct Hit<'a> {
    tool: &'a Tool,
    /// Whether the query contains the advertised name, and the name without its namespace.
    name_matches: [bool; 2],
    score: f32,
}

impl fmt::Debug for ToolIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolIndex").field("tools", &self.tools.len()).finish_non_exhaustive()
    }
}

/// Returns the searchable texts of a tool, each with its weight.
fn weighted_texts<'a>(tool: &'a Tool, wire: &'a ToolSpec) -> impl Iterator<Item = (&'a str, f32)> {
    let properties = wire.schema.get("properties").and_then(Value::as_object);
    let arguments = properties.into_iter().flatten().map(|(name, _)| name.as_str());
    let rest = tool.namespace_name().into_iter().chain([&*wire.description]).chain(arguments);
    [(&*tool.spec().name, NAME_WEIGHT)].into_iter().chain(rest.map(|text| (text, 1.0)))
}

/// Replaces each weighted count in `postings` with its BM25 score. `lengths` has each tool's total.
fn convert_counts_to_scores(postings: &mut HashMap<String, Vec<(usize, f32)>>, lengths: &[f32]) {
    let tool_count = lengths.len() as f32;
    let mean_length = lengths.iter().sum::<f32>() / tool_count;
    for entries in postings.values_mut() {
        let match_count = entries.len() as f32;
        let rarity = ((tool_count - match_count + 0.5) / (match_count + 0.5)).ln_1p();
        for (index, count) in entries {
            let damping = K1 * (1.0 - B + B * lengths[*index] / mean_length);
            *count = rarity * *count * (K1 + 1.0) / (*count + damping);
        }
    }
}
