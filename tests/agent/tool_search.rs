//! Large catalogs are deferred, recommended and searched.

use serde_json::json;
use turnstep::{
    Capabilities, McpRuntime, Part, Secrets, ToolCall, Turn,
    capture::{Capturer, Sources},
    testing::{ScriptedModel, TestServer, TestTool},
};

use crate::support::*;

fn store(count: usize) -> TestServer {
    let tools = (0..count).map(|n| TestTool::new(&format!("lookup_{n:03}"), "Looks up a record."));
    TestServer::new(tools.chain([TestTool::new("getWeatherForecast", "Says what comes.")]))
        .modern(true)
}

fn like_chat() -> Capabilities {
    let mut capabilities = window(10_000_000);
    capabilities.max_tools = Some(128);
    capabilities
}

#[tokio::test(start_paused = true)]
async fn of_400_tools_at_most_128_are_offered_and_each_is_one_search_away() {
    let store = store(399);
    let mut capturer = Capturer::new(Sources::default().mcp(serving(store.config()).await));
    let turn = Turn::builder().model("", like_chat()).build();
    let (mut steps, mut most) = (capturer.steps(&Secrets::default()), 0);
    for name in (0..399).map(|n| format!("lookup_{n:03}")) {
        let search = ToolCall::new("1", "tool_search", json!({ "query": name }));
        for call in [search, ToolCall::new("2", format!("mcp__bank__{name}"), "{}")] {
            let step = steps.capture(&turn, &[]).await.unwrap();
            most = most.max(step.tools().len());
            run_on(step, [Part::call(call)].into_iter().collect()).await;
        }
    }
    assert_eq!((store.log().calls.len(), most), (399, 128));
}

#[tokio::test(start_paused = true)]
async fn tools_that_fit_the_input_are_loaded_and_stay_loaded() {
    let model = ScriptedModel::new().with_capabilities(window(8_000));
    let model = model.reply(calling(["mcp__bank__lookup_007"])).say("").say("");
    let session =
        started(agent(&model).tool(saying("own", "")).mcp(serving(store(99).config()).await)).await;
    session.prompt("Will the weather hold?").await.unwrap();
    session.prompt("Thanks.").await.unwrap();

    let requests = model.requests();
    for request in &requests {
        let names: Vec<_> = request.tools.iter().map(|tool| &*tool.name).collect();
        assert_eq!(names, ["mcp__bank__getWeatherForecast", "own", "read_result", "tool_search"]);
    }
    insta::assert_snapshot!(format!("{}\n{}", requests[0].world()[0], results(&requests[1])[0]), @r#"
    The runtime writes these world blocks. A later block replaces an earlier one of the same kind and name.
    <world kind="server" name="bank">
    state: ready
    </world>
    <world kind="deferred_tools">
    These are not loaded yet. Find them with tool_search.
    mcp__bank: 99 tools
    </world>
    The call was not run: `mcp__bank__lookup_007` is not loaded. Load it with `tool_search` first, then call it.
    "#);
}

#[tokio::test(start_paused = true)]
async fn what_was_on_offer_stays_when_deferring_begins_and_search_stays_when_it_ends() {
    let (small, large) = (bank("dollars"), store(399));
    let runtime = McpRuntime::builder().servers(only(small.config())).start().await;
    let mut capturer = Capturer::new(Sources::default().mcp(runtime.clone()));
    let (turn, mut steps) =
        (Turn::builder().model("", like_chat()).build(), capturer.steps(&Secrets::default()));
    let mut offered = async || {
        let step = steps.capture(&turn, &[]).await.unwrap();
        step.tools().iter().map(|tool| tool.name.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(offered().await, [BALANCE, TRANSFER]);

    let mut both = only(small.config());
    both.insert("store".to_owned(), large.config());
    for servers in [both, only(small.config())] {
        runtime.configure(servers).await;
        assert_eq!(offered().await, [BALANCE, TRANSFER, "tool_search"]);
    }
}

#[tokio::test(start_paused = true)]
async fn with_search_off_every_tool_is_offered() {
    let model = ScriptedModel::new().with_capabilities(window(8_000)).say("");
    let builder =
        agent(&model).sources(|it| it.tool_search(false)).mcp(serving(store(99).config()).await);
    started(builder).await.prompt("Go.").await.unwrap();
    assert_eq!(model.requests()[0].tools.len(), 100 + 1, "read_result is offered too");
}

#[tokio::test(start_paused = true)]
async fn a_small_window_unloads_the_tools_that_are_not_in_use() {
    let in_use = "mcp__bank__getWeatherForecast";
    let model = (0..12).fold(ScriptedModel::new().with_capabilities(window(1_000)), |model, n| {
        let search = ToolCall::new("", "tool_search", json!({ "query": format!("lookup_{n:03}") }));
        let mut reply: turnstep::Reply =
            [search, ToolCall::new("", in_use, "{}")].map(Part::call).into_iter().collect();
        reply.usage.input_tokens = 1;
        model.reply(reply)
    });
    let (model, store) = (model.say(""), store(99));
    started(agent(&model).mcp(serving(store.config()).await))
        .await
        .prompt("The weather?")
        .await
        .unwrap();

    assert_eq!(store.log().calls.len(), 12);
    assert!(model.requests().iter().all(|request| request.tools.len() < 15));
}
