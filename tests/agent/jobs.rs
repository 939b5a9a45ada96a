//! How a session's Steps and steers meet the commands that it runs.

use std::{fs, process::Command};

use serde_json::json;
use tempfile::TempDir;
use turnstep::{
    Event, Jobs, LocalFolder, Permissions, SandboxMode, SessionBuilder, TurnHandle,
    exec::{self, Local},
    testing::ScriptedModel,
};

use crate::support::*;

/// Returns a project with the named pipe `gate`, on which a command can wait for the test.
fn project_with_gate() -> (TempDir, Local) {
    let folder = project([]);
    assert!(Command::new("mkfifo").arg(folder.path().join("gate")).status().unwrap().success());
    let local = Local::new(LocalFolder::new(folder.path()).unwrap());
    (folder, local)
}

fn with_shell(model: &ScriptedModel, local: &Local) -> SessionBuilder {
    let permissions = Permissions::default().sandbox(SandboxMode::DangerFullAccess);
    agent(model).environment(local.clone()).permissions(permissions).tool(exec::shell(&[]))
}

async fn until_output(turn: &mut TurnHandle) {
    while !matches!(turn.next_event().await.unwrap(), Event::CallProgress { .. }) {}
}

#[tokio::test]
async fn a_steer_does_not_wait_behind_a_hung_command_and_the_jobs_end_is_announced() {
    let (folder, local) = project_with_gate();
    let hung = json!({ "command": "exec 3<>gate; echo waiting; read -r _ <&3; exit 7" });
    let model = ScriptedModel::new()
        .reply(calls([("a", "shell", hung), ("b", "shell", json!({ "command": "touch next" }))]))
        .say("I will.")
        .say("It failed.");
    let jobs = Jobs::default();
    let session = started(with_shell(&model, &local).jobs(jobs.clone())).await;
    let mut turn = session.prompt("Build.");
    until_output(&mut turn).await;
    turn.control().steer("Also say hello.").unwrap();
    turn.await.unwrap();

    let steered = &model.requests()[1];
    assert_eq!(said(&steered.items), ["Build.", "Also say hello."]);
    assert!(steered.world().last().unwrap().contains("exit 7\nstate: running"));
    let outline = outline(&steered.items);
    assert!(outline.contains("Still running as job 1."), "{outline}");
    assert!(!folder.path().join("next").exists());

    fs::write(folder.path().join("gate"), "\n").unwrap();
    while !jobs.list()[0].state.has_ended() {
        tokio::task::yield_now().await;
    }
    session.prompt("And now?").await.unwrap();
    let last = model.requests().pop().unwrap();
    assert!(last.world().last().unwrap().contains("state: ended with status 7; call job"));
}

#[tokio::test]
async fn a_cancelled_command_leaves_its_output_in_the_history() {
    let (_folder, local) = project_with_gate();
    let model = ScriptedModel::new()
        .call("shell", json!({ "command": "echo FAILED; read -r _ <>gate" }))
        .say("It printed FAILED.");
    let session = started(with_shell(&model, &local)).await;
    let mut turn = session.prompt("Test.");
    until_output(&mut turn).await;
    turn.control().cancel();
    turn.await.unwrap_err();

    session.prompt("Why?").await.unwrap();
    let history = serde_json::to_string(&model.requests()[1].items).unwrap();
    assert!(history.contains(r"Killed, because the turn was cancelled.\nFAILED\n"), "{history}");
}

#[tokio::test]
async fn sessions_that_share_an_environment_do_not_share_jobs() {
    let (_folder, local) = project_with_gate();
    let jobs = Jobs::default();
    let owner =
        ScriptedModel::new().call("shell", json!({ "command": "sleep 600 &" })).say("Started.");
    let session = started(with_shell(&owner, &local).jobs(jobs.clone())).await;
    session.prompt("Serve.").await.unwrap();

    let other = ScriptedModel::new().call("job", json!({ "id": 1, "stop": true })).say("None.");
    started(with_shell(&other, &local)).await.prompt("Stop it.").await.unwrap();
    assert!(last_results(&other)[0].starts_with("There is no job 1."));
    assert_eq!(jobs.list()[0].state.to_string(), "running in the background");
    local.shutdown().await;
    assert_eq!(jobs.list()[0].state.to_string(), "stopped");
}
