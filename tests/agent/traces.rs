//! A turn's spans, as a real OpenTelemetry exporter gets them.

use std::future::ready;

use opentelemetry::trace::{SpanId, Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use serde_json::json;
use tracing_subscriber::layer::SubscriberExt;
use turnstep::{Reply, testing::ScriptedModel};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_turn_is_one_trace_under_its_callers_span() {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    // With only one subscriber, another test's thread could decide that nobody wants these spans.
    let _other = tracing::Dispatch::new(tracing_subscriber::registry());
    let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));

    let child = ScriptedModel::new().with_name("small").reply(counting(5, Reply::text("Private.")));
    let model = ScriptedModel::new().fail(outage()).reply(counting(10, calling(["broken"])));
    let model = model
        .call("helper", json!({ "task": "Private." }))
        .reply(counting(20, Reply::text("Private.")));
    let model =
        model.fail(turnstep::ModelError::new(turnstep::ModelErrorKind::Unauthorized, "Private."));
    let desk = agent(&model).tool(tool("broken", |_| ready(Err::<(), _>("Private."))));
    let session = started(desk.tool(agent(&child).into_tool("helper", "Helps.").unwrap())).await;
    for _ in 0..2 {
        let _ = tracing::info_span!("request").in_scope(|| session.prompt("Private.")).await;
    }

    let spans = exporter.get_finished_spans().unwrap();
    assert!(!format!("{spans:?}").contains("Private."));
    let mut tree = String::new();
    assert_eq!(draw(&spans, None, 0, &mut tree), spans.len());
    insta::assert_snapshot!(tree);
}

/// Gives how many spans lie below `parent`.
fn draw(spans: &[SpanData], parent: Option<&SpanData>, depth: usize, tree: &mut String) -> usize {
    let id = parent.map_or(SpanId::INVALID, |it| it.span_context.span_id());
    let children = spans.iter().filter(|it| it.parent_span_id == id).map(|span| {
        assert!(parent.is_none_or(|it| it.span_context.trace_id() == span.span_context.trace_id()));
        let ours = span.attributes.iter().filter(|it| {
            ["gen_ai", "error"].iter().any(|start| it.key.as_str().starts_with(start))
        });
        let mut fields: Vec<_> = ours
            .filter(|it| it.value != 0.into())
            .map(|it| format!("{}={}", it.key, it.value))
            .collect();
        fields.sort();
        let status = if matches!(span.status, Status::Error { .. }) { " FAILED" } else { "" };
        let line = format!("{} ({:?}){status} {}", span.name, span.span_kind, fields.join(" "));
        *tree += &format!("{}{}\n", "  ".repeat(depth), line.trim_end().replace("gen_ai.", ""));
        1 + draw(spans, Some(span), depth + 1, tree)
    });
    children.sum()
}
