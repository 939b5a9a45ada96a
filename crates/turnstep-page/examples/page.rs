//! Records a turn in which a tool edits AGENTS.md, and writes its page.
#![allow(clippy::print_stdout)]

use std::{error::Error, fs};

use serde_json::json;
use turnstep::{
    LocalFolder, Session,
    exec::{self, Local},
    journal::MemoryJournal,
    testing::ScriptedModel,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let project = tempfile::tempdir()?;
    fs::write(project.path().join("AGENTS.md"), "Answer in English.\n")?;
    let edit = json!({ "path": "AGENTS.md", "old_string": "English", "new_string": "French" });
    let model = ScriptedModel::new().call("edit_file", edit).say("C'est fait.");

    let journal = MemoryJournal::default();
    let session = Session::builder(model)
        .environment(Local::new(LocalFolder::new(project.path())?))
        .tool(exec::edit_file(&[]))
        .journal(journal.clone());
    session.build().await?.prompt("Switch to French for good.").await?;

    let (file, path) = tempfile::Builder::new().suffix(".html").tempfile()?.keep()?;
    turnstep_page::write(&journal.recording(), file)?;
    println!("Open {}", path.display());
    Ok(())
}
