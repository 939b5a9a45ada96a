//! Tools get legal, stable names, and a call to an unknown name gets advice.

use std::collections::HashSet;

use insta::assert_snapshot;
use proptest::prelude::*;
use serde_json::json;
use tool_router::{Router, Tool};
use turn_core::Capabilities;

use crate::{call, echo, router, seeded};

fn named(namespace: Option<&str>, name: &str) -> Tool {
    let tool = echo(name, json!({}));
    match namespace {
        Some(namespace) => tool.namespace(namespace),
        None => tool,
    }
}

/// Lists the tools that `router` offers, and then those that it dropped.
fn listing(router: &Router) -> String {
    let kept =
        router.tools().iter().map(|tool| format!("{} <- {}\n", tool.name(), tool.spec().name));
    let dropped =
        router.dropped().iter().map(|tool| format!("no {}: {}\n", tool.name, tool.reason));
    kept.chain(dropped).collect()
}

#[test]
fn illegal_names_get_stable_replacements() {
    let long = "long".repeat(17);
    assert_snapshot!(listing(&router([
        named(Some("mcp__a__b"), "c"),
        named(Some("mcp__a"), "b__c"),
        named(Some("mcp__files"), "fs.read file"),
        named(Some("mcp__天気"), "予報"),
        named(Some(&long), "read"),
        named(Some("mcp__files"), &long),
    ])), @"
    longlonglonglonglonglonglonglonglonglonglongl__read_b2e60b01ddde <- read
    mcp____tool_7b9a2a38cdce <- 予報
    mcp__a__b__c <- c
    mcp__a__b__c_bf30fb477949 <- b__c
    mcp__files__fs_read_file_e9ebb2b996a5 <- fs.read file
    mcp__files__longlonglonglonglonglonglonglonglonglon_d1c1c51d6ff7 <- longlonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglong
    ");
}

#[test]
fn name_conflicts_are_resolved_by_namespace_and_identity() {
    let same = named(None, "same");
    assert_snapshot!(listing(&router([
        named(Some("a"), "b"),
        named(None, "a__b"),
        same.clone().namespace("n"),
        same.namespace("n"),
        named(None, "twin"),
        named(None, "twin"),
    ])), @"
    a__b <- a__b
    n__same <- same
    no a__b: a tool with no namespace has this name
    no twin: several tools have this name, so a call to it would be ambiguous
    ");
}

#[test]
fn the_tool_limit_drops_namespaced_tools_first() {
    let mut capabilities = Capabilities::default();
    capabilities.max_tools = Some(2);
    let tools =
        [named(Some("a"), "y"), named(None, "z"), named(Some("a"), "x"), echo("b", json!(false))];
    assert_snapshot!(listing(&Router::new(tools, &capabilities)), @"
    a__x <- x
    z <- z
    no a__y: the provider takes at most 2 tools
    no b: its schema cannot match an object
    ");
}

#[test]
fn an_unknown_name_gets_advice() {
    let router =
        router([named(Some("mcp__fs"), "read_file"), named(None, "shell"), echo("bad", json!(7))])
            .with_deferred([named(None, "later")].into());
    let names = ["read_file", "Shel", "later", "bad", &"q".repeat(100_000)];
    assert_snapshot!(names.map(|name| call(&router, name, "").to_text()).join("\n"), @"
    The call was not run: there is no tool named `read_file`. Did you mean `mcp__fs__read_file`?
    The call was not run: there is no tool named `Shel`. Did you mean `shell`?
    The call was not run: `later` is not loaded. Load it with `tool_search` first, then call it.
    The call was not run: `bad` is not available, because its schema has an invalid `schema`: 7.
    The call was not run: there is no tool named `qqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqq...`. The tools are `mcp__fs__read_file`, `shell`.
    ");
}

/// Generates pairs of an optional namespace and a name.
fn identities() -> impl Strategy<Value = Vec<(Option<String>, String)>> {
    let part = || prop_oneof![4 => "[a_]{0,4}", 1 => "[a._ é]{0,3}", 1 => "a{60,70}"];
    prop::collection::vec((prop::option::of(part()), part()), 0..24)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn advertised_names_are_legal_and_unique(identities in identities()) {
        let mut seen = HashSet::new();
        for (namespace, name) in identities.into_iter().collect::<HashSet<_>>() {
            let wire_name = named(namespace.as_deref(), &name).name().to_owned();
            prop_assert!((1..=64).contains(&wire_name.len()));
            prop_assert!(wire_name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b)));
            prop_assert!(seen.insert((namespace.is_some(), wire_name)));
        }
    }

    #[test]
    fn the_order_of_the_tools_has_no_effect(
        (first, second) in identities().prop_flat_map(|list| (Just(list.clone()), Just(list).prop_shuffle())),
        limit in prop::option::of(0..12usize),
    ) {
        let mut capabilities = Capabilities::default();
        capabilities.max_tools = limit;
        let [first, second] = [first, second].map(|identities| {
            let tools = identities.iter().map(|(namespace, name)| named(namespace.as_deref(), name));
            Router::new(tools, &capabilities)
        });
        prop_assert_eq!(listing(&first), listing(&second));
        prop_assert!(first.specs().is_sorted_by(|a, b| a.name < b.name));
    }
}
