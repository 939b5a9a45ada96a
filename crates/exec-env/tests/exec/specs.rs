//! What the model sees of the tools, and how it picks an environment.

use exec_env::{EditTool, Outline, testing::InMemory, tools};
use serde_json::json;
use tool_router::Router;
use turn_core::Capabilities;

use crate::bench::{Bench, assert_fails};

fn signatures(edit: EditTool, environments: &[&str]) -> String {
    let signatures = tools(edit, environments).into_iter().map(|tool| {
        let schema = &tool.spec().schema;
        let mut fields: Vec<String> =
            schema["properties"].as_object().unwrap().keys().cloned().collect();
        fields.sort();
        let required = schema["required"].as_array().unwrap();
        fields.iter_mut().filter(|it| !required.contains(&json!(it))).for_each(|it| it.push('?'));
        format!("{} {{{}}}", tool.name(), fields.join(", "))
    });
    signatures.collect::<Vec<_>>().join("\n")
}

#[test]
fn the_tools_have_their_fixed_names() {
    insta::assert_snapshot!(signatures(EditTool::ApplyPatch, &["local"]), @"
    shell {command, escalate?, network?, timeout_ms?, tty?, writable?}
    read_file {limit?, offset?, path}
    apply_patch {input}
    ");
    insta::assert_snapshot!(signatures(EditTool::EditFile, &["local", "box"]), @"
    shell {command, environment?, escalate?, network?, timeout_ms?, tty?, writable?}
    read_file {environment?, limit?, offset?, path}
    edit_file {environment?, new_string, old_string, path, replace_all?}
    ");
}

#[tokio::test]
async fn a_call_goes_to_the_environment_that_it_names() {
    let mut bench = Bench::memory().await;
    bench.put("a", "here\n");
    bench.turn = bench.turn.environment(InMemory::new().named("box").with_file("a", "there\n"));
    let read = |name| bench.call("read_file", json!({ "path": "a", "environment": name }));
    assert_eq!(bench.read("a").await.unwrap(), "here\n");
    assert_eq!(read("box").await.unwrap(), "there\n");
    assert_fails(read("bax").await, r#"This turn has ["local", "box"]"#);
}

#[tokio::test]
async fn other_argument_names_are_accepted() {
    let bench = Bench::memory().await;
    bench.put("a", "1\n");
    for arguments in [
        json!({ "path": "a", "old": "1", "new": "2" }),
        json!({ "file_path": "a", "old_str": "2", "new_str": "3" }),
    ] {
        assert_eq!(Outline::of("edit_file", &arguments.to_string()).to_string(), "edit a");
        bench.call("edit_file", arguments).await.unwrap();
    }
    assert_eq!(bench.call("read_file", json!({ "file_path": "a" })).await.unwrap(), "3\n");
}

#[test]
fn a_patch_is_free_form_unless_it_needs_an_environment() {
    let is_free_form = |environments: &[&str]| {
        let router = Router::new([exec_env::apply_patch(environments)], &Capabilities::default());
        router.specs()[0].free_form.is_some()
    };
    assert!(is_free_form(&["local"]));
    assert!(!is_free_form(&["local", "box"]));
}
