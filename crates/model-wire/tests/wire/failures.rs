use std::time::{Duration, SystemTime};

use model_wire::Wire;
use serde_json::{Value, json};
use turn_core::ModelErrorKind::{self, *};

use crate::{
    events::{call, rich, say, sse, stop, stop_for, text},
    server::{Answer, End, Server, WIRES, ask, exchange},
};

/// Errors that say what they are, with the status that each usually has.
fn errors() -> Vec<(u16, Value, ModelErrorKind)> {
    let invalid = |message| json!({ "type": "invalid_request_error", "message": message });
    let spent = json!({ "error_code": "enforced_spend_limit_reached" });
    vec![
        (400, invalid("no such field"), Rejected),
        (400, invalid("prompt is too long: 9 tokens > 8 maximum"), ContextOverflow),
        (400, invalid("Your credit balance is too low"), QuotaSpent),
        (400, json!("This model's Maximum context length is 8"), ContextOverflow),
        (400, json!({ "code": "context_length_exceeded" }), ContextOverflow),
        (400, json!({ "code": 400, "type": "exceed_context_size_error" }), ContextOverflow),
        (
            400,
            invalid("The input token count (9) exceeds the maximum number of tokens allowed (8)"),
            ContextOverflow,
        ),
        (
            400,
            invalid("The input (9 tokens) is longer than the model's context length (8 tokens)"),
            ContextOverflow,
        ),
        (400, invalid("Your request exceeded model token limit: 8"), ContextOverflow),
        (400, invalid("Range of input length should be [1, 8]"), ContextOverflow),
        (400, invalid("Prompt exceeds max length"), ContextOverflow),
        (400, json!("the input length exceeds the context length"), ContextOverflow),
        (
            400,
            json!({ "code": 400, "metadata": { "raw": json!({ "error": invalid("prompt is too long") }).to_string() } }),
            ContextOverflow,
        ),
        (413, json!({ "type": "request_too_large" }), TooLarge),
        (413, json!({ "code": 413 }), TooLarge),
        (400, json!({ "code": "content_filter" }), Filtered),
        (400, json!({ "code": "cyber_policy" }), SafetyStop),
        (
            403,
            json!({ "type": "invalid_request_error", "code": "misalignment_policy_violation" }),
            SafetyStop,
        ),
        (403, json!({ "code": 403, "message": "Your input was flagged" }), Filtered),
        (400, json!({ "code": "tool_use_failed", "type": "invalid_request_error" }), BadCall),
        (500, json!("error parsing tool call: raw='{'"), BadCall),
        (500, json!({ "code": 500, "message": "image input is not supported" }), Rejected),
        (401, json!({ "type": "invalid_request_error", "code": "invalid_api_key" }), Unauthorized),
        (403, json!({ "type": "permission_error" }), Unauthorized),
        (400, json!({ "code": 400, "message": "Please pass a valid API key." }), Unauthorized),
        (402, json!({ "code": 402 }), QuotaSpent),
        (429, json!({ "type": "insufficient_quota" }), QuotaSpent),
        (429, json!({ "code": "insufficient_quota" }), QuotaSpent),
        (429, json!({ "code": "credit_balance_exhausted" }), QuotaSpent),
        (429, json!({ "code": "project_spend_limit_exceeded" }), QuotaSpent),
        (429, json!({ "code": "organization_usage_limit_exceeded" }), QuotaSpent),
        (429, json!({ "type": "rate_limit_error", "details": spent }), QuotaSpent),
        (429, json!({ "code": "rate_limit_exceeded" }), Unavailable),
        (408, json!({ "code": "408" }), Unavailable),
        (409, json!("busy"), Unavailable),
        (529, json!({ "type": "overloaded_error" }), Unavailable),
    ]
}

