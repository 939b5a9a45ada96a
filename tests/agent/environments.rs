//! Things that start late, and rules that come with a folder.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use turnstep::{
    Readiness, Secrets, Turn, TurnError,
    capture::{Capturer, Sources},
    exec::{self, Remote},
    testing::{InMemory, ScriptedModel, Sshd},
};

use crate::support::*;

const SKILL: &str = "---\ndescription: Deploys.\n---\n";

fn starting_box(seconds: u64, outcome: Readiness) -> InMemory {
    let remote = InMemory::new().named("box").with_file("AGENTS.md", "Mind the box.");
    remote.set_readiness(Readiness::Starting);
    let later = remote.clone();
    tokio::spawn(async move {
        sleep(Duration::from_secs(seconds)).await;
        later.set_readiness(outcome);
    });
    remote
}

#[tokio::test(start_paused = true)]
async fn the_model_sees_what_is_starting_and_can_wait_for_it() {
    let bank = bank("dollars").instructions("Amounts are final.");
    bank.on_start(|| async {
        sleep(Duration::from_secs(1)).await;
        sleep(Duration::from_millis(500)).await;
        true
    });
    let wait_for =
        |model: ScriptedModel, name: &str| model.call("wait_for", json!({ "name": name }));
    let model = ["bank", "box", "nothing"].into_iter().fold(ScriptedModel::new(), wait_for).say("");
    let builder =
        agent(&model).environment(InMemory::new()).environment(starting_box(9, Readiness::Ready));
    started(builder.mcp(serving(bank.config().required(false)).await))
        .await
        .prompt("Go.")
        .await
        .unwrap();

    let requests = model.requests();
    let told: Vec<_> = requests.iter().flat_map(results).collect();
    insta::assert_snapshot!(format!("{}\n{told:#?}", requests[3].world().join("\n\n")), @r#"
    The runtime writes these world blocks. A later block replaces an earlier one of the same kind and name.
    <world kind="environment" name="local">
    directory: /project
    state: ready
    </world>
    <world kind="environment" name="box">
    directory: /project
    state: starting; call wait_for if you need it
    </world>
    <world kind="permissions">
    sandbox: workspace-write
    network: closed by default
    approval: nobody to ask, so a call that needs it is refused
    </world>
    <world kind="server" name="bank">
    state: starting; call wait_for if you need its tools
    </world>

    <world kind="server" name="bank" change="changed">
    state: ready
    Its instructions:
    Amounts are final.
    </world>
    <world kind="tools">
    added: mcp__bank__balance
    added: mcp__bank__transfer
    added: read_result
    </world>

    <world kind="environment" name="box" change="changed">
    directory: /project
    state: ready
    </world>
    <world kind="instructions" name="box:/project/AGENTS.md" change="added">
    Mind the box.
    </world>
    [
        "`bank` is ready.",
        "`box` is ready.",
        "No server or environment has that name.",
    ]
    "#);
}

#[tokio::test(start_paused = true)]
async fn only_the_first_step_waits_for_an_optional_environment_and_only_briefly() {
    let model = ScriptedModel::new().say("").say("");
    let session = started(agent(&model).environment(starting_box(9, Readiness::Ready))).await;
    let began = Instant::now();
    session.prompt("One.").await.unwrap();
    session.prompt("Two.").await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_required_environment_is_waited_for_and_ends_the_turn_if_it_fails() {
    let model = ScriptedModel::new().say("");
    let run = async |outcome| {
        let builder = agent(&model).environment(starting_box(9, outcome).required(true));
        started(builder).await.prompt("Go.").await
    };
    run(Readiness::Ready).await.unwrap();
    assert!(model.requests()[0].world()[0].contains("Mind the box."));

    let Err(TurnError::Capture(error)) = run(Readiness::Failed("no route".into())).await else {
        panic!()
    };
    assert_eq!(error.to_string(), "the required environment `box` is not available: no route");
}

#[tokio::test(start_paused = true)]
async fn a_subfolders_rules_arrive_after_a_file_tool_touches_it() {
    let files = InMemory::new()
        .with_file("api/AGENTS.md", "Keep the API stable.")
        .with_file("api/v1/user.rs", "struct User;")
        .with_file("web/AGENTS.md", "Not these.");
    let model = ScriptedModel::new().call("read_file", json!({ "path": "api/v1/user.rs" })).say("");
    started(agent(&model).environment(files).tool(exec::read_file(&[])))
        .await
        .prompt("Go.")
        .await
        .unwrap();

    let next = model.requests().remove(1);
    assert!(!next.world()[0].contains("instructions"));
    insta::assert_snapshot!(next.world()[1], @r#"
    <world kind="instructions" name="/project/api/AGENTS.md" change="added">
    Keep the API stable.
    </world>
    "#);
}

#[tokio::test]
#[ignore = "needs sshd and ssh"]
async fn over_ssh_rules_and_skills_come_with_readiness_and_again_after_a_cut() {
    let folder =
        project([("AGENTS.md", "Mind the box."), (".agents/skills/deploy/SKILL.md", SKILL)]);
    let sshd = Sshd::start().await.unwrap();
    // The command waits at a gate, so that the first Step is sure to find it starting.
    let gate = folder.path().join("gate");
    let wait = r#"until [ -e "$0" ]; do sleep 0.02; done; exec "$@""#;
    let gated = ["sh", "-c", wait, gate.to_str().unwrap()].map(str::to_owned);
    let remote = Remote::builder("box", gated.into_iter().chain(sshd.command()), folder.path())
        .start()
        .await;

    let mut capturer = Capturer::new(Sources::default().optional_grace(Duration::ZERO));
    let (turn, mut steps) =
        (Turn::builder().environment(remote.clone()).build(), capturer.steps(&Secrets::default()));
    let mut look = async || {
        let step = steps.capture(&turn, &[]).await.unwrap();
        let place = &step.environments()[0];
        (place.readiness().clone(), place.instructions().len(), place.skills().len())
    };
    assert_eq!(look().await, (Readiness::Starting, 0, 0));

    write(&gate, "");
    remote.until(|state| *state == Readiness::Ready).await;
    assert_eq!(look().await, (Readiness::Ready, 1, 1));

    sshd.cut();
    remote.until(|state| *state != Readiness::Ready).await;
    assert!(matches!(look().await, (Readiness::Failed(_) | Readiness::Starting, 0, 0)));

    sshd.resume();
    remote.until(|state| *state == Readiness::Ready).await;
    assert_eq!(look().await, (Readiness::Ready, 1, 1));
    remote.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn a_required_environment_that_is_lost_while_another_starts_is_waited_for_too() {
    let (model, files) = (ScriptedModel::new().say(""), InMemory::new().required(true));
    let builder = agent(&model).environment(files.clone().with_file("AGENTS.md", "Mind the rest."));
    let session = started(builder.environment(starting_box(9, Readiness::Ready).required(true)));
    let turn = session.await.prompt("Go.");
    for readiness in [Readiness::Starting, Readiness::Ready] {
        sleep(Duration::from_secs(6)).await;
        files.set_readiness(readiness);
    }
    turn.await.unwrap();
    assert!(model.requests()[0].world()[0].contains("Mind the rest."));
}
