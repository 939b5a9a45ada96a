//! Invalid arguments are corrected if they have only one interpretation.

use parking_lot::Mutex;
use serde_json::{Value, json};
use tool_router::{Approval, CallObserver};
use turn_core::{ApprovalRequest, Approver, CallScope, Decision, ToolCall, Turn, async_trait};

use crate::{call, echo, router};

/// Checks that the tool receives `expected` for the argument `written`. `None` means that the call must
/// be refused.
#[track_caller]
fn check(schema: &Value, written: Value, expected: Option<Value>) {
    let tool = echo(
        "t",
        json!({ "type": "object", "properties": { "a": schema }, "$defs": { "n": { "type": "integer" } } }),
    );
    let output = call(&router([tool]), "t", json!({ "a": written }));
    let received = serde_json::from_str::<Value>(&output.to_text()).ok();
    assert_eq!(received, expected.map(|value| json!({ "a": value })), "{written}: {output:?}");
}

fn of_type(kind: &str) -> Value {
    json!({ "type": kind })
}

#[test]
fn a_quoted_value_is_unquoted() {
    for (schema, written, expected) in [
        (of_type("integer"), " 20 ", Some(json!(20))),
        (of_type("integer"), "20.0", Some(json!(20))),
        (of_type("number"), "-0.125", Some(json!(-0.125))),
        (of_type("boolean"), "True", Some(json!(true))),
        (of_type("array"), r#"["a"]"#, Some(json!(["a"]))),
        (of_type("string"), "[1]", Some(json!("[1]"))),
        (json!({ "enum": [1, 2] }), "2", Some(json!(2))),
        (json!({ "$ref": "#/$defs/n" }), "2", Some(json!(2))),
        (json!({ "type": ["string", "integer"] }), "20", Some(json!("20"))),
        (json!({ "anyOf": [of_type("integer"), of_type("null")] }), "20", Some(json!(20))),
        (json!({ "type": "integer", "maximum": 9 }), "20", None),
        (of_type("array"), "a, b", None),
        (of_type("boolean"), "1", None),
    ] {
        check(&schema, written.into(), expected);
    }
    for ambiguous in ["1,500", "1.500", "1.000", "020", "20 EUR", "", "99999999999999999999"] {
        check(&of_type("number"), ambiguous.into(), None);
    }
    assert_eq!(
        call(&router([echo("t", json!({}))]), "t", json!(r#"{"a":1}"#)).to_text(),
        r#"{"a":1}"#
    );
}

#[test]
fn nested_values_are_corrected() {
    let row = json!({ "type": "object", "properties": { "n": of_type("integer"), "a/b": of_type("string"), "s": of_type("string") } });
    let rows = json!({ "anyOf": [{ "type": "array", "items": row }, of_type("null")] });
    let written = json!([{ "n": "1", "a/b": null, "s": "2" }]);
    let expected = Some(json!([{ "n": 1, "s": "2" }]));
    check(&rows, written.to_string().into(), expected.clone());
    check(&rows, written, expected);

    let deep = "[".repeat(40) + &"]".repeat(40);
    check(&of_type("array"), deep.into(), None);
}

#[test]
fn null_is_omitted_only_if_that_keeps_the_meaning() {
    let fields = json!({ "must": of_type("string"), "may": { "$ref": "#/$defs/n" }, "nullable": { "type": ["string", "null"] } });
    let object = json!({ "properties": fields, "required": ["must"], "additionalProperties": of_type("string") });
    check(
        &object,
        json!({ "must": "x", "may": null, "nullable": null }),
        Some(json!({ "must": "x", "nullable": null })),
    );
    check(&object, json!({ "must": null }), None);
    check(&object, json!({ "must": "x", "own_key": null }), None);
    check(&json!({ "items": of_type("string") }), json!(["a", null]), None);
}

#[test]
fn a_union_is_corrected_only_if_it_is_unambiguous() {
    let pair =
        |x, y| json!({ "type": "object", "properties": { "x": of_type(x), "y": of_type(y) } });
    let either = json!({ "anyOf": [pair("integer", "string"), pair("string", "integer")] });
    check(&either, json!({ "x": "1", "y": "2" }), None);
    check(&either, json!({ "x": "1", "y": "two" }), Some(json!({ "x": 1, "y": "two" })));
}

#[tokio::test]
async fn the_observer_and_the_user_see_the_corrected_arguments() {
    struct Shown(&'static Mutex<Vec<String>>);
    impl CallObserver for Shown {
        fn starting(&self, call: &ToolCall) -> Result<(), String> {
            self.0.lock().push(call.arguments.clone());
            Ok(())
        }
    }
    #[async_trait]
    impl Approver for Shown {
        async fn decide(&self, request: &ApprovalRequest) -> Decision {
            self.0.lock().push(request.detail.clone());
            Decision::AllowOnce
        }
    }
    static SHOWN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let tool = echo("t", json!({ "properties": { "a": of_type("integer") } }))
        .needs_approval(Approval::new());
    let router = router([tool.argument_alias("b", "a")]);
    let calls =
        [ToolCall::new("1", "t", json!({ "a": "5" })), ToolCall::new("2", "t", json!({ "b": 5 }))];
    let turn = Turn::builder().approver(Shown(&SHOWN)).build();
    router.run(&calls, &CallScope::new(turn), &Shown(&SHOWN)).await;
    assert_eq!(*SHOWN.lock(), [r#"{"a":5}"#; 4]);
}
