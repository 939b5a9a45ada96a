//! A free-form call runs, and stays in the history across a resume and a change of model.

use turnstep::{
    Part, Session, ToolCall, exec,
    journal::MemoryJournal,
    testing::{InMemory, ScriptedModel},
};

use crate::{provider::*, support::*};

const PATCH: &str = "*** Begin Patch\n*** Add File: a\n+\"new\"\n*** End Patch";

#[tokio::test]
async fn a_free_form_patch_keeps_its_form_for_gpt_and_becomes_json_for_claude() {
    let (files, journal) = (InMemory::new(), MemoryJournal::default());
    let open = |model: &Hosted| {
        let builder = Session::builder(model.clone()).environment(files.clone());
        started(builder.tool(exec::apply_patch(&[])).journal(journal.clone()))
    };
    let [gpt, claude] = APPENDING;
    let call = Part::call(ToolCall::free_form("c1", "apply_patch", PATCH));
    let script = ScriptedModel::new().reply([call].into_iter().collect());
    let gpt = Hosted::new(gpt, script.say("Done.").say("Done."));
    open(&gpt).await.prompt("Add it.").await.unwrap();
    assert_eq!(files.file("a").unwrap(), "\"new\"\n");

    open(&gpt).await.prompt("Thanks.").await.unwrap();
    let bodies = gpt.bodies();
    assert!(bodies[2].extends(&bodies[1]));
    let items = bodies[2].items();
    assert_eq!(items[0]["tools"][0]["type"], "custom");
    let find = |kind: &str| items.iter().find(|item| item["type"] == kind).unwrap();
    assert_eq!(find("custom_tool_call")["input"], PATCH);
    assert_eq!(find("custom_tool_call_output")["output"], "Created a");

    let claude = Hosted::new(claude, ScriptedModel::new().say("Done."));
    open(&claude).await.prompt("Thanks again.").await.unwrap();
    let messages = claude.bodies()[0].items();
    let reply = messages.iter().find(|message| message["role"] == "assistant").unwrap();
    assert_eq!(reply["content"][0]["input"]["input"], PATCH);
}
