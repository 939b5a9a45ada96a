//! A real Ollama, which `.ci/local-servers` starts. Its model has a window of 8,192 tokens, of which Ollama
//! would use 4,096.

use serde_json::json;
use turnstep::{
    HttpModel, Item, LocalFolder, Part, Provider, Reply, Session, ToolCall, ToolOutput, ToolResult,
    Wire,
};

use crate::support::*;

/// It is given nothing but the URL, as in the README.
fn model() -> HttpModel {
    let host = std::env::var("OLLAMA_HOST").unwrap();
    Provider::new(Wire::Chat, format!("http://{host}/v1")).model("smollm2").unwrap()
}

fn rules(bytes: usize) -> String {
    let rule = |number| {
        format!(
            "Rule {number}: keep every function short, and name each thing after what it does.\n"
        )
    };
    (0..).flat_map(|number| rule(number).into_bytes()).take(bytes).map(char::from).collect()
}

#[tokio::test]
#[ignore = "needs Ollama, with the model that .ci/local-servers makes"]
async fn the_model_gets_the_whole_request_or_the_turn_says_that_it_cannot() {
    let folder = project([("AGENTS.md", &rules(30_000))]);
    let session =
        started(Session::builder(model()).environment(LocalFolder::new(&folder).unwrap())).await;
    assert_eq!(session.preview(None).await.unwrap().turn().capabilities().context_window, 8_192);

    let error = session.prompt("What is the capital of France?").await.unwrap_err();
    assert!(
        format!("{error:?}").ends_with("exceeds the context length (the window is 8192 tokens)")
    );

    write(&folder.path().join("AGENTS.md"), &rules(20_000));
    let answer = session.prompt("What is the capital of France?").await.unwrap();
    assert!(answer.usage.input_tokens > 5_000, "{answer:?}");
}

#[tokio::test]
#[ignore = "needs Ollama, with the model that .ci/local-servers makes"]
async fn tools_calls_and_results_reach_the_model() {
    let call = Part::call(ToolCall::new("c1", "look_up", json!({ "city": "Paris" })));
    let result = ToolResult::new("c1", ToolOutput::text(rules(2_000)));
    let history = [
        Item::User("Look it up.".into()),
        Item::Reply(Reply::from_iter([call])),
        Item::Results(vec![result]),
    ];
    let session =
        started(Session::builder(model()).tool(saying("look_up", "")).history(history)).await;
    let answer = session.prompt("What is the capital of France?").await.unwrap();
    assert!(answer.usage.input_tokens > 500 && !answer.text.is_empty(), "{answer:?}");
}
