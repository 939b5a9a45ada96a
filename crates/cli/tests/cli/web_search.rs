//! Tests the config key `web_search`, and what the CLI shows of a search.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::*;

fn block(index: usize, block: Value) -> Value {
    json!({ "type": "content_block_start", "index": index, "content_block": block })
}

fn stop(reason: &str, searches: u64) -> [Value; 2] {
    let usage =
        json!({ "input_tokens": 10, "server_tool_use": { "web_search_requests": searches } });
    [
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

fn offers_a_search(bench: &Bench) -> bool {
    bench.model.follow(|_, _| say("Hello."));
    bench.run(&["run", "Hi"]);
    bench.model.requests().pop().unwrap().has(r#""type":"web_search"#)
}

#[test]
fn a_search_that_pauses_is_continued_cited_and_paid_for() {
    let bench = Bench::on("messages");
    let prices = "model_prices.scripted = { input = 1_000, output = 0, web_search = 0.03 }";
    bench.configure(&format!("web_search = \"live\"\n{prices}"));
    let search = json!({ "type": "server_tool_use", "id": "s1", "name": "web_search", "input": { "query": "oslo" } });
    let result = json!({ "type": "web_search_tool_result", "tool_use_id": "s1", "content": [] });
    let citations = json!([{ "url": "https://weather.example", "title": "Oslo\u{1b}[2J" }]);
    let text = json!({ "type": "text", "text": "It snows.", "citations": citations });
    bench.model.will([
        stream_of([block(0, search.clone())].into_iter().chain(stop("pause_turn", 0))),
        stream_of([block(0, result), block(1, text)].into_iter().chain(stop("end_turn", 1))),
    ]);
    assert_snapshot!(format!("{}{}", bench.run(&["run", "Weather?"]), bench.run(&["show", "last"])), @r"
    $ turnstep run Weather?
    It snows.
    [stderr]
    source: https://weather.example Oslo\u{1b}[2J
    [exit 0]
    $ turnstep show last
    session [ID]: 20 tokens in (0% cached), 0 out, 1 search, $0.05

    turn 1: scripted, [TIME], 20 tokens in (0% cached), 0 out, 1 search, $0.05, N ms
      step 1: 10 tokens in (0% cached), 0 out, $0.01, N ms
        world  added environment local, added permissions, added note date
        user   Weather?
      step 2: 10 tokens in (0% cached), 0 out, 1 search, $0.04, N ms
        model  It snows.
    [exit 0]
    ");
    let last_message =
        bench.model.request(2).json()["messages"].as_array().unwrap().last().cloned();
    assert_eq!(last_message, Some(json!({ "role": "assistant", "content": [search] })));
}

#[test]
fn a_project_needs_trust_to_turn_it_on_and_none_to_turn_it_off() {
    let bench = Bench::new();
    assert!(!offers_a_search(&bench));
    bench.write(".turnstep/config.toml", "web_search = \"live\"");
    assert!(!offers_a_search(&bench));
    bench.trust();
    assert!(offers_a_search(&bench));

    let bench = Bench::new();
    bench.configure("web_search = \"live\"");
    assert!(offers_a_search(&bench));
    bench.write(".turnstep/config.toml", "web_search = \"disabled\"");
    assert!(!offers_a_search(&bench));
}

#[test]
fn codexs_cached_mode_stays_offline_and_a_model_without_a_search_is_named() {
    let bench = Bench::new();
    bench.configure("web_search = \"cached\"");
    assert!(!offers_a_search(&bench));
    bench.configure(
        "web_search = \"live\"\nmodel_fallbacks = [{ model = \"m\", model_provider = \"ollama\" }]",
    );
    assert!(offers_a_search(&bench));

    let bench = Bench::on("chat");
    bench.configure("web_search = \"live\"");
    assert_snapshot!(bench.run(&["run", "Hi"]), @"
    $ turnstep run Hi
    [stderr]
    error: [ROOT]/home/config.toml:4: `web_search`: `scripted` has no web search here; it needs a provider that offers one on Responses or Messages
    [exit 2]
    ");
}
