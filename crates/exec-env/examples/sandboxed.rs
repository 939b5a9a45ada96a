//! Runs tool calls in a scratch folder, as a model might make them, and shows what it would be told.
#![allow(clippy::print_stdout)]

use exec_env::{EditTool, Local, LocalFolder};
use serde_json::json;
use tool_router::Router;
use turn_core::{CallScope, ToolCall, Turn};

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let scratch = tempfile::tempdir()?;
    let workspace = scratch.path().join("workspace");
    std::fs::create_dir(&workspace)?;

    let local = Local::new(LocalFolder::new(&workspace)?);
    if let Err(reason) = local.enforcement() {
        println!("There is no sandbox here, so commands will be refused: {reason}\n");
    }
    let turn = Turn::builder().environment(local.clone()).build();
    let router = Router::new(exec_env::tools(EditTool::EditFile, &["local"]), turn.capabilities());

    let calls = [
        ToolCall::new(
            "1",
            "edit_file",
            json!({ "path": "hi.sh", "old_string": "", "new_string": "echo Hello" }),
        ),
        ToolCall::new("2", "shell", json!({ "command": "sh hi.sh" })),
        ToolCall::new("3", "shell", json!({ "command": "cp hi.sh .." })),
        ToolCall::new("4", "shell", json!({ "command": "cp hi.sh ..", "escalate": "to share it" })),
    ];
    let results = router.run(&calls, &CallScope::new(turn), &()).await;
    for (call, result) in calls.iter().zip(results) {
        println!("> {} {}\n{}\n", call.name, call.arguments, result.output.to_text().trim_end());
    }
    local.shutdown().await;
    Ok(())
}
