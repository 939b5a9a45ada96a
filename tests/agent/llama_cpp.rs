//! A real llama.cpp, which `.ci/local-servers` starts with `alternating-roles.jinja` as its template.

use std::sync::Arc;

use serde_json::{Value, json};
use turnstep::{
    Capabilities, Delta, HttpModel, LocalFolder, Model, ModelError, Piece, Provider, Reply,
    Request, Session, Tool, ToolSpec, Wire, async_trait, journal::MemoryJournal,
};

use crate::support::*;

fn model() -> HttpModel {
    let host = std::env::var("LLAMA_CPP_HOST").unwrap();
    Provider::new(Wire::Chat, format!("http://{host}/v1")).model("smollm2").unwrap()
}

fn request(body: &Value) -> Request {
    [body.to_string().into()].into_iter().collect()
}

/// The id of SmolLM2's token `<|im_end|>`.
const END_OF_MESSAGE: u32 = 2;

/// A model this small cannot be asked to call a tool once and then answer. So its first reply is
/// prefilled with the call, and a grammar dictates the later ones. The server still renders every
/// message with its template, and parses the call.
struct Guided(Arc<dyn Model>);

#[async_trait]
impl Model for Guided {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.0.encode(piece, out);
    }

    async fn send(
        &self,
        encoded: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let mut body: Value = serde_json::from_slice(&encoded.to_vec()).unwrap();
        let has_called = body["messages"].as_array().unwrap().iter().any(|it| it["role"] == "tool");
        if has_called {
            body["tool_choice"] = "none".into();
            body["grammar"] = r#"root ::= "Done.""#.into();
        } else {
            let call = r#"<tool_call>{"name": "add_rule", "arguments": {}}</tool_call>"#;
            let prefill = json!({ "role": "assistant", "content": call });
            body["messages"].as_array_mut().unwrap().push(prefill);
            body["logit_bias"] = json!([[END_OF_MESSAGE, 100]]);
        }
        self.0.send(&request(&body), on_delta).await
    }
}

#[tokio::test]
#[ignore = "needs llama.cpp, with the model and the template that .ci/local-servers gives it"]
async fn the_template_rejects_two_user_messages_in_a_row() {
    let message = json!({ "role": "user", "content": "Hi" });
    let body = json!({ "messages": [message, message], "stream": true, "max_tokens": 1 });
    let error = model().send(&request(&body), &mut drop).await.unwrap_err();
    assert!(error.message.contains("must take turns"), "{error}");
}

#[tokio::test]
#[ignore = "needs llama.cpp, with the model and the template that .ci/local-servers gives it"]
async fn a_turn_in_which_a_file_changes_is_accepted() {
    let folder = project([("AGENTS.md", "Be brief.")]);
    let path = folder.path().join("AGENTS.md");
    let spec = ToolSpec::new("add_rule", "Adds a rule.", json!({ "type": "object" }));
    let add_rule = Tool::dynamic(spec, move |_, _| {
        write(&path, "Be brief. Be kind.");
        async { "Added." }
    });
    let model = Guided(model().for_turn(0).await.unwrap().unwrap());
    let journal = MemoryJournal::default();
    let builder = Session::builder(model).system("You edit rules.").tool(add_rule);
    let builder = builder.environment(LocalFolder::new(&folder).unwrap()).journal(journal.clone());
    let session = started(builder).await;

    assert_eq!(session.prompt("Add a rule.").await.unwrap().text, "Done.");
    let second: Value = serde_json::from_slice(&journal.recording().request(2).unwrap()).unwrap();
    let result = second["messages"][3]["content"].as_str().unwrap();
    assert!(result.starts_with("Added.") && result.contains("Be kind."), "{second:#}");

    assert_eq!(session.prompt("Thanks.").await.unwrap().text, "Done.");
}
