//! An argument can have other names, which are accepted but not advertised.

use insta::assert_snapshot;
use serde_json::{Value, json};
use tool_router::Tool;

use crate::{call, echo, router};

fn plain() -> Tool {
    let properties = json!({ "count": { "type": "integer" } });
    echo(
        "t",
        json!({ "properties": properties, "required": ["count"], "additionalProperties": false }),
    )
}

fn aliased() -> Tool {
    plain().argument_alias("n", "count").argument_alias("number", "count")
}

#[test]
fn an_alias_is_renamed_before_validation() {
    let router = router([aliased()]);
    let result = |arguments: Value| call(&router, "t", arguments).to_text();
    for arguments in [
        json!({ "n": 1 }),
        json!({ "number": "1" }),
        json!({ "n": 1, "count": 1 }),
        json!({ "n": 1, "count": null, "number": null }),
    ] {
        assert_eq!(result(arguments), r#"{"count":1}"#);
    }
    assert!(result(json!({ "n": "x" })).contains("/count: "));
    assert_snapshot!(result(json!({ "n": 1, "count": 2 })), @"The call was not run: the argument `count` has different values under two names. Send only `count`.");
    assert!(result(json!({ "n": 1, "number": 2 })).contains("two names"));
}

#[test]
fn an_alias_changes_neither_the_spec_nor_the_contract() {
    let [plain, aliased] = [plain(), aliased()].map(|tool| router([tool]));
    assert_eq!(plain.specs(), aliased.specs());
    assert_eq!(plain.contracts(), aliased.contracts());
}
