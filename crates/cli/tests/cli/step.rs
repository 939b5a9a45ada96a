//! Tests `turnstep step`, which shows what the model would see.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{BANK, Bench};

fn project() -> Bench {
    let mut bench = Bench::new();
    bench.variables.clear();
    bench.write("../home/AGENTS.md", "Be brief.\n");
    bench.write("AGENTS.md", "Indent with tabs.\n");
    bench.write(".agents/skills/audit/SKILL.md", "---\ndescription: Audits.\n---\nCount.\n");
    bench.configure(&format!("builtin_tools = []\n{BANK}enabled_tools = [\"transfer\"]"));
    bench
}

#[test]
fn it_shows_each_part_with_its_origin_and_needs_no_key() {
    let bench = project();
    assert_snapshot!(bench.run(&["step"]), @"
    $ turnstep step
    Model scripted, with a window of 128000 tokens

    World, about N tokens
      environment local (N tokens)
        directory: [ROOT]/project
        state: ready
        system: [SYSTEM]
        What you write to /tmp stays in the sandbox, where the user does not see it.
      permissions (N tokens)
        sandbox: workspace-write
        network: closed by default
        approval: nobody to ask, so a call that needs it is refused
      note date (N tokens)
        [DATE]
      server bank (N tokens)
        state: ready
      instructions [ROOT]/home/AGENTS.md (N tokens)
        Be brief.
      instructions [ROOT]/project/AGENTS.md (N tokens)
        Indent with tabs.
      skill audit (N tokens)
        Audits.
        file: [ROOT]/project/.agents/skills/audit/SKILL.md
      searched for skills and plugins: [ROOT]/project/.agents/skills

    Tools, about N tokens
      mcp__bank__transfer (N tokens, server bank)
        Sends dollars.
      read_result (N tokens, built in)
        Reads or searches a result that was too long to show.

    Not on offer, and why
      MCP server `bank`: enabled_tools or disabled_tools hides crash, hang, reprice, variables
      built-in tools: all but those in builtin_tools
    [exit 0]
    ");
    assert_eq!((bench.model.count(), bench.journals().len()), (0, 0));
}

#[test]
fn json() {
    assert_snapshot!(project().run(&["step", "--json", "Use $audit"]), @r#"
    $ turnstep step --json 'Use $audit'
    {"model":"scripted","world":[{"kind":"environment","name":"local","text":"directory: [ROOT]/project\nstate: ready\nsystem: [SYSTEM]\nWhat you write to /tmp stays in the sandbox, where the user does not see it.","tokens":N},{"kind":"permissions","name":"","text":"sandbox: workspace-write\nnetwork: closed by default\napproval: nobody to ask, so a call that needs it is refused","tokens":N},{"kind":"note","name":"date","text":"[DATE]","tokens":N},{"kind":"server","name":"bank","text":"state: ready","tokens":N},{"kind":"instructions","name":"[ROOT]/home/AGENTS.md","text":"Be brief.","tokens":N},{"kind":"instructions","name":"[ROOT]/project/AGENTS.md","text":"Indent with tabs.","tokens":N},{"kind":"skill","name":"audit","text":"Audits.\nfile: [ROOT]/project/.agents/skills/audit/SKILL.md","tokens":N},{"kind":"skill_body","name":"audit","text":"Count.","tokens":N}],"tools":[{"name":"mcp__bank__transfer","description":"Sends dollars.","schema":{"type":"object","properties":{"amount":{"type":"integer"}},"required":["amount"]},"tokens":N,"origin":"server bank"},{"name":"read_result","description":"Reads or searches a result that was too long to show.","schema":{"type":"object","properties":{"call_id":{"type":"string"},"offset":{"type":"integer","description":"The byte to start at."},"pattern":{"type":"string","description":"A regular expression. Returns the lines that match."},"context":{"type":"integer","description":"Lines around each match."}},"required":["call_id"]},"tokens":N,"origin":"built in"}],"recommended":[],"deferred":[],"warnings":[],"tokens":N,"not_on_offer":["MCP server `bank`: enabled_tools or disabled_tools hides crash, hang, reprice, variables","built-in tools: all but those in builtin_tools"]}
    [exit 0]
    "#);
}

#[test]
fn it_says_why_the_model_cannot_see_a_tool() {
    let bench = Bench::new();
    bench.write(".mcp.json", r#"{ "mcpServers": { "cloned": { "command": "sh" } } }"#);
    bench.configure(&format!(
        r#"mcp_optional_startup_grace_ms = 0
        {BANK}disabled_tools = ["crash"]
        [mcp_servers.off]
        enabled = false
        [mcp_servers.locked]
        url = "{}"
        bearer_token_env_var = "UNSET_TOKEN"
        [mcp_servers.slow]
        command = "sh"
        args = ["-c", "while read -r line; do :; done"]"#,
        bench.model.url
    ));
    let mut step = bench.run(&["step"]);
    step.stdout.drain(..step.stdout.find("Not on offer").unwrap());
    assert_snapshot!(step, @"
    $ turnstep step
    Not on offer, and why
      MCP server `bank`: enabled_tools or disabled_tools hides crash
      MCP server `slow`: still starting; `required = true` or @slow waits for it
      MCP server `cloned`: not trusted
      MCP server `locked`: the environment variable UNSET_TOKEN is not set
      MCP server `off`: enabled = false
    [stderr]
    warning: [ROOT]/project/.mcp.json: `mcp_servers.cloned` is left out: it is not trusted; review it with `turnstep trust`
    warning: the MCP server `locked` is left out: the environment variable UNSET_TOKEN is not set
    [exit 0]
    ");
}

#[test]
fn a_large_catalog_is_deferred_unless_search_is_off() {
    let bench = Bench::new();
    bench.configure(&format!("model_context_window = 1000\n{BANK}"));
    let deferred = |args: &[&str]| bench.run(args).json()["deferred"].clone();
    assert!(deferred(&["step", "--json"]).as_array().unwrap().contains(&json!("mcp__bank__hang")));
    assert!(bench.run(&["step"]).stdout.contains("deferred until tool_search loads them"));
    assert_eq!(deferred(&["step", "--json", "-c", "tool_search=off"]), json!([]));
}
