//! A tool with one string argument can take raw text.

use serde_json::{Value, json};
use tool_router::Tool;
use turn_core::{FreeForm, Secrets, ToolCall, ToolSpec};

use crate::{call, echo, router, run_call};

fn one_string() -> Value {
    json!({ "properties": { "code": { "type": "string" } }, "required": ["code"] })
}

fn advertised_format(tool: Tool) -> Option<FreeForm> {
    router([tool]).specs()[0].free_form.clone()
}

#[test]
fn raw_text_and_json_both_reach_the_argument() {
    let router = router([echo("t", one_string()).free_form(FreeForm::default())]);
    for text in ["say(\"hi\")\n", r#"{"code":"this is text too"}"#, ""] {
        let expected = json!({ "code": text }).to_string();
        assert_eq!(run_call(&router, &ToolCall::free_form("1", "t", text)).to_text(), expected);
        assert_eq!(call(&router, "t", &expected).to_text(), expected);
    }
}

#[test]
fn only_a_tool_with_one_string_argument_is_free_form() {
    let format = FreeForm::lark("start: /.+/");
    let tool = |schema| echo("t", schema).free_form(format.clone());
    assert_eq!(advertised_format(tool(one_string())), Some(format.clone()));

    let string = json!({ "type": "string" });
    for properties in
        [json!({}), json!({ "a": { "type": "integer" } }), json!({ "a": string, "b": string })]
    {
        assert_eq!(advertised_format(tool(json!({ "properties": properties }))), None);
    }
    let too_large = FreeForm::lark(" ".repeat(32 * 1024 + 1));
    assert_eq!(advertised_format(echo("t", one_string()).free_form(too_large)), None);
}

#[test]
fn the_format_in_a_spec_survives_masking() {
    let key = "sk-test-0123456789abcdefghij";
    let mut spec = ToolSpec::new("t", key, one_string());
    spec.free_form = Some(FreeForm::default());
    let router =
        router([Tool::dynamic(spec, |_, _| async {})]).redacting(Secrets::from_iter([key]));
    assert_eq!(&*router.specs()[0].description, Secrets::MASK);
    assert_eq!(router.specs()[0].free_form, Some(FreeForm::default()));
}

#[test]
fn the_format_is_not_part_of_the_contract() {
    let tool = echo("t", one_string());
    let free_form = tool.clone().free_form(FreeForm::default());
    assert_eq!(router([tool]).contracts(), router([free_form]).contracts());
}
