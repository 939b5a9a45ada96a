//! Stands in for a real model. It reacts to a few words, and streams as slowly as a real one.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::sleep;
use turnstep::{
    Capabilities, Citation, Delta, Item, Model, ModelError, ModelErrorKind, Part, Piece, Price,
    Reply, Request, ToolCall, Usage, async_trait,
};

const HELP: &str = "Ask me for sales, a refund, my time zone, a search, a story or a flaky answer.";
const PAUSE: Duration = Duration::from_millis(20);

/// Whether the last flaky answer broke off. Every other attempt at one does.
static HAS_BROKEN: AtomicBool = AtomicBool::new(false);

pub(crate) struct OfflineModel;

#[async_trait]
impl Model for OfflineModel {
    fn name(&self) -> &str {
        "offline"
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_output_tokens = 1_000;
        capabilities.price = Some(Price::per_million(2.0, 10.0));
        capabilities
    }

    /// A request is the conversation's items, one to a line.
    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        if let Piece::Exchange { items, .. } = piece {
            out.extend(items.iter().flat_map(|item| format!("{}\n", json!(item)).into_bytes()));
        }
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let bytes = request.to_vec();
        let items = serde_json::Deserializer::from_slice(&bytes).into_iter::<Item>().flatten();
        let reply: Reply = match items.filter(|item| !matches!(item, Item::World(_))).last() {
            Some(Item::User(text)) if text.contains("flaky") && !HAS_BROKEN.fetch_not(Relaxed) => {
                stream(&Reply::text("Here is my first try"), on_delta).await;
                return Err(ModelError::new(ModelErrorKind::BrokenStream, "the stream broke off"));
            }
            Some(Item::User(text)) => reply_to(&text.to_lowercase()).into_iter().collect(),
            Some(Item::Results(results)) => {
                Reply::text(Vec::from_iter(results.iter().map(|it| it.output.to_text())).join(" "))
            }
            _ => Reply::text(HELP),
        };
        stream(&reply, on_delta).await;
        let input_tokens = (bytes.len() / Capabilities::BYTES_PER_TOKEN) as u64;
        Ok(reply.with_usage(Usage { input_tokens, output_tokens: 50, ..Usage::default() }))
    }
}

fn reply_to(message: &str) -> Vec<Part> {
    let call = |name, arguments: Value| vec![Part::call(ToolCall::new("", name, arguments))];
    let search = ToolCall::new("search", "web_search", json!({ "query": "oldest vase" }));
    let reactions = [
        ("refund", call("refund", json!({ "order": 7, "reason": "It came in two pieces." }))),
        ("time", call("time_zone", json!({}))),
        ("sales", call("sales", json!({}))),
        (
            "search",
            vec![
                Part::ProviderCall { call: search, native: None },
                Part::text("People have made pots for thousands of years."),
                Part::Citation(Citation::new("https://museum.example/pots", "The oldest pots")),
            ],
        ),
        ("story", vec![Part::text("A vase stood on a shelf. ".repeat(20) + "The end.")]),
        ("flaky", vec![Part::text("Here is the whole answer.")]),
    ];
    // The reactions come in the order that the message asks for them.
    let mut asked: Vec<_> = reactions
        .into_iter()
        .filter_map(|(word, parts)| Some((message.find(word)?, parts)))
        .collect();
    asked.sort_by_key(|(position, _)| *position);
    if asked.is_empty() {
        return vec![Part::text(HELP)];
    }
    let thought = Part::Reasoning { text: "I can help with that.".to_owned(), native: None };
    [thought].into_iter().chain(asked.into_iter().flat_map(|(_, parts)| parts)).collect()
}

async fn stream(reply: &Reply, on_delta: &mut (dyn FnMut(Delta) + Send)) {
    let words = |text: &str| Vec::from_iter(text.split_inclusive([' ', ',']).map(str::to_owned));
    let (mut deltas, mut index) = (Vec::new(), 0);
    for part in &reply.parts {
        match part {
            Part::Reasoning { text, .. } => {
                deltas.extend(words(text).into_iter().map(Delta::Reasoning))
            }
            Part::Text { text, .. } => deltas.extend(words(text).into_iter().map(Delta::Text)),
            Part::ProviderCall { call, .. } => deltas.push(Delta::ProviderCall(call.clone())),
            Part::Call { call, .. } => {
                for text in words(&call.arguments) {
                    let (id, name) = (call.id.clone(), call.name.clone());
                    deltas.push(Delta::CallArguments { index, id, name, text });
                }
                index += 1;
            }
            _ => {}
        }
    }
    for delta in deltas {
        sleep(PAUSE).await;
        on_delta(delta);
    }
}
