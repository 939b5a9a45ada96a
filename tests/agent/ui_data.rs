//! A tool can return data for the user interface, which the model never sees.

use serde_json::{Value, json};
use turnstep::{
    Event, Ruling, Secrets, SessionBuilder, ToolOutput, journal::MemoryJournal, script,
    testing::ScriptedModel,
};

use crate::support::*;

fn charting(model: &ScriptedModel, data: Value) -> SessionBuilder {
    let output = ToolOutput::text("Drawn.").with_ui_data("chart", data);
    agent(model).tool(tool("draw", move |_| std::future::ready(output.clone())))
}

fn shown(events: &[Event]) -> Vec<Value> {
    let data = events.iter().flat_map(|event| match event {
        Event::UiData { id, kind, data } => vec![json!([id, kind, data])],
        Event::Child { event, .. } => shown(std::slice::from_ref(event)),
        _ => Vec::new(),
    });
    data.collect()
}

fn was_sent(model: &ScriptedModel, text: &str) -> bool {
    model.requests().iter().any(|request| String::from_utf8_lossy(&request.bytes).contains(text))
}

#[tokio::test]
async fn it_is_masked_sent_as_an_event_and_replayed_but_never_shown_to_the_model() {
    let model = ScriptedModel::new().with_secrets(Secrets::from_iter(["sk-0123456789"]));
    let (model, journal) = (model.call("draw", json!({})).say("Done."), MemoryJournal::default());
    let desk = || charting(&model, json!({ "sk-0123456789": "pixels" }));
    let (events, _) = follow(started(desk().journal(journal.clone())).await.prompt("Go.")).await;
    assert_eq!(shown(&events), [json!(["call_1", "chart", { "[redacted]": "pixels" }])]);
    assert_eq!((last_results(&model), was_sent(&model, "pixels")), (vec!["Drawn.".into()], false));
    let (replayed, _) =
        follow(started(desk().replay(journal.recording())).await.prompt("Go.")).await;
    assert_eq!(replayed, events);
}

#[tokio::test]
async fn a_script_does_not_see_it_either() {
    let model = ScriptedModel::new()
        .call("exec", json!({ "code": "text(await tools.draw({}))" }))
        .say("Done.");
    let session = started(charting(&model, json!("pixels")).tool(script::exec())).await;
    let (events, _) = follow(session.prompt("Go.")).await;
    assert_eq!(shown(&events), [json!(["1", "chart", "pixels"])]);
    assert!(was_sent(&model, "Drawn.") && !was_sent(&model, "pixels"));
}

#[tokio::test]
async fn it_is_withheld_with_its_result() {
    for result in
        [|_: &ToolOutput| Ruling::Refuse("no".into()), |_: &ToolOutput| Ruling::Ask("sure?".into())]
    {
        let model = ScriptedModel::new().call("draw", json!({})).say("Done.");
        let session =
            started(charting(&model, json!("pixels")).hook(Rules { result, ..ALLOW })).await;
        let (events, _) = follow(session.prompt("Go.")).await;
        assert!(shown(&events).is_empty() && was_sent(&model, "withheld"));
    }
}

#[tokio::test]
async fn data_past_a_limit_is_dropped_with_a_warning_and_the_result_stays() {
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    for (data, reason) in [(deep, "nested too deeply"), (json!("x".repeat(21 << 20)), "20 MiB")] {
        let model = ScriptedModel::new().call("draw", json!({})).say("Done.");
        let (events, _) = follow(started(charting(&model, data)).await.prompt("Go.")).await;
        assert!(shown(&events).is_empty() && warnings(&events)[0].contains(reason));
        assert_eq!(last_results(&model), ["Drawn."]);
    }
}
