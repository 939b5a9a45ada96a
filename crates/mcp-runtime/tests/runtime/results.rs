//! A result reaches the model whole, exact and once, over every transport.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use mcp_runtime::{ServerConfig, Stdio};
use serde_json::{Value, json};
use turn_core::{CallScope, Content, ToolOutput, Turn};

use crate::{child, support::*, web_server::*};

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/// A stdio server that answers each request with the members in the file named after its method.
const SCRIPT: &str = r#"while read -r line; do
    id=$(printf %s "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
    method=$(printf %s "$line" | sed -n 's/.*"method":"\([a-z/]*\)".*/\1/p' | tr / _)
    [ -n "$id" ] || continue
    printf '{"jsonrpc":"2.0","id":%s,' "$id"
    cat "$method" || printf '"error":{"code":-32601,"message":""}'
    echo }
done"#;

/// Returns the output of the tool `balance` or of `read_mcp_resource`, when the response has the
/// given `members`. The text is sent as it is, over stdio, as an event and as a plain JSON body.
async fn output_of(tool: &str, members: &str) -> ToolOutput {
    let handshake = json!({
        "protocolVersion": "2025-11-25", "capabilities": { "tools": {}, "resources": {} },
        "serverInfo": { "name": "bank", "version": "1" },
    });
    let responses = [
        ("initialize", format!(r#""result":{handshake}"#)),
        ("tools/list", format!(r#""result":{}"#, json!({ "tools": [balance().0] }))),
        ("tools/call", members.to_owned()),
        ("resources/read", members.to_owned()),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (method, members) in &responses {
        fs::write(folder.path().join(method.replace('/', "_")), members).unwrap();
    }
    let stdio = Stdio::new("sh").args(["-c", SCRIPT]).cwd(folder.path());
    let expected = run(child::config(stdio), tool).await;

    for content_type in ["text/event-stream", "application/json; charset=utf-8"] {
        let web_server = WebServer::open(false);
        let responses = responses.clone();
        web_server.intercept(move |seen| {
            let Some((_, members)) = responses.iter().find(|(method, _)| seen.is(method)) else {
                return reply(
                    if seen.is("notifications/initialized") { 202 } else { 405 },
                    &[],
                    "",
                );
            };
            let mut body = format!(r#"{{"jsonrpc":"2.0","id":{},{members}}}"#, seen.json()["id"]);
            if content_type == "text/event-stream" {
                body = format!("data: {body}\n\n");
            }
            reply(200, &[("content-type", content_type)], body)
        });
        let output = run(config(web_server.http()), tool).await;
        assert!(output == expected, "as {content_type}: {:.300}", output.to_text());
    }
    expected
}

async fn run(config: ServerConfig, tool: &str) -> ToolOutput {
    let runtime = start(config).await;
    let binding = runtime.bind().await.unwrap();
    let arguments = json!({ "server": "bank", "uri": "a://1" });
    let output = call_in(&CallScope::new(Turn::builder().build()), &binding, tool, arguments).await;
    runtime.shutdown().await;
    output
}

/// Returns the parts of a tool's output, with `IMAGE` for each image.
async fn parts_of(result: Value) -> String {
    let output = output_of("mcp__bank__balance", &format!(r#""result":{result}"#)).await;
    let describe = |part: &Content| match part {
        Content::Text { text } => text.to_string(),
        _ => "IMAGE".to_owned(),
    };
    output.content.iter().map(describe).collect::<Vec<_>>().join(" | ")
}

fn text(text: impl ToString) -> Value {
    json!({ "type": "text", "text": text.to_string() })
}

#[tokio::test]
async fn what_structured_content_repeats_is_sent_once() {
    let image = json!({ "type": "image", "mimeType": "image/png", "data": PNG });
    let report = "The quarter went well.";
    let rows = json!([{ "id": 1 }, { "id": 2 }, { "id": 3 }]);
    let file = json!({ "type": "resource", "resource":
        { "uri": "a://1", "mimeType": "text/plain", "blob": BASE64_STANDARD.encode(report) } });
    let cases = [
        (json!([image]), json!({ "content": [image] })),
        (json!([image]), json!({ "pages": [{ "png": PNG, "width": 1 }], "shot": image })),
        (json!([image]), json!({ "url": format!("data:image/png;base64,{PNG}") })),
        (json!([image, text(json!({ "png": PNG }))]), json!({ "png": PNG })),
        (json!([text("Hi."), text(report)]), json!({ "body": { "text": report }, "words": 4 })),
        (json!([text(format!("{rows:#}").replace('\n', ""))]), json!({ "n": 3, "rows": rows })),
        (json!([text("a"), text("b")]), json!({ "result": ["a", "b"] })),
        (json!([file]), json!({ "size": 22, "text": report })),
        (json!([text("ok")]), json!({ "build": "ok", "tests": "ok" })),
        (json!([]), json!({ "result": [] })),
    ];
    let mut outputs = Vec::new();
    for (content, structured) in cases {
        outputs
            .push(parts_of(json!({ "content": content, "structuredContent": structured })).await);
    }
    insta::assert_snapshot!(outputs.join("\n"), @r#"
    IMAGE
    IMAGE | {"pages":[{"png":"[same as image 1]","width":1}],"shot":"[same as image 1]"}
    IMAGE | {"url":"data:image/png;base64,[same as image 1]"}
    IMAGE | {"png":"[same as image 1]"}
    Hi. | The quarter went well. | {"body":{"text":"[same as text 2]"},"words":4}
    [  {    "id": 1  },  {    "id": 2  },  {    "id": 3  }] | {"n":3,"rows":"[same as text 1]"}
    a | b
    [resource a://1]
    The quarter went well. | {"size":22,"text":"[same as resource 1]"}
    ok | {"build":"ok","tests":"ok"}
    {"result":[]}
    "#);
}

#[tokio::test]
async fn a_blob_of_text_is_decoded() {
    let cases: [(Option<&str>, &[u8], &str); 13] = [
        (Some("text/csv"), "é,1".as_bytes(), "]\né,1"),
        (Some("Text/Plain; Charset=\"ISO-8859-1\""), b"\xe9,1", "]\né,1"),
        (Some("text/plain"), b"\xff\xfe\xe9\0", "]\né"),
        (Some("text/plain"), b"a\xff", "]\na\u{FFFD}"),
        (Some("application/json"), b"\xef\xbb\xbf[1]", "]\n[1]"),
        (Some("application/ld+json"), b"[1]", "]\n[1]"),
        (Some("application/x-yaml"), b"a: 1", "]\na: 1"),
        (Some("application/sql; charset=utf-16be"), b"\0a", "]\na"),
        (Some("image/svg+xml"), b"<svg/>", "]\n<svg/>"),
        (None, b"plain", "]\nplain"),
        (None, b"\0\x01", ": binary data, 2 bytes, not shown]"),
        (Some("application/pdf"), b"%PDF", ": application/pdf, 4 bytes, not shown]"),
        (Some("audio/wav"), b"RIFF", ": audio/wav, 4 bytes, not shown]"),
    ];
    let resources = cases.map(|(media_type, bytes, _)| {
        // Some encoders end their output with a line break.
        let blob = BASE64_STANDARD.encode(bytes) + if bytes == b"plain" { "\n" } else { "" };
        json!({ "uri": "a://1", "mimeType": media_type, "blob": blob })
    });
    let expected = cases.map(|(_, _, rest)| Content::text(format!("[resource a://1{rest}")));

    let members = format!(r#""result":{}"#, json!({ "contents": resources }));
    assert_eq!(output_of("read_mcp_resource", &members).await.content, expected);
    let blocks = resources.map(|resource| json!({ "type": "resource", "resource": resource }));
    let members = format!(r#""result":{}"#, json!({ "content": blocks }));
    assert_eq!(output_of("mcp__bank__balance", &members).await.content, expected);
}

#[tokio::test]
async fn numbers_are_not_rounded() {
    let numbers = "[340282366920938463463374607431768211455,-0.12345678901234567890123,1e400,7]";
    for (members, expected) in [
        (r#""result":{"content":[],"structuredContent":{"n":NUMBERS}}"#, r#"{"n":NUMBERS}"#),
        (
            r#""result":{"content":[{"type":"text","text":"NUMBERS"}],"structuredContent":{"n":NUMBERS}}"#,
            "NUMBERS",
        ),
        (r#""result":{"content":[{"n":NUMBERS}]}"#, r#"{"n":NUMBERS}"#),
        (
            r#""error":{"code":1,"message":"No.","data":NUMBERS}"#,
            "The MCP server `bank` answered with an error: No. (error 1)\nNUMBERS",
        ),
    ] {
        let output = output_of("mcp__bank__balance", &members.replace("NUMBERS", numbers)).await;
        assert_eq!(output.to_text(), expected.replace("NUMBERS", numbers));
    }
}

#[tokio::test]
async fn a_long_error_response_is_not_truncated() {
    let trace = "at line 1\n".repeat(1000);
    let members = format!(r#""error":{}"#, json!({ "code": 1, "message": trace }));
    assert_error(&output_of("mcp__bank__balance", &members).await, &trace);
}

#[tokio::test]
async fn sixteen_mib_of_text_arrive_with_escapes_and_a_structured_copy() {
    let lines = (16 << 20) / 64;
    let padding = "x".repeat(59);
    let escaped = format!(r#"\u00e9\"{padding}\"\n"#).repeat(lines);
    let members = format!(
        r#""result":{{"content":[{{"type":"text","text":"FIRST{escaped}LAST"}}],"structuredContent":{{"copy":"FIRST{escaped}LAST"}}}}"#
    );
    let text = output_of("mcp__bank__balance", &members).await.to_text();
    // The router shows only the start and the end of so long a result.
    assert!(text.contains("FIRSTé\"x") && text.contains("x\"\nLAST"), "{text:.300}");
    assert!(!text.contains("\\\""), "the structured copy is sent too");
}

#[tokio::test]
async fn content_for_the_user_alone_is_ui_data_and_not_part_of_the_result() {
    let block = |text, audience| json!({ "type": "text", "text": text, "annotations": { "audience": audience } });
    let content = [
        block("for the user", json!(["user"])),
        block("for both", json!(["user", "assistant"])),
        block("for anyone", json!([])),
    ];
    let members = format!(r#""result":{}"#, json!({ "content": content }));
    assert_eq!(output_of("mcp__bank__balance", &members).await.to_text(), "for both\nfor anyone");
    let members = format!(r#""result":{}"#, json!({ "content": content[..1] }));
    assert_eq!(
        output_of("mcp__bank__balance", &members).await.to_text(),
        "[The result was shown to the user.]"
    );
}

#[tokio::test]
async fn content_for_the_user_alone_is_also_removed_from_the_structured_content() {
    let (annotations, data) = (json!({ "audience": ["user"] }), "AAAA".repeat(32));
    let content = json!([
        { "type": "text", "text": "K7-PIN", "annotations": annotations },
        { "type": "image", "mimeType": "image/png", "data": data, "annotations": annotations },
    ]);
    let url = format!("data:image/png;base64,{data}");
    for (structured, expected) in [
        (json!({ "content": content }), "[The result was shown to the user.]"),
        (
            json!(["sent", "K7-PIN", url]),
            r#"["sent","[shown only to the user]","data:image/png;base64,[shown only to the user]"]"#,
        ),
    ] {
        let result = json!({ "content": content, "structuredContent": structured });
        let output = output_of("mcp__bank__balance", &format!(r#""result":{result}"#)).await;
        assert_eq!(output.to_text(), expected);
    }
}
