use std::future::ready;

use model_wire::{Provider, Wire};
use serde_json::json;
use turn_core::{Model, RotatingKey};

use crate::{
    events::{block, block_delta, call, say, sse, stop, text},
    server::{Answer, End, KEY, Server, WIRES, ask, exchange},
};

#[tokio::test]
async fn a_key_is_masked_wherever_the_deltas_split_it() {
    let said = format!("sk-{KEY} é sk-te");
    for wire in WIRES {
        for (at, _) in said.char_indices() {
            let stream = say(wire, &[&said[..at], &said[at..]]);
            let outcome = exchange(wire, Answer::stream(stream)).await;
            assert_eq!(outcome.text, "sk-[redacted] é sk-te", "{wire} {at}");
            assert_eq!(outcome.result.unwrap().to_text(), outcome.text);
        }
    }
}

#[tokio::test]
async fn arguments_are_given_as_they_were_written() {
    for wire in WIRES {
        let arguments = format!(r#"{{"a":"{KEY}"}}"#);
        let stream = call(wire, "c1", &arguments) + &stop(wire);
        let reply = exchange(wire, Answer::stream(stream)).await.result.unwrap();
        assert_eq!(reply.calls().next().unwrap().arguments, arguments);
    }
}

#[tokio::test]
async fn a_key_survives_neither_in_thinking_nor_across_blocks() {
    let (start, end) = KEY.split_at(5);
    let stream = sse(&[
        block(0, json!({ "type": "thinking", "thinking": start, "signature": "s" })),
        block_delta(0, json!({ "thinking": end })),
        block(1, json!({ "type": "text", "text": start })),
        block(2, json!({ "type": "text", "text": end })),
    ]);
    let outcome = exchange(Wire::Messages, Answer::stream(stream + &stop(Wire::Messages))).await;
    assert_eq!((&*outcome.reasoning, &*outcome.text), ("[redacted]", "[redacted]"));
    assert!(!format!("{outcome:?}").contains(end), "{outcome:?}");
}

#[tokio::test]
async fn no_piece_of_a_key_shows_in_an_error() {
    let escaped = format!(r#"{{"error":{{"why":"{}"}}}}"#, KEY.replace('/', "\\/"));
    let mut answers = vec![
        Answer::new(401, &escaped),
        Answer::stream(format!("data: {escaped}\n\n")),
        Answer::stream(sse(&[json!({ "choices": KEY })])),
        Answer::new(401, format!("bad key {}", &KEY[..12])).end(End::Drop),
        Answer::stream(text(Wire::Chat, &[&KEY[..12]])),
        Answer::new(302, "").header("location", &format!("/{KEY}")),
    ];
    // One of these has the key just where a long message is cut.
    answers.extend((530..570).map(|length| Answer::new(401, "x".repeat(length) + KEY)));
    for answer in answers {
        let outcome = exchange(Wire::Chat, answer).await;
        assert!(outcome.result.is_err() && !format!("{outcome:?}").contains("sk-"), "{outcome:?}");
    }
}

#[test]
fn keys_in_headers_and_urls_are_secrets_and_debug_shows_none() {
    let provider = Provider::new(Wire::Chat, "http://me:hidden-password@127.0.0.1:1/v1")
        .api_key("hidden-api-key\n")
        .secret_header("x-tenant", "hidden-tenant")
        .header("X-Auth-Token", "hidden-token")
        .header("x-title", "an ordinary value")
        .query_param("key", "hidden-query")
        .query_param("api-version", "2025-04-01-preview");
    let model = provider.model("m").unwrap();
    let secrets = model.secrets();
    let mut secrets = Vec::from_iter(secrets.iter().map(|it| it.trim_start_matches("hidden-")));
    secrets.sort_unstable();
    assert_eq!(secrets, ["api-key", "password", "query", "tenant", "token"]);
    assert!(!format!("{provider:?} {model:?}").contains("hidden"));
}

#[tokio::test]
async fn a_redirect_to_another_origin_is_not_followed() {
    let elsewhere = Server::start([Answer::stream(say(Wire::Messages, &["Hello"]))]).await;
    let answer = Answer::new(307, "").header("location", &elsewhere.url);
    let outcome = ask(&Server::start([answer]).await.model(Wire::Messages)).await;
    assert!(elsewhere.seen().is_empty());
    assert!(outcome.message().starts_with(&format!("redirects to {};", elsewhere.url)));
}

/// Gives these keys in turn, and fails after the last.
fn rotating<const N: usize>(keys: [&'static str; N]) -> RotatingKey {
    let keys = parking_lot::Mutex::new(keys.into_iter());
    RotatingKey::new(move || {
        ready(keys.lock().next().map(str::to_owned).ok_or("the vault is shut"))
    })
}

#[tokio::test]
async fn a_rotating_key_is_asked_for_at_each_attempt_and_once_more_after_a_401() {
    let [old, new, newer] = ["token-0000001", "token-0000002", "token-0000003"];
    for wire in WIRES {
        let refusal =
            || Answer::new(401, json!({ "error": { "message": format!("bad {newer}") } }));
        let echo = || Answer::stream(say(wire, &[old, " ", new]));
        let server = Server::start([refusal(), echo(), refusal()]).await;
        let key = rotating([old, new, newer, newer]);
        let model = server.provider(wire).rotating_key(key).model("m").unwrap();

        assert_eq!(ask(&model).await.text, "[redacted] [redacted]");
        assert!(ask(&model).await.message().ends_with("bad [redacted]"));
        let shut = ask(&model).await.result.unwrap_err();
        assert!(shut.is_retryable() && shut.message.ends_with("the vault is shut"), "{shut}");

        let sent = server.seen().into_iter().map(|it| {
            it.headers.get("x-api-key").unwrap_or_else(|| &it.headers["authorization"]).clone()
        });
        assert_eq!(sent.map(|it| it.replace("Bearer ", "")).collect::<Vec<_>>(), [old, new, newer]);
    }
}