#[tokio::test]
async fn an_error_has_one_kind_however_it_comes() {
    for wire in WIRES {
        for (status, error, kind) in errors() {
            let body = json!({ "error": error });
            let named = json!({ "type": "error", "error": error });
            let after_text = |event| text(wire, &["So"]) + &sse(&[event]) + &stop(wire);
            let answers = [
                Answer::new(status, &body),
                Answer::stream(format!("\n {body}")),
                Answer::stream(after_text(body)),
                Answer::stream(after_text(named)),
            ];
            for (case, answer) in answers.into_iter().enumerate() {
                // Once the reply has begun, a passing fault counts against the retries of streams.
                let kind = if case >= 2 && kind == Unavailable { BrokenStream } else { kind };
                assert_eq!(
                    exchange(wire, answer).await.kind(),
                    Some(kind),
                    "{wire} {case} {error}"
                );
            }
        }
    }
}

#[tokio::test]
async fn responses_has_its_own_ways_to_fail() {
    let response = json!({ "error": { "code": "context_length_exceeded" } });
    let begun =
        json!({ "type": "response.output_item.added", "item": { "type": "function_call" } });
    for (event, kind) in [
        (json!({ "type": "response.failed", "response": response }), ContextOverflow),
        (json!({ "type": "response.completed", "response": response }), ContextOverflow),
        (json!({ "type": "error", "code": "insufficient_quota" }), QuotaSpent),
        (json!({ "type": "response.incomplete", "response": {} }), Unfinished),
        (
            json!({ "type": "response.completed", "response": { "status": "incomplete" } }),
            Unfinished,
        ),
        (begun, BrokenStream),
    ] {
        let answer = Answer::stream(sse(std::slice::from_ref(&event)) + &stop(Wire::Responses));
        assert_eq!(exchange(Wire::Responses, answer).await.kind(), Some(kind), "{event}");
    }
}

#[tokio::test]
async fn a_reply_that_was_stopped_is_no_answer() {
    for (wire, reason, kind) in [
        (Wire::Responses, "max_output_tokens", [Truncated, CallTruncated]),
        (Wire::Responses, "content_filter", [Filtered; 2]),
        (Wire::Responses, "new_reason", [Unfinished; 2]),
        (Wire::Chat, "length", [Truncated, CallTruncated]),
        (Wire::Chat, "content_filter", [Filtered; 2]),
        (Wire::Chat, "content_filter: RECITATION", [Filtered; 2]),
        (Wire::Chat, "error", [BrokenStream; 2]),
        (Wire::Chat, "MALFORMED_FUNCTION_CALL", [BadCall; 2]),
        (Wire::Chat, "new_reason", [Unfinished; 2]),
        (Wire::Messages, "max_tokens", [Truncated, CallTruncated]),
        (Wire::Messages, "model_context_window_exceeded", [ContextOverflow; 2]),
        (Wire::Messages, "refusal", [Filtered; 2]),
        (Wire::Messages, "new_reason", [Unfinished; 2]),
    ] {
        let words = text(wire, &["So"]);
        for (start, kind) in [words.clone(), words + &call(wire, "c1", "{}")].into_iter().zip(kind)
        {
            let answer = Answer::stream(start + &stop_for(wire, reason));
            assert_eq!(exchange(wire, answer).await.kind(), Some(kind), "{wire} {reason}");
        }
    }
    for (wire, reason) in [(Wire::Chat, "tool_calls"), (Wire::Messages, "tool_use")] {
        let answer = Answer::stream(text(wire, &["I will look."]) + &stop_for(wire, reason));
        assert_eq!(exchange(wire, answer).await.kind(), Some(BadCall), "{wire}");
    }
}

