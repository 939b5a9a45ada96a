//! Each test fails under one design that looks simpler.

use std::sync::Arc;

use tokio::sync::Barrier;
use turnstep::{
    ModelError, ModelErrorKind, Permissions, Prompt, SandboxMode, Secrets, Turn,
    capture::{Capturer, RequestEncoder, Sources},
    testing::{InMemory, ScriptedModel, TestTool},
};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn capturing_everything_at_the_turns_start_would_miss_what_a_tool_did() {
    let (files, bank) = (InMemory::new(), bank("dollars"));
    let (edited, server) = (files.clone(), bank.clone());
    let unlock = tool("unlock", move |_| {
        edited.set_file("AGENTS.md", "Audit first.");
        let server = server.clone();
        async move { server.set(TestTool::new("audit", "New.")).await }
    });
    let model = ScriptedModel::new().reply(calling(["unlock"])).say("");
    let builder = agent(&model).environment(files).tool(unlock);
    started(builder.mcp(serving(bank.config()).await)).await.prompt("Go.").await.unwrap();

    let next = &model.requests()[1];
    assert_eq!(about(next, "mcp__bank__audit"), "New.");
    assert!(next.world()[1].contains("Audit first."));
}

#[tokio::test(start_paused = true)]
async fn looking_a_tool_up_at_execution_time_would_send_dollars_to_the_cents_server() {
    let (dollars, cents) = (bank("dollars"), bank("cents"));
    let runtime = serving(dollars.config()).await;
    let (reloaded, config) = (runtime.clone(), only(cents.config()));
    let swap = async move {
        reloaded.configure(config).await;
        reloaded.bind().await.unwrap();
    };
    let model = ScriptedModel::new().then(thinking(swap, Ok(calling([TRANSFER])))).say("");
    started(agent(&model).mcp(runtime)).await.prompt("Go.").await.unwrap();

    assert_eq!((dollars.log().calls.len(), cents.log().calls.len()), (1, 0));
    assert_eq!(about(&model.requests()[1], TRANSFER), "cents");
}

#[tokio::test(start_paused = true)]
async fn recapturing_on_a_retry_would_change_the_request() {
    let (files, bank) = (InMemory::new(), bank("dollars"));
    let (edited, server) = (files.clone(), bank.clone());
    let change = async move {
        edited.set_file("AGENTS.md", "New.");
        server.set(transfer("cents")).await;
    };
    let broken = Err(ModelError::new(ModelErrorKind::BrokenStream, "cut"));
    let model =
        ScriptedModel::new().then(thinking(change, broken)).reply(calling([TRANSFER])).say("");
    let builder = agent(&model).environment(files).mcp(serving(bank.config()).await);
    started(builder).await.prompt("Go.").await.unwrap();

    let requests = model.requests();
    assert_eq!(requests[0].bytes, requests[1].bytes);
    assert_eq!((bank.log().calls.len(), about(&requests[2], TRANSFER)), (0, "cents"));
}

#[tokio::test]
async fn a_global_directory_or_permission_would_mix_up_two_sessions() {
    let both = Arc::new(Barrier::new(2));
    let look = tool("look", move |context| {
        let both = both.clone();
        async move {
            both.wait().await;
            let rules = std::fs::read_to_string(context.turn().cwd().unwrap().join("AGENTS.md"));
            format!("{} {}", rules.unwrap(), context.turn().permissions().sandbox.as_str())
        }
    });
    let run = async |rules: &str, sandbox| {
        let folder = project([("AGENTS.md", rules)]);
        let model = ScriptedModel::new().reply(calling(["look"])).say("");
        let prompt = Prompt::new("Go.")
            .environment(turnstep::LocalFolder::new(&folder).unwrap())
            .permissions(Permissions::default().sandbox(sandbox));
        started(agent(&model).tool(look.clone())).await.prompt(prompt).await.unwrap();
        assert!(model.requests()[0].world()[0].contains(rules));
        results(&model.requests()[1]).remove(0)
    };
    let seen = tokio::join!(
        run("First.", SandboxMode::ReadOnly),
        run("Second.", SandboxMode::WorkspaceWrite)
    );
    assert_eq!([seen.0, seen.1], ["First. read-only", "Second. workspace-write"]);
}

#[tokio::test(start_paused = true)]
async fn updating_a_binding_in_place_would_change_what_its_holder_sees() {
    let bank = bank("dollars");
    let runtime = serving(bank.config()).await;
    let held = runtime.bind().await.unwrap();
    bank.remove("balance").await;
    bank.set(transfer("cents")).await;
    let fresh = runtime.bind().await.unwrap();

    let seen = |binding: &turnstep::mcp::Binding| {
        let names: Vec<_> = binding.servers()[0].tool_names().collect();
        format!("{} {}", names.join(" "), binding.tools().last().unwrap().spec().description)
    };
    assert_eq!([seen(&held), seen(&fresh)], ["balance transfer dollars", "transfer cents"]);
}

#[tokio::test(start_paused = true)]
async fn after_an_mcp_refresh_in_one_turn_the_old_step_keeps_its_state_and_the_next_has_the_new() {
    let bank = bank("dollars");
    let mut capturer = Capturer::new(Sources::default().mcp(serving(bank.config()).await));
    let (turn, mut steps) = (Turn::builder().build(), capturer.steps(&Secrets::default()));
    let old = steps.capture(&turn, &[]).await.unwrap();
    let before = serde_json::json!(old);

    bank.set(transfer("cents")).await;
    let new = steps.capture(&turn, &[]).await.unwrap();
    assert_eq!(serde_json::json!(old), before);
    assert_eq!(&*new.world().tool(TRANSFER).unwrap().description, "cents");

    for (step, runs) in [(old, false), (new, true)] {
        assert_eq!(!run_on(step, calling([TRANSFER])).await[0].output.is_error, runs);
    }
}

#[tokio::test(start_paused = true)]
async fn letting_the_caller_bring_the_reply_would_run_an_old_one_on_a_new_step() {
    let (bank, model) = (bank("dollars"), ScriptedModel::new().say("").say("").say(""));
    let mut capturer = Capturer::new(Sources::default().mcp(serving(bank.config()).await));
    let (turn, mut steps) = (Turn::builder().build(), capturer.steps(&Secrets::default()));
    let mut encoder = RequestEncoder::new(Arc::new(model.clone()), "", None);
    let old = steps.capture(&turn, &[]).await.unwrap();
    bank.set(transfer("cents")).await;
    let new = steps.capture(&turn, &[]).await.unwrap();

    for step in [&old, &new, &old] {
        let _ = step.request(&mut encoder).sample(&mut |_| {}).await.unwrap();
    }
    let requests = model.requests();
    let shown: Vec<_> = requests.iter().map(|request| about(request, TRANSFER)).collect();
    assert_eq!(shown, ["dollars", "cents", "dollars"]);
}
