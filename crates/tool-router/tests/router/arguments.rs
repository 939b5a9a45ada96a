//! Arguments are parsed and validated, and each refusal says what to correct.

use insta::assert_snapshot;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tool_router::{Json, Router, Tool};

use crate::{call, echo, router, sorted};

/// Calls the tool `t` with each case, and returns one line for each result.
fn transcript(router: &Router, cases: &[&str]) -> String {
    let line = |case: &&str| format!("{case:.70} => {}\n", call(router, "t", case).to_text());
    cases.iter().map(line).collect()
}

#[test]
fn arguments_must_be_one_object_or_nothing() {
    let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    let router = router([echo("t", json!({}))]);
    assert!(!call(&router, "t", nested(32)).is_error);
    assert_eq!(["", " \n", "null"].map(|nothing| call(&router, "t", nothing).to_text()), ["{}"; 3]);
    let cases = ["[1]", r#""no""#, r#"{"a":"#, "{}{}", &nested(33)];
    assert_snapshot!(transcript(&router, &cases), @r#"
    [1] => The call was not run: the arguments must be a JSON object, not an array.
    "no" => The call was not run: the arguments must be a JSON object, not a string.
    {"a": => The call was not run: the arguments are not valid JSON (EOF while parsing a value at line 1 column 5). Send one JSON object.
    {}{} => The call was not run: the arguments are not valid JSON (trailing characters at line 1 column 3). Send one JSON object.
    {"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a": => The call was not run: the arguments are nested more than 32 levels deep.
    "#);
}

#[test]
fn a_number_that_would_lose_precision_is_refused() {
    assert_snapshot!(transcript(&router([echo("t", json!({}))]), &[
        r#"{"n":[18446744073709551615,-9223372036854775808,0.1,0.10000000000000001,2.50E3]}"#,
        r#"{"s":"\"18446744073709551616"}"#,
        r#"{"s":"\\","n":18446744073709551616}"#,
        r#"{"n":-9223372036854775809}"#,
        r#"{"n":9007199254740993.0}"#,
        r#"{"n":1e-400}"#,
    ]), @r#"
    {"n":[18446744073709551615,-9223372036854775808,0.1,0.1000000000000000 => {"n":[18446744073709551615,-9223372036854775808,0.1,0.1,2500.0]}
    {"s":"\"18446744073709551616"} => {"s":"\"18446744073709551616"}
    {"s":"\\","n":18446744073709551616} => The call was not run: the number 18446744073709551616 does not fit in 64 bits and would lose precision. Round it, or send it as a string if the tool accepts one.
    {"n":-9223372036854775809} => The call was not run: the number -9223372036854775809 does not fit in 64 bits and would lose precision. Round it, or send it as a string if the tool accepts one.
    {"n":9007199254740993.0} => The call was not run: the number 9007199254740993.0 does not fit in 64 bits and would lose precision. Round it, or send it as a string if the tool accepts one.
    {"n":1e-400} => The call was not run: the number 1e-400 does not fit in 64 bits and would lose precision. Round it, or send it as a string if the tool accepts one.
    "#);
}

#[test]
fn a_number_is_found_after_any_string() {
    let router = router([echo("t", json!({}))]);
    for string in [r"\ud83d\ude00", r"\u0000\/\b", "\u{2028}// '"] {
        let output =
            call(&router, "t", format!(r#"{{"s":"{string}","n":[-0.0e+0,18446744073709551616]}}"#));
        assert!(output.to_text().contains("18446744073709551616 does not fit"), "{output:?}");
    }
}

#[test]
fn violations_have_paths_and_stay_short() {
    let router = router([echo(
        "t",
        json!({
            "properties": {
                "mode": { "enum": ["a", "b", "c", "d", "e"] },
                "ids": { "items": { "type": "integer" } },
                "page": { "anyOf": [{ "type": "object", "required": ["size"] }, { "type": "null" }] },
            },
            "required": ["mode"],
        }),
    )]);
    let huge = json!({ "ids": ["x".repeat(100_000)] }).to_string();
    let many = json!({ "ids": vec![true; 1000], "mode": "a" }).to_string();
    let cases = [r#"{"mode":"z","page":{}}"#, r#"{"mode":"a","page":1}"#, &huge, &many];
    assert_snapshot!(transcript(&router, &cases), @r#"
    {"mode":"z","page":{}} => The call was not run: the arguments do not fit the tool's schema.
    - /mode: must be one of ["a","b","c","d","e"]
    - /page: "size" is a required property
    {"mode":"a","page":1} => The call was not run: the arguments do not fit the tool's schema.
    - /page: 1 is not of type "object"; or /page: 1 is not of type "null"
    {"ids":["xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx => The call was not run: the arguments do not fit the tool's schema.
    - "mode" is a required property
    - /ids/0: the value is not of type "integer"
    {"ids":[true,true,true,true,true,true,true,true,true,true,true,true,tr => The call was not run: the arguments do not fit the tool's schema.
    - /ids/0: true is not of type "integer"
    - /ids/1: true is not of type "integer"
    - /ids/2: true is not of type "integer"
    - /ids/3: true is not of type "integer"
    - /ids/4: true is not of type "integer"
    - /ids/5: true is not of type "integer"
    - /ids/6: true is not of type "integer"
    - /ids/7: true is not of type "integer"
    - and more
    "#);
}

#[test]
fn a_typed_tool_receives_decoded_arguments() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Args {
        /// How many.
        count: u32,
        title: Option<std::net::Ipv4Addr>,
    }
    let router = router([Tool::typed("t", "", |args: Args, _| async { Json(args) })]);
    assert_snapshot!(sorted(&router.tools()[0].spec().schema), @r#"{"properties":{"count":{"description":"How many.","format":"uint32","minimum":0,"type":"integer"},"title":{"format":"ipv4","type":["string","null"]}},"required":["count"],"type":"object"}"#);
    assert_snapshot!(transcript(&router, &[
        r#"{"count":5.0}"#,
        r#"{"count":5.5}"#,
        r#"{"count":4294967296}"#,
        r#"{"count":1,"title":"x"}"#,
    ]), @r#"
    {"count":5.0} => {"count":5,"title":null}
    {"count":5.5} => The call was not run: the arguments do not fit the tool's schema.
    - /count: 5.5 is not of type "integer"
    {"count":4294967296} => The call was not run: the tool cannot take these arguments: count: invalid value: integer `4294967296`, expected u32.
    {"count":1,"title":"x"} => The call was not run: the tool cannot take these arguments: title: invalid IPv4 address syntax.
    "#);
}

#[test]
fn a_derived_schema_is_advertised_without_noise_and_enforced_in_full() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    enum Order {
        Newest,
        Oldest,
    }
    #[derive(Deserialize, Serialize, JsonSchema)]
    enum Target {
        Id(u64),
        Name(String),
    }
    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Args {
        count: usize,
        #[serde(default)]
        format: Option<f64>,
        order: Option<Order>,
        /// What to find.
        target: Option<Target>,
        #[schemars(range(min = 1))]
        page: Option<u8>,
        gaps: Option<Vec<Option<i32>>>,
    }
    let typed = Tool::typed("t", "", |_: Args, _| async { "ran" });
    let dynamic = router([echo("t", Value::clone(&typed.spec().schema))]);
    let router = router([typed]);
    assert_snapshot!(sorted(&router.specs()[0].schema), @r#"{"properties":{"count":{"type":"integer"},"format":{"type":"number"},"gaps":{"items":{"type":["integer","null"]},"type":"array"},"order":{"enum":["Newest","Oldest"],"type":"string"},"page":{"maximum":255,"minimum":1,"type":"integer"},"target":{"description":"What to find.","oneOf":[{"additionalProperties":false,"properties":{"Id":{"type":"integer"}},"required":["Id"],"type":"object"},{"additionalProperties":false,"properties":{"Name":{"type":"string"}},"required":["Name"],"type":"object"}]}},"required":["count"],"type":"object"}"#);

    let nulls = json!({ "count": 0, "format": null, "order": null, "target": null });
    assert_eq!(call(&router, "t", nulls).to_text(), "ran");
    assert!(call(&router, "t", json!({ "count": -1 })).to_text().contains("less than the minimum"));
    // The digest covers the original schema, so a call that an earlier release paused still runs.
    assert_eq!(router.contracts(), dynamic.contracts());
    assert!(sorted(&dynamic.specs()[0].schema).contains(r#""format":"uint""#));
}

#[test]
fn a_unit_type_takes_no_arguments() {
    let router = router([Tool::typed("t", "", |(), _| async { "ran" })]);
    assert_eq!(call(&router, "t", "{}").to_text(), "ran");
}