#[tokio::test]
async fn a_reply_that_was_cut_still_says_what_it_cost() {
    for wire in WIRES {
        let cut = rich(wire)
            .replace(r#":"tool_calls""#, r#":"length""#)
            .replace(r#"reason":"tool_use""#, r#"reason":"max_tokens""#);
        let cut = cut.replace(
            r#""incomplete_details":null"#,
            r#""incomplete_details":{"reason":"max_output_tokens"}"#,
        );
        let error = exchange(wire, Answer::stream(cut)).await.result.unwrap_err();
        assert_eq!(
            (error.kind, error.usage.input_tokens, error.usage.output_tokens),
            (CallTruncated, 100, 7)
        );
    }
}

#[tokio::test]
async fn a_wait_inside_a_stream_is_obeyed() {
    for (error, millis) in [
        (
            json!({ "message": "Rate limit reached. Please try again in 11.054s. Thanks." }),
            Some(11_054),
        ),
        (json!({ "message": "Try again in 28ms." }), Some(28)),
        (json!({ "message": "Please try again in 1m2.5s" }), Some(62_500)),
        (json!({ "message": "Please retry after 7 seconds." }), Some(7_000)),
        (json!({ "message": "Busy", "retry_after": 3 }), Some(3_000)),
        (json!({ "message": "Try again in a while, or in 3 days." }), None),
    ] {
        for wire in WIRES {
            let answer = Answer::stream(sse(&[json!({ "type": "error", "error": error })]));
            let failure = exchange(wire, answer).await.result.unwrap_err();
            assert_eq!(
                (failure.kind, failure.retry_after.map(|it| it.as_millis())),
                (Unavailable, millis),
                "{error}"
            );
        }
    }
}

#[tokio::test]
async fn an_error_about_a_setting_is_told_from_one_about_the_conversation() {
    let quoting =
        format!("1 validation error for {}: the temperature is 20", "messages.3.".repeat(5));
    for (status, error, is_about_content) in [
        (404, json!("model 'm' not found"), false),
        (400, json!({ "code": "model_not_found" }), false),
        (400, json!({ "param": "seed" }), false),
        (400, json!("max_tokens: 32000 > 8192, which is the maximum"), false),
        (401, json!("no"), false),
        (503, json!("no"), false),
        (400, json!({ "param": "input[3].output" }), true),
        (404, json!("No endpoints found that support image input"), true),
        (400, json!(quoting), true),
        (403, json!("no"), true),
        (500, json!("no"), true),
    ] {
        let outcome = exchange(Wire::Chat, Answer::new(status, json!({ "error": error }))).await;
        assert_eq!(
            outcome.result.unwrap_err().may_be_about_content,
            is_about_content,
            "{status} {error}"
        );
    }
}

#[tokio::test]
async fn a_completed_response_that_used_up_its_limit_was_cut() {
    for (output_tokens, kind) in [(19, None), (20, Some(CallTruncated))] {
        let response = json!({ "usage": { "output_tokens": output_tokens } });
        let stream = sse(&[json!({ "type": "response.completed", "response": response })]);
        let server = Server::start([Answer::stream(stream)]).await;
        let limit = [("max_output_tokens".to_owned(), json!(20))].into_iter().collect();
        let model = server.provider(Wire::Responses).extra_body(limit).model("m").unwrap();
        assert_eq!(ask(&model).await.kind(), kind);
    }
}

#[tokio::test]
async fn a_stream_cut_at_any_byte_is_broken() {
    for wire in WIRES {
        let whole = say(wire, &["é"]);
        // The last event that is needed counts as soon as its JSON is whole.
        for length in 0..whole.rfind('}').unwrap() {
            let end = if length % 5 == 0 { End::Drop } else { End::Clean };
            let answer = Answer::stream(&whole.as_bytes()[..length]).end(end);
            assert_eq!(exchange(wire, answer).await.kind(), Some(BrokenStream), "{wire} {length}");
        }
        let only_done = Answer::stream("data: [DONE]\n\n");
        assert_eq!(exchange(wire, only_done).await.kind(), Some(BrokenStream), "{wire}");
    }
}

#[tokio::test]
async fn x_should_retry_is_obeyed_unless_a_retry_is_hopeless() {
    for (status, body, should_retry, kind) in [
        (400, "", "true", Unavailable),
        (503, "", "false", Rejected),
        (401, "", "true", Unauthorized),
        (429, r#"{"error":{"code":"insufficient_quota"}}"#, "true", QuotaSpent),
    ] {
        let answer = Answer::new(status, body).header("x-should-retry", should_retry);
        assert_eq!(exchange(Wire::Chat, answer).await.kind(), Some(kind), "{status}");
    }
}

#[tokio::test]
async fn the_wait_is_read_in_each_of_its_forms() {
    async fn wait(millis: &str, after: &str) -> Option<u128> {
        let answer =
            Answer::new(429, "").header("retry-after-ms", millis).header("retry-after", after);
        let error = exchange(Wire::Chat, answer).await.result.unwrap_err();
        error.retry_after.map(|wait| wait.as_millis())
    }
    assert_eq!(wait("250", "9").await, Some(250));
    assert_eq!(wait("soon", "1.5").await, Some(1500));
    assert_eq!(wait("", "Sun, 06 Nov 1994 08:49:37 GMT").await, Some(0));
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    assert!((3_500_000..=3_600_000).contains(&wait("", &in_an_hour).await.unwrap()));
    for nonsense in ["-1", "NaN", "1e400"] {
        assert_eq!(wait(nonsense, nonsense).await, None);
    }
}

#[tokio::test]
async fn messages_say_what_failed() {
    let page = "<html><head><title>Gateway down</title></head><body>Lots more</body></html>";
    let mut messages = Vec::new();
    for answer in [
        Answer::new(400, json!({ "error": { "message": "Two\nlines\u{1b}[0m" } })),
        Answer::new(404, json!({ "detail": "No such page" })),
        Answer::new(
            400,
            json!({ "error": { "message": "Provider returned error", "metadata": { "raw": r#"{"error":{"message":"No such tool"}}"# } } }),
        ),
        Answer::new(
            400,
            json!({ "error": { "message": "Bad value.", "param": "reasoning.effort" } }),
        ),
        Answer::new(529, ""),
        Answer::new(502, page),
        Answer::new(200, "<h1>Sign in</h1><p>Guest network</p>"),
        Answer::new(200, json!({ "error": "No model is loaded" })),
        Answer::stream("data: nonsense\n\n"),
        Answer::stream(text(Wire::Chat, &["So"]) + &stop_for(Wire::Chat, "length")),
    ] {
        let outcome = exchange(Wire::Chat, answer).await;
        messages.push(format!("{:?}: {}", outcome.kind().unwrap(), outcome.message()));
    }
    insta::assert_snapshot!(messages.join("\n"));
}

#[tokio::test]
async fn a_failed_response_is_retried_only_if_its_code_may_pass() {
    for (code, kind) in [
        ("server_error", Unavailable),
        ("vector_store_timeout", Unavailable),
        ("image_parse_error", ImageRejected),
        ("failed_to_download_image", ImageRejected),
        ("image_content_policy_violation", Filtered),
        ("invalid_json_schema", SchemaRejected),
        ("data_residency_mismatch", Rejected),
        ("budget_exceeded", QuotaSpent),
    ] {
        let response = json!({ "error": { "code": code, "message": "No." } });
        let stream = sse(&[json!({ "type": "response.failed", "response": response })]);
        assert_eq!(
            exchange(Wire::Responses, Answer::stream(stream)).await.kind(),
            Some(kind),
            "{code}"
        );
    }
}

#[tokio::test]
async fn a_spend_limit_and_a_refused_schema_are_told_apart_from_other_rejections() {
    for (error, kind) in [
        (json!({ "message": "You have reached your specified API usage limits." }), QuotaSpent),
        (json!({ "message": "output_config.format.schema: Invalid schema" }), SchemaRejected),
        (json!({ "message": "Not supported.", "param": "text.format.schema" }), SchemaRejected),
        (json!({ "message": "Invalid schema for function 'f'" }), Rejected),
    ] {
        let answer = Answer::new(400, json!({ "error": error }));
        assert_eq!(exchange(Wire::Messages, answer).await.kind(), Some(kind), "{error}");
    }
}

#[tokio::test]
async fn a_refusal_keeps_its_reason() {
    let details =
        json!({ "type": "refusal", "category": "cyber", "explanation": "It asks for malware." });
    let delta = json!({ "stop_reason": "refusal", "stop_details": details });
    let events =
        [json!({ "type": "message_delta", "delta": delta }), json!({ "type": "message_stop" })];
    let outcome = exchange(Wire::Messages, Answer::stream(sse(&events))).await;
    assert!(outcome.message().ends_with("(refusal): cyber: It asks for malware."), "{outcome:?}");
}
