//! All of a session's text stays text.

use std::hash::{DefaultHasher, Hash, Hasher};

use proptest::{
    collection::vec,
    prelude::*,
    sample::select as one_of,
    test_runner::{Config, RngSeed, TestRunner},
};
use scraper::Node;
use serde_json::Value;
use turnstep::journal::{Record, Recording};
use turnstep_text::escape_controls;

use crate::{
    sessions::{PLACES, rich},
    support::*,
};

#[tokio::test]
async fn hostile_text_reads_back_from_each_place() {
    let main = texts(&parse(&page(&rich(HOSTILE).await)), "main").concat();
    for place in PLACES {
        assert!(main.contains(&format!("{place}{}", escape_controls(HOSTILE))), "{place}");
    }
}

/// A text and its twin with no markup must give the same tree, whichever strings they are put in.
#[tokio::test]
async fn any_text_in_any_place_stays_text() {
    let recording = rich("").await;
    let pieces = [HOSTILE, "<", "</", ">", "\"", "'", "&", "&amp;", "<!--", "<b>", " ", "\n", "\r"];
    let piece = prop_oneof![
        one_of(pieces.to_vec()).prop_map(String::from),
        any::<char>().prop_map(String::from)
    ];
    let cases = (vec(piece, 1..8).prop_map(|it| it.concat()), any::<u64>());
    let config = Config {
        max_shrink_iters: 64,
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |(text, choice)| {
        let [hostile, twin] =
            [&text, &tame(&text)].map(|it| page(&with_text(&recording, it, choice)));
        prop_assert!(escape_controls(&hostile) == hostile, "an active character got through");
        prop_assert!(tree(&hostile) == tree(&twin), "the trees differ");
        Ok(())
    });
    outcome.unwrap();
}

/// A backslash stands for a quote, since JSON makes two characters of either.
fn tame(text: &str) -> String {
    text.replace(['<', '>', '&', '\''], "~").replace('"', "\\")
}

/// Each node in order, with its depth.
fn tree(page: &str) -> Vec<(usize, String)> {
    let shown = |node: &Node| match node {
        Node::Text(text) => tame(text),
        other => format!("{other:?}"),
    };
    // A parser may frown on a character such as U+FFFF, but keeps it as text.
    let document = scraper::Html::parse_document(page);
    document
        .tree
        .root()
        .descendants()
        .map(|it| (it.ancestors().count(), shown(it.value())))
        .collect()
}

/// Adds `text` to three in four of the strings. Equal ones stay equal, so ids still match.
fn with_text(recording: &Recording, text: &str, choice: u64) -> Recording {
    let is_chosen = |string: &str| {
        let mut hasher = DefaultHasher::new();
        (choice, string).hash(&mut hasher);
        !hasher.finish().is_multiple_of(4)
    };
    let edit = |record: &Record| {
        let mut json = serde_json::to_value(record).unwrap();
        for (pointer, string) in strings(&json, "").into_iter().filter(|it| is_chosen(&it.1)) {
            *json.pointer_mut(&pointer).unwrap() = format!("{string} {text}").into();
            // The name of a variant is no place for text.
            if serde_json::from_value::<Record>(json.clone()).is_err() {
                *json.pointer_mut(&pointer).unwrap() = string.into();
            }
        }
        serde_json::from_value(json).unwrap()
    };
    Recording::new(recording.records().iter().map(edit).collect())
}

/// Each string in `value`, with its JSON pointer.
fn strings(value: &Value, at: &str) -> Vec<(String, String)> {
    let below = |key: &str, value| strings(value, &format!("{at}/{}", key.replace('/', "~1")));
    match value {
        Value::String(string) => vec![(at.to_owned(), string.clone())],
        Value::Array(all) => {
            all.iter().zip(0..).flat_map(|(it, n)| below(&n.to_string(), it)).collect()
        }
        Value::Object(all) => all.iter().flat_map(|(key, it)| below(key, it)).collect(),
        _ => Vec::new(),
    }
}
