//! Schemas are adapted for providers, and are still enforced in full.

use std::sync::Arc;

use insta::assert_snapshot;
use proptest::prelude::*;
use serde_json::{Map, Value, json};
use tool_router::Approval;
use turn_core::ToolSpec;

use crate::{call, echo, router, seeded, sorted};

/// Checks that `schema` accepts `good` and rejects each of `bad`, and returns its advertised form.
#[track_caller]
fn check(schema: Value, good: Value, bad: &[Value]) -> String {
    let router = router([echo("t", schema)]);
    assert_eq!(router.dropped(), []);
    assert_eq!(call(&router, "t", &good).to_text(), good.to_string());
    for bad in bad {
        let text = call(&router, "t", bad).to_text();
        assert!(text.contains("do not fit") && text.len() < 4096, "{bad} returned {text}");
    }
    sorted(&router.specs()[0].schema)
}

/// Returns a schema with `length` definitions. `link` builds each one from a reference to the next.
fn chain(length: usize, link: impl Fn(Value) -> Value) -> Value {
    let reference = |index| json!({ "$ref": format!("#/$defs/d{index}") });
    let mut table: Map<_, _> =
        (0..length).map(|index| (format!("d{index}"), link(reference(index + 1)))).collect();
    table.insert(format!("d{length}"), json!({ "type": "integer" }));
    json!({ "properties": { "a": reference(0) }, "$defs": table })
}

fn nest(depth: usize, key: &str, leaf: Value) -> Value {
    (0..depth).fold(leaf, |inner, _| json!({ key: inner }))
}

#[test]
fn a_plain_schema_is_shared_and_data_is_not_mistaken_for_keywords() {
    let data = json!({ "$ref": "#/nowhere", "type": "array" });
    let tool = echo(
        "t",
        json!({
            "properties": {
                "$ref": { "const": data, "default": data, "enum": [data], "examples": [data] },
                "definitions": { "type": "string" },
            },
            "type": "object",
        }),
    );
    let router = router([tool.clone().namespace("n")]);
    assert!(Arc::ptr_eq(&router.specs()[0].schema, &tool.spec().schema));
    assert_eq!(router.tools()[0].wire_size(), json!(router.specs()[0]).to_string().len());
}

