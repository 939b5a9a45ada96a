//! Starts an agent from a home's and a project's files, asks for trust, and resumes its session.
#![allow(clippy::print_stdout)]

use std::{error::Error, fs};

use turnstep::testing::ScriptedModel;
use turnstep_config::{Agent, Config, Dirs, Override, Review, SessionFile};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let (home, project) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::write(home.path().join("config.toml"), "sandbox_mode = 'read-only'")?;
    fs::create_dir(project.path().join(".turnstep"))?;
    fs::write(project.path().join(".turnstep/config.toml"), "sandbox_mode = 'workspace-write'")?;
    let dirs = Dirs::new(&home, &project)?;
    let load =
        || Config::load(dirs.clone(), [Override::parse("--set", "builtin_tools=['shell']")?]);

    // The project would allow more than the user does, so that waits for trust.
    let config = load()?;
    let review = Review::of(&config);
    review.definitions.iter().for_each(|it| println!("trusting {} = {}", it.key, it.value));
    review.accept()?;

    let (agent, file) = (Agent::start(load()?).await?, SessionFile::new(&dirs));
    let model = ScriptedModel::new().say("Hello.");
    let session = agent.session(model)?.id(&file.id).journal(file.open().await?).build().await?;
    println!("sandbox: {}", session.preview(None).await?.turn().permissions().sandbox.as_str());
    println!("answer: {}", session.prompt("Say hello.").await?.text);
    drop(session);

    let journal = SessionFile::find(&dirs, "last")?.open().await?;
    let resumed = agent.session(ScriptedModel::new())?.journal(journal).build().await?;
    println!("resumed with {} items", resumed.history().await?.len());
    agent.shutdown().await;
    Ok(())
}
