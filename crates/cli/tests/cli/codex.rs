//! Tests that a config pasted from Codex is never less safe here than it was there.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{BANK, Bench, Model, call, say};

#[test]
fn a_pasted_codex_config_causes_only_warnings() {
    let bench = Bench::new();
    bench.configure(
        r#"model_reasoning_effort = "high"
        model_supports_reasoning_summaries = true
        approval_policy = "on-failure"
        notify = ["notify-send"]
        profile = "fast"

        [profiles.fast]
        model = "mini"

        [projects."/srv/app"]
        trust_level = "trusted"

        [features]
        tool_search = true

        [sandbox_workspace_write]
        network_access = true
        exclude_slash_tmp = false

        [model_providers.azure]
        name = "Azure"
        base_url = "https://azure.invalid/openai"
        env_key_instructions = "Ask the admin."
        query_params = { api-version = "preview" }

        [mcp_servers.docs]
        command = "docs-server"
        enabled = false
        startup_timeout_ms = 20_000
        tools.search.approval_mode = "approve""#,
    );
    bench.model.will([say("Hello.")]);
    assert_snapshot!(bench.run(&["run", "Hi"]), @"
    $ turnstep run Hi
    Hello.
    [stderr]
    warning: [ROOT]/home/config.toml:5: unknown key `model_supports_reasoning_summaries` is ignored
    warning: [ROOT]/home/config.toml:7: unknown key `notify` is ignored
    warning: [ROOT]/home/config.toml:13: unknown key `projects` is ignored
    warning: [ROOT]/home/config.toml:16: unknown key `features` is ignored
    warning: [ROOT]/home/config.toml:21: unknown key `sandbox_workspace_write.exclude_slash_tmp` is ignored
    warning: [ROOT]/home/config.toml:26: unknown key `model_providers.azure.env_key_instructions` is ignored
    [exit 0]
    ");
}

#[test]
fn a_tools_own_approval_mode_wins_over_its_servers() {
    for (server, tool, ledger) in [("approve", "prompt", ""), ("prompt", "approve", "5\n")] {
        let bench = Bench::new();
        let bank = BANK.replace("approve\"", &format!("{server}\""));
        bench.configure(&format!("{bank}tools.transfer.approval_mode = \"{tool}\""));
        bench.model.will([call("mcp__bank__transfer", json!({ "amount": 5 })), say("Done.")]);
        bench.run(&["run", "Pay"]).ok();
        assert_eq!(bench.read("../ledger"), ledger);
        let result = &bench.model.request(2).results()[0];
        assert_eq!(result.contains("tools.transfer.approval_mode"), ledger.is_empty(), "{result}");
    }
}

#[test]
fn keys_that_restrict_are_honoured() {
    let profile = "profile = 'safe'\nprofiles.safe.sandbox_mode = 'read-only'";
    for (config, told) in [
        ("default_permissions = ':read-only'", "sandbox: read-only"),
        ("default_permissions = ':workspace'\nsandbox_mode = 'read-only'", "sandbox: read-only"),
        (
            "default_permissions = ':read-only'\nsandbox_mode = 'danger-full-access'",
            "sandbox: read-only",
        ),
        ("default_permissions = ':danger-full-access'", "sandbox: danger-full-access"),
        ("approval_policy.granular.sandbox_approval = false", "approval: never"),
        (profile, "sandbox: read-only"),
    ] {
        let bench = Bench::new();
        assert!(!bench.run(&["step"]).ok().stdout.contains(told));
        bench.configure(config);
        let step = bench.run(&["step"]).ok();
        assert!(step.stdout.contains(told) && step.stderr.is_empty(), "{config}\n{step}");
    }

    let bench = Bench::new();
    bench.configure("features.shell_tool = false");
    bench.model.will([say("Hello.")]);
    bench.run(&["run", "Hi"]).ok();
    assert_eq!(["shell", "read_file"].map(|it| bench.model.request(1).offers(it)), [false, true]);
}

#[test]
fn keys_that_cannot_be_honoured_are_refused_by_name() {
    let server = "[mcp_servers.docs]\ncommand = 'docs'\n";
    let errors = [
        "default_permissions = 'mine'\npermissions.mine.filesystem.'/srv' = 'none'",
        "profile = 'missing'",
        "forced_login_method = 'chatgpt'",
        "features.network_proxy = true",
        "[[hooks.PreToolUse]]\nmatcher = 'shell'",
        &format!("{server}environment_id = 'box'"),
        &format!("{server}env_vars = [{{ name = 'A', source = 'remote' }}]"),
    ];
    let bench = Bench::new();
    let errors = errors.map(|config| {
        bench.configure(config);
        let run = bench.run(&["run", "Hi"]);
        assert_eq!(run.code, Some(2), "{run}");
        run.stderr
    });
    assert_snapshot!(errors.concat(), @"
    error: [ROOT]/home/config.toml:4: `default_permissions` cannot be honoured: only :read-only, :workspace and :danger-full-access are known
    hint: remove it if you can do without what it restricts
    error: [ROOT]/home/config.toml:4: `profile` cannot be honoured: there is no table of that name under [profiles] in the same file
    hint: remove it if you can do without what it restricts
    error: [ROOT]/home/config.toml:4: `forced_login_method` cannot be honoured: only API keys are used
    hint: remove it if you can do without what it restricts
    error: [ROOT]/home/config.toml:4: `features.network_proxy` cannot be honoured: the network is either open or closed
    hint: remove it if you can do without what it restricts
    error: [ROOT]/home/config.toml:4: `hooks.PreToolUse` cannot be honoured: hooks are not run, so none could stop a call
    hint: remove it if you can do without what it restricts
    error: [ROOT]/home/config.toml:6: `mcp_servers.docs.environment_id` cannot be honoured: servers run only on this machine
    hint: remove it if you can do without what it restricts
    error: [ROOT]/home/config.toml:6: `mcp_servers.docs.env_vars` cannot be honoured: variables come only from this machine
    hint: remove it if you can do without what it restricts
    ");
}

#[test]
fn openai_base_url_is_where_requests_go() {
    let (mut bench, proxy) = (Bench::new(), Model::start());
    bench.variables.push(("OPENAI_API_KEY", "sk-test-abcdef0123456789"));
    bench
        .write("../home/config.toml", &format!("model = 'any'\nopenai_base_url = '{}'", proxy.url));
    // If the key were ignored, a request would leave this machine.
    assert_eq!(bench.run(&["step"]).ok().stderr, "");
    proxy.will([say("From the proxy.")]);
    assert_eq!(bench.run(&["run", "Hi"]).ok().stdout, "From the proxy.\n");
}

#[test]
fn shell_environment_policy_chooses_a_commands_variables() {
    for (policy, expected) in [
        ("", "a,b,c,,,"),
        ("inherit = 'core'", ",,,,,"),
        ("exclude = ['app_*']", ",,c,,,"),
        ("ignore_default_excludes = false", "a,b,,,,"),
        ("include_only = ['PATH', 'APP_?']", "a,,,,,"),
        ("filters = { 'APP_*' = 'include', 'APP_A' = 'exclude' }", ",b,,,,"),
        ("inherit = 'none'\nset = { OWN = 'd', DB_PASS = 'e' }", ",,,d,e,"),
    ] {
        let mut bench = Bench::new();
        bench.variables.extend([
            ("APP_A", "a"),
            ("APP_BB", "b"),
            ("MONKEY", "c"),
            ("DB_PASS", "x"),
        ]);
        let table = format!("[shell_environment_policy]\n{policy}");
        bench.configure(&format!("sandbox_mode = 'danger-full-access'\n{table}"));
        let command = "echo $APP_A,$APP_BB,$MONKEY,$OWN,$DB_PASS,$MODEL_PASS >seen";
        bench.model.will([call("shell", json!({ "command": command })), say("Done.")]);
        bench.run(&["run", "Look"]).ok();
        assert_eq!(bench.read("seen").trim(), expected, "{policy}");
    }
}

#[test]
fn env_vars_takes_names_and_tables() {
    let mut bench = Bench::new();
    bench.variables.extend([("FIRST", "1"), ("SECOND", "2"), ("THIRD", "3")]);
    bench.configure(&format!("{BANK}env_vars = ['FIRST', {{ name = 'SECOND' }}]"));
    bench.model.will([call("mcp__bank__variables", json!({})), say("Done.")]);
    bench.run(&["run", "Look"]).ok();
    let seen = &bench.model.request(2).results()[0];
    assert_eq!(["FIRST=1", "SECOND=2", "THIRD"].map(|it| seen.contains(it)), [true, true, false]);
}