#[test]
fn modifiers_share_the_wire_form() {
    let tool = echo("t", json!({}));
    let router = router([tool.clone().namespace("n").needs_approval(Approval::new()), tool]);
    assert!(Arc::ptr_eq(&router.specs()[0].schema, &router.specs()[1].schema));
    assert_snapshot!(sorted(&router.specs()[0].schema), @r#"{"properties":{},"type":"object"}"#);
}

#[test]
fn a_union_at_the_root_is_flattened_and_still_enforced() {
    let schema = json!({
        "allOf": [{ "$ref": "#/definitions/Base" }],
        "oneOf": [
            { "properties": { "op": { "const": "get" }, "id": {} }, "required": ["op", "id"] },
            { "properties": { "op": { "const": "all" } }, "required": ["op"], "description": "Lists." },
            { "type": "null" },
        ],
        "definitions": { "Base": { "properties": { "tags": { "type": "array" } } } },
    });
    let bad = [json!({ "op": "get" }), json!({ "op": "all", "tags": 1 })];
    assert_snapshot!(check(schema, json!({ "op": "all" }), &bad), @r#"{"description":"Use one of these forms (`?` is optional):\n- {id, op: \"get\"}\n- {op: \"all\"} Lists.","properties":{"id":{},"op":{"anyOf":[{"const":"get"},{"const":"all"}]},"tags":{"items":{},"type":"array"}},"required":["op"],"type":"object"}"#);
}

#[test]
fn recursion_is_described_and_still_enforced() {
    let schema = json!({
        "$ref": "#/$defs/Node",
        "$defs": { "Node": {
            "type": "object",
            "properties": { "next": { "$ref": "#/$defs/Node", "description": "The rest." } },
        }},
    });
    let (good, bad) = (nest(31, "next", json!({})), nest(31, "next", json!(1)));
    assert_snapshot!(check(schema, good, &[bad]), @r#"{"properties":{"next":{"description":"The rest.\nA value of `Node`, with the same shape as the one that encloses it.","type":"object"}},"type":"object"}"#);
}

#[test]
fn every_kind_of_local_reference_is_followed() {
    let schema = json!({
        "$id": "https://example.invalid/tools/t.json",
        "properties": {
            "a": { "$ref": "#/$defs/a~1b%20c" },
            "b": { "$ref": "#flag" },
            "c": { "$ref": "inner.json" },
            "d": { "$ref": "https://example.invalid/tools/t.json#/properties/a" },
        },
        "$defs": {
            "a/b c": { "type": "integer" },
            "x": { "$anchor": "flag", "type": "boolean" },
            "y": { "$id": "inner.json", "$ref": "#/$defs/x", "$defs": { "x": { "type": "string" } } },
        },
    });
    let good = json!({ "a": 1, "b": true, "c": "", "d": 1 });
    assert_snapshot!(check(schema, good, &[json!({ "c": true })]), @r#"{"properties":{"a":{"type":"integer"},"b":{"type":"boolean"},"c":{"type":"string"},"d":{"type":"integer"}},"type":"object"}"#);
}

#[test]
fn old_drafts_keep_their_meaning() {
    let schema = json!({
        "$schema": "http://json-schema.org/draft-04/schema#",
        "properties": {
            "n": { "minimum": 0, "exclusiveMinimum": true },
            "m": { "$ref": "#/properties/n", "maximum": 1 },
            "pair": { "items": [{ "type": "string" }], "additionalItems": false },
        },
        "dependencies": { "x": ["n"], "y": { "required": ["m"] } },
    });
    let bad = [json!({ "n": 0 }), json!({ "pair": ["", 1] }), json!({ "x": 1 }), json!({ "y": 1 })];
    assert_snapshot!(check(schema, json!({ "m": 5, "pair": [""] }), &bad), @r#"{"dependentRequired":{"x":["n"]},"dependentSchemas":{"y":{"required":["m"]}},"properties":{"m":{"exclusiveMinimum":0},"n":{"exclusiveMinimum":0},"pair":{"items":false,"prefixItems":[{"type":"string"}]}},"type":"object"}"#);
}

#[test]
fn unambiguous_mistakes_in_a_schema_are_corrected() {
    let schema = json!({
        "description": null,
        "properties": {
            "a": { "type": "Int", "required": true, "maximum": "9", "examples": 3 },
            "b": { "type": "string", "nullable": true, "format": "uri", "pattern": "^(?!x)" },
            "c": { "type": "object", "properties": [], "required": ["k", "k"] },
            "d": true,
        },
    });
    let bad = [json!({}), json!({ "a": 10 }), json!({ "a": 1, "b": "x" })];
    assert_snapshot!(check(schema, json!({ "a": 1, "b": null }), &bad), @r#"{"properties":{"a":{"maximum":9,"type":"integer"},"b":{"format":"uri","pattern":"^(?!x)","type":["string","null"]},"c":{"properties":{},"required":["k"],"type":"object"},"d":{}},"required":["a"],"type":"object"}"#);
}

#[test]
fn only_the_tool_with_an_unusable_schema_is_dropped() {
    let property = |schema| json!({ "properties": { "a": schema } });
    let mut often = chain(4, |next| json!({ "allOf": vec![next; 6] }));
    often["prefixItems"] = vec![often["properties"]["a"].clone(); 400].into();
    let router = router([
        echo("fine", nest(63, "additionalProperties", json!({}))),
        echo("deep", nest(64, "additionalProperties", json!({}))),
        echo("large", json!({ "description": "x".repeat(256 * 1024) })),
        echo("string", json!({ "anyOf": [{ "type": "string" }, { "enum": [1] }] })),
        echo("type", property(json!({ "type": "strang" }))),
        echo("pattern", property(json!({ "pattern": "(" }))),
        echo("remote", property(json!({ "$ref": "https://example.invalid/a.json" }))),
        echo("dangling", property(json!({ "$ref": "#/$defs/gone" }))),
        echo("cycle", json!({ "anyOf": [{ "$ref": "#" }] })),
        echo("doubling", chain(6, |next| json!({ "allOf": vec![next; 6] }))),
        echo("stacked", chain(8, |next| nest(15, "items", next))),
        echo("long", chain(3000, |next| next)),
        echo("often", often),
    ]);
    assert_eq!(call(&router, "fine", "").to_text(), "{}");
    let reasons = router.dropped().iter().map(|tool| format!("{}: {}\n", tool.name, tool.reason));
    assert_snapshot!(reasons.collect::<String>(), @r#"
    cycle: its schema's references loop, go too deep or multiply too far
    dangling: its schema refers to `#/$defs/gone`, which is not part of it
    deep: its schema is nested more than 64 levels deep
    doubling: its schema's references loop, go too deep or multiply too far
    large: its schema is larger than 256 KiB
    long: its schema's references loop, go too deep or multiply too far
    often: its schema's references loop, go too deep or multiply too far
    pattern: its schema does not compile: "(" is not a "regex"
    remote: its schema refers to `https://example.invalid/a.json`, which is not part of it
    stacked: its schema's references loop, go too deep or multiply too far
    string: its schema cannot match an object
    type: its schema has an invalid `type`: "strang"
    "#);
}

#[test]
fn references_that_multiply_or_run_long_stay_cheap() {
    let (good, bad) = (nest(31, "a", json!({})), [nest(31, "a", json!(1))]);
    let object = |properties| json!({ "type": "object", "properties": properties });
    for schema in [
        chain(60, |next| object(json!({ "a": next, "b": next, "c": next }))),
        chain(300, |next| (0..13).fold(next, |inner, _| object(json!({ "a": inner })))),
        chain(2500, |next| object(json!({ "a": next }))),
        chain(
            40,
            |next| json!({ "allOf": [object(json!({ "a": next })), object(json!({ "a": next }))] }),
        ),
        chain(
            40,
            |next| json!({ "anyOf": [object(json!({ "a": next })), object(json!({ "a": next, "b": {} }))] }),
        ),
        chain(40, |next| {
            let half = object(json!({ "a": next }));
            json!({ "anyOf": [half, half], "unevaluatedProperties": false })
        }),
        (0..14)
            .fold(object(json!({ "a": { "$ref": "#" } })), |inner, _| json!({ "anyOf": [inner] })),
    ] {
        assert!(check(schema, good.clone(), &bad).len() < 48 * 1024);
    }
}

/// Generates schemas that are mostly valid, although some keywords have values of the wrong type.
fn schemas() -> impl Strategy<Value = Value> {
    let one_of = |words: &'static str| prop::sample::select(words.split(' ').collect::<Vec<_>>());
    let data = prop::sample::select(vec![
        json!(null),
        json!(true),
        json!(0),
        json!(-1.5),
        json!("a"),
        json!("object"),
        json!("array"),
        json!([]),
        json!(["a", "a"]),
        json!({}),
        json!({ "a": ["b"] }),
    ]);
    let plain = one_of(
        "type required enum const minimum exclusiveMinimum multipleOf minItems pattern nullable \
         dependencies dependentRequired $id $anchor description examples uniqueItems properties items",
    );
    let leaf = prop_oneof![
        4 => (plain, data).prop_map(|(keyword, value)| json!({ keyword: value })),
        1 => one_of("# #/$defs/a #/properties/a").prop_map(|to| json!({ "$ref": to })),
        1 => any::<bool>().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 3, move |inner| {
        let keyword = prop_oneof![
            (
                one_of(
                    "not if then items additionalItems additionalProperties unevaluatedProperties"
                ),
                inner.clone()
            ),
            (
                one_of("allOf anyOf oneOf items"),
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from)
            ),
            (
                one_of("properties $defs dependencies"),
                inner.prop_map(|schema| json!({ "a": schema }))
            ),
        ];
        prop::collection::vec(keyword, 1..4).prop_map(Value::from_iter)
    })
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_schema_that_is_kept_compiles_and_is_valid_for_providers(schema in schemas()) {
        let router = router([echo("t", schema.clone())]);
        prop_assert_eq!(router.specs().len() + router.dropped().len(), 1);
        let Some(ToolSpec { schema: wire, .. }) = router.specs().first() else { return Ok(()) };

        prop_assert!(jsonschema::draft202012::meta::is_valid(wire), "{wire}");
        prop_assert!(wire["type"] == "object" && wire["properties"].is_object());
        for keyword in ["allOf", "anyOf", "oneOf", "enum", "not"] {
            prop_assert!(wire.get(keyword).is_none());
        }
        prop_assert!(!wire.to_string().contains("$ref"));

        // If the schema needed no correction, the router must agree with the `jsonschema` crate.
        let reference = jsonschema::draft202012::new(&schema).ok();
        let reference = reference.filter(|_| !["nullable", "dependencies"].iter().any(|keyword| schema.to_string().contains(keyword)));
        for arguments in [json!({}), json!({ "a": 0 }), json!({ "a": { "a": ["a"] }, "b": null })] {
            let output = call(&router, "t", &arguments);
            prop_assert!(!output.is_error || output.to_text().contains("do not fit"), "{output:?}");
            if let Some(reference) = &reference {
                prop_assert_eq!(!output.is_error, reference.is_valid(&arguments));
            }
        }
    }
}
