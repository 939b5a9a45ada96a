use model_wire::ScriptedModel;
use serde_json::json;
use turn_core::{
    Delta, Head, Item, Model, ModelError, ModelErrorKind, Part, Reply, Request, ToolCall,
    ToolOutput, ToolResult, ToolSpec,
};

#[tokio::test]
async fn the_script_plays_in_order_and_then_says_that_it_is_spent() {
    let thought = Part::Reasoning { text: "Hmm".into(), native: None };
    let model = ScriptedModel::new()
        .call("f", json!({}))
        .cut("Hel")
        .fail(ModelError::new(ModelErrorKind::Unavailable, "busy"))
        .reply([thought].into_iter().collect())
        .say("Hello")
        .call("g", json!({ "a": 1 }));
    let request = Request::encode(&model, Head::default(), &[]);
    let (mut deltas, mut results) = (Vec::new(), Vec::new());
    for _ in 0..7 {
        results.push(model.clone().send(&request, &mut |delta| deltas.push(delta)).await);
    }

    let calls = Vec::from_iter(results.iter().flatten().flat_map(Reply::calls).cloned());
    assert_eq!(
        calls,
        [ToolCall::new("call_1", "f", "{}"), ToolCall::new("call_2", "g", r#"{"a":1}"#)]
    );
    let errors = results.iter().filter_map(|result| result.as_ref().err());
    assert_eq!(
        Vec::from_iter(errors.map(|error| (error.is_retryable(), &*error.message))),
        [
            (true, "the scripted stream broke off"),
            (true, "busy"),
            (false, "the script has no answer left for request 7"),
        ]
    );
    let text = |text: &str| Delta::Text(text.into());
    assert_eq!(deltas, [text("Hel"), Delta::Reasoning("Hmm".into()), text("Hello")]);
    assert_eq!(model.requests().len(), 7);
}

#[tokio::test]
async fn a_request_is_read_back_from_its_bytes() {
    let model = ScriptedModel::new().then(|request| async move { Ok(Reply::text(request.system)) });
    let tools = [ToolSpec::new("f", "Does it.", json!({}))];
    let results = |id: &str| vec![ToolResult::new(id, ToolOutput::text(""))];
    let items = [
        Item::World("Monday".into()),
        Item::Results(results("old")),
        Item::Results(results("new")),
        Item::World("Tuesday".into()),
    ];
    let head = Head { system: "Be brief.", tools: &tools, ..Head::default() };
    let request = Request::encode(&model, head, &items);
    assert_eq!(model.send(&request, &mut drop).await, Ok(Reply::text("Be brief.")));

    let seen = &model.requests()[0];
    assert_eq!((&seen.items[..], &seen.bytes), (&items[..], &request.to_vec()));
    assert_eq!((seen.tool("f"), seen.tool("g")), (Some(&tools[0]), None));
    assert_eq!(seen.last_results(), results("new"));
    assert_eq!(seen.world(), ["Monday", "Tuesday"]);
    assert!(json!(seen).get("bytes").is_none());
}
