//! What only an embedder meets. The CLI's tests cover the rest.
#![allow(clippy::unwrap_used)]

use std::fs;

use turnstep::testing::ScriptedModel;
use turnstep_config::{Agent, Config, Dirs, LeftOut, Review};

#[tokio::test]
async fn with_nothing_to_confine_it_a_server_whose_code_has_changed_is_left_out() {
    let (home, project) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let write = |name, text| fs::write(project.path().join(name), text).unwrap();
    write(".mcp.json", r#"{"mcpServers": {"own": {"command": "sh", "args": ["own.sh"]}}}"#);
    write("own.sh", "exit");
    let load = || Config::load(Dirs::new(&home, &project).unwrap(), []).unwrap();
    assert_eq!(load().servers().1, [("own".to_owned(), LeftOut::Untrusted)]);
    Review::of(&load()).accept().unwrap();
    assert!(load().servers().0.contains_key("own"));

    write("own.sh", "touch ran");
    assert!(matches!(load().servers().1[..], [(_, LeftOut::Broken(_))]));
    assert!(load().warnings()[0].starts_with("`mcp_servers.own` is not started, as "));
    let agent = Agent::start(load()).await.unwrap();
    let session = agent.session(ScriptedModel::new().say("")).unwrap().build().await.unwrap();
    session.prompt("Ask @own.").await.unwrap();
    agent.shutdown().await;
    assert!(!project.path().join("ran").exists());
}
