//! What differs for one turn, and parts that would hide each other.

use std::{future::ready, sync::Arc};

use serde_json::json;
use turnstep::{
    Approver, BuildError, Decision, Environment, Hook, LocalFolder, Model, Prompt, RotatingKey,
    Session, TurnError,
    journal::{Journal, MemoryJournal},
    testing::{InMemory, ScriptedModel, ScriptedRequest},
};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_model_an_effort_and_a_subset_of_the_tools_hold_for_one_turn() {
    let (usual, bank) = (ScriptedModel::new().say("Usual."), bank("dollars"));
    let own = ScriptedModel::new()
        .with_name("own")
        .reply(calling(["pay", TRANSFER, BALANCE]))
        .say("Own.");
    let (effects, runtime) = (Effects::default(), serving(bank.config().required(false)).await);
    let session =
        started(agent(&usual).tool(effects.tool("pay")).tool(effects.tool("look")).mcp(runtime))
            .await;
    let prompt =
        Prompt::new("One.").model(own.clone()).effort("high").only_tools(["look", BALANCE, "typo"]);
    let (events, _) = follow(session.prompt(prompt)).await;
    session.prompt("Two.").await.unwrap();

    let names = |request: &ScriptedRequest| {
        request.tools.iter().map(|it| it.name.to_string()).collect::<Vec<_>>()
    };
    let (first, next) = (&own.requests()[0], &usual.requests()[0]);
    assert_eq!(
        (names(first), first.effort.as_deref()),
        (vec!["look".into(), BALANCE.into()], Some("high"))
    );
    assert_eq!((names(next).len(), &next.effort), (6, &None));
    assert_eq!((effects.all().len(), bank.log().calls.len()), (0, 1));
    assert_eq!(
        warnings(&events),
        ["tool `typo` is among this turn's, but there is none of that name"]
    );
}

#[tokio::test(start_paused = true)]
async fn instructions_for_one_turn_come_and_go_without_costing_the_cache() {
    let model = ScriptedModel::new().say("One.").say("Zwei.").say("Three.");
    let session = started(agent(&model)).await;
    for prompt in ["Count.".into(), Prompt::new("On.").instructions("Speak German."), "On.".into()]
    {
        session.prompt(prompt).await.unwrap();
    }
    let requests = model.requests();
    assert!(requests[2].bytes.starts_with(&requests[0].bytes[..requests[0].bytes.len() - 2]));
    insta::assert_snapshot!(requests[2].world().join("\n"), @r#"
    <world kind="instructions" name="this turn" change="added">
    Speak German.
    </world>
    <world kind="instructions" name="this turn" change="removed">This no longer applies.</world>
    "#);
}

#[tokio::test]
async fn two_folders_need_two_names() {
    let ([a, b], model) =
        (["A.", "B."].map(|it| project([("AGENTS.md", it)])), ScriptedModel::new().say(""));
    let [a, b] = [&a, &b].map(|it| LocalFolder::new(it).unwrap());
    let clash = agent(&model).environment(a.clone()).environment(b.clone()).build().await;
    assert!(matches!(clash, Err(BuildError::SameName(why)) if why.contains("`local`")));
    let twice = agent(&model)
        .sources(|it| it.world_source("a", String::new).world_source("a", String::new));
    assert!(matches!(twice.build().await, Err(BuildError::SameName(_))));

    let session =
        started(agent(&model).environment(a.clone()).environment(b.clone().named("docs"))).await;
    let clash = session.prompt(Prompt::new("Hi.").environment(a).environment(b)).await;
    assert!(matches!(clash, Err(TurnError::BadPrompt(_))));
    session.prompt("Hi.").await.unwrap();
    assert!(["\nA.\n", "\nB.\n"].iter().all(|it| model.requests()[0].world()[0].contains(it)));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_one_runtime_requires_is_never_broken_or_hidden_in_silence() {
    for (shared_is_up, private_is_up) in [(true, false), (false, true), (true, true)] {
        let (shared, private, model) =
            (bank("dollars"), bank("cents"), ScriptedModel::new().say(""));
        shared.on_start(move || ready(shared_is_up));
        private.on_start(move || ready(private_is_up));
        let desk = agent(&model).mcp(serving(shared.config()).await);
        let session = started(desk.mcp(serving(private.config().required(false)).await)).await;
        let (events, outcome) = follow(session.prompt("Go.")).await;
        assert_eq!(outcome.is_ok(), shared_is_up && private_is_up);
        assert!(outcome.is_err() || warnings(&events)[0].contains("the later is used"));
    }
}

#[tokio::test(start_paused = true)]
async fn each_part_can_be_behind_a_pointer() {
    let script = ScriptedModel::new().with_name("mine").call("pay", amount()).say("Done.");
    let (effects, journal) = (Effects::default(), MemoryJournal::default());
    let desk = Session::builder(Arc::new(script.clone()) as Arc<dyn Model>)
        .fallback(Box::new(script) as Box<dyn Model>)
        .environment(Arc::new(InMemory::new()) as Arc<dyn Environment>)
        .approver(Box::new(Decision::AllowOnce) as Box<dyn Approver>)
        .hook(Arc::new(CAP) as Arc<dyn Hook>)
        .journal(Box::new(journal.clone()) as Box<dyn Journal>);
    started(desk.tool(effects.guarded("pay"))).await.prompt("Pay.").await.unwrap();
    assert_eq!((&*journal.recording().timeline()[0].model, effects.all().len()), ("mine", 1));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_rotates_during_a_turn_is_masked_in_it() {
    let key = RotatingKey::new(|| ready(Ok::<_, String>(format!("token-{}", fastrand::u64(..)))));
    let model = ScriptedModel::new().with_secrets(key.secrets()).call("leak", json!({})).say("");
    let leak = tool("leak", move |_| {
        let key = key.clone();
        async move { key.get().await }
    });
    started(agent(&model).tool(leak)).await.prompt("Go.").await.unwrap();
    assert_eq!(last_results(&model), ["[redacted]"]);
}
