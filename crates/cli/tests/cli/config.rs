use insta::assert_snapshot;
use serde_json::json;

use crate::support::{Bench, KEY, say};

/// What `turnstep run` makes of a home's config that is exactly `text`, and must fail on.
fn error_in(text: &str) -> String {
    let bench = Bench::new();
    bench.write("../home/config.toml", text);
    let run = bench.run(&["run", "Hi"]);
    assert_eq!((run.code, run.stdout.as_str()), (Some(2), ""), "{run}");
    run.stderr.replace(bench.path("..").canonicalize().unwrap().to_str().unwrap(), "[ROOT]")
}

#[test]
fn with_no_model_the_error_shows_a_working_command() {
    let bench = Bench::new();
    std::fs::remove_dir_all(bench.path("../home")).unwrap();
    assert_snapshot!(bench.run(&["run", "Hi"]), @r#"
    $ turnstep run Hi
    [stderr]
    error: no model is configured
    hint: name one, or set `model` in [ROOT]/home/config.toml:
      OPENAI_API_KEY=… turnstep run --model gpt-6.1-sol "Say hello"
      turnstep run --provider ollama --model qwen3 "Say hello"
    `turnstep demo` needs no model
    [exit 2]
    "#);
    assert_snapshot!(bench.run(&[]), @r#"
    $ turnstep
    [stderr]
    error: no model is configured
    hint: name one, or set `model` in [ROOT]/home/config.toml:
      OPENAI_API_KEY=… turnstep run --model gpt-6.1-sol "Say hello"
      turnstep run --provider ollama --model qwen3 "Say hello"
    `turnstep demo` needs no model
    [exit 2]
    "#);
    assert_eq!(bench.run(&["step", "--json"]).json()["model"], "(not configured)");
}

#[test]
fn an_error_names_the_file_line_and_key() {
    assert_snapshot!(error_in("\n\nsandbox_mode = \"open\""), @"
    error: [ROOT]/home/config.toml:3: `sandbox_mode`: unknown value `open`, expected one of `read-only`, `workspace-write`, `danger-full-access`
    hint: `turnstep schema config` describes every key
    ");
    assert_snapshot!(error_in("[mcp_servers.a]\ncommand = \"sh\"\nargs = \"-c\""), @r#"
    error: [ROOT]/home/config.toml:3: `mcp_servers.a.args`: invalid type: string "-c", expected a list
    hint: `turnstep schema config` describes every key
    "#);
    assert_snapshot!(error_in("model_context_window = 0"), @"
    error: [ROOT]/home/config.toml:1: `model_context_window`: invalid value: integer `0`, expected a whole number above 0
    hint: `turnstep schema config` describes every key
    ");
    assert_snapshot!(error_in("[mcp_servers.a]\ncommand = \"sh\"\ntool_timeout_sec = -1"), @"
    error: [ROOT]/home/config.toml:3: `mcp_servers.a.tool_timeout_sec`: expected a positive number of seconds
    hint: `turnstep schema config` describes every key
    ");
    assert_snapshot!(error_in("# A comment.\nmodel = gpt-5"), @"
    error: [ROOT]/home/config.toml:2: `model`: string values must be quoted, expected literal string
    hint: mend the TOML there; text needs quotes, and a key may come only once
    ");
    assert_snapshot!(error_in("tool_search = \"off\"\ntool_search = \"auto\""), @"
    error: [ROOT]/home/config.toml:2: `tool_search`: duplicate key
    hint: mend the TOML there; text needs quotes, and a key may come only once
    ");
    assert_snapshot!(error_in("\n[mcp_servers.a]\nargs = []"), @"
    error: [ROOT]/home/config.toml:2: `mcp_servers.a`: it needs a `command` or a `url`
    hint: give `command` for a server on stdio, or `url` for one on HTTP
    ");
}

#[test]
fn a_near_miss_or_a_misplaced_key_is_an_error() {
    assert_snapshot!(error_in("sandbox-mode = \"read-only\""), @"
    error: [ROOT]/home/config.toml:1: unknown key `sandbox-mode`
    hint: did you mean `sandbox_mode`?
    ");
    assert_snapshot!(error_in("[mcpServers.a]\ncommand = \"sh\""), @"
    error: [ROOT]/home/config.toml:1: unknown key `mcpServers`
    hint: did you mean `mcp_servers`?
    ");
    assert_snapshot!(error_in("[mcp_servers.a]\ncomand = \"sh\""), @"
    error: [ROOT]/home/config.toml:2: unknown key `mcp_servers.a.comand`
    hint: did you mean `command`?
    ");
    let misplaced = "[mcp_servers.a]\ncommand = \"sh\"\nsandbox_mode = \"read-only\"";
    assert_snapshot!(error_in(misplaced), @"
    error: [ROOT]/home/config.toml:3: unknown key `mcp_servers.a.sandbox_mode`
    hint: it belongs at the top, before the first [table]
    ");
}

#[test]
fn a_provider_or_an_environment_that_cannot_be_used() {
    let mut bench = Bench::new();
    let run = |bench: &Bench, setting: &str| bench.run(&["run", "-c", setting, "Hi"]);
    assert_snapshot!(bench.run(&["run", "--provider", "tset", "Hi"]), @"
    $ turnstep run --provider tset Hi
    [stderr]
    error: --provider: `model_provider`: there is no provider `tset`
    hint: use one of openai, anthropic, gemini, openrouter, deepseek, mistral, xai, groq, azure, bedrock, vertex, ollama, lmstudio, llama-cpp, test, or add [model_providers.tset]
    [exit 2]
    ");
    assert_snapshot!(run(&bench, "model_providers.test.base_url=localhost"), @"
    $ turnstep run -c model_providers.test.base_url=localhost Hi
    [stderr]
    error: -c: `model_providers.test`: the base URL is not valid: relative URL without a base; it should look like http://127.0.0.1:PORT/v1
    [exit 2]
    ");
    assert_snapshot!(run(&bench, "environments.box.command=['sh']"), @r#"
    $ turnstep run -c environments.box.command=['sh'] Hi
    [stderr]
    error: -c: `environments.box`: it needs a `cwd`, as an absolute path
    hint: as in [environments.box] with command = ["ssh", "box", "sh"] and cwd = "/srv/app"
    [exit 2]
    "#);
    bench.variables.clear();
    assert_snapshot!(bench.run(&["run", "Hi"]), @"
    $ turnstep run Hi
    [stderr]
    error: the environment variable MODEL_PASS is not set
    hint: export the secret in it, or name another in `model_providers.test.env_key`
    [exit 2]
    ");

    let pasted = bench.read("../home/config.toml").replace("MODEL_PASS", KEY);
    bench.write("../home/config.toml", &pasted);
    assert_snapshot!(bench.run(&["run", "Hi"]), @"
    $ turnstep run Hi
    [stderr]
    error: [ROOT]/home/config.toml:3: `model_providers.test.env_key`: no environment variable of that name is set
    hint: give the variable's name there, not its value
    [exit 2]
    ");
}

#[test]
fn flags_win_over_the_project_which_wins_over_the_home() {
    let bench = Bench::new();
    let model =
        |args: &[&str]| bench.run(&[&["step", "--json"], args].concat()).json()["model"].clone();
    assert_eq!(model(&[]), "scripted");
    bench.write(".turnstep/config.toml", "model = \"root\"");
    bench.write("inner/.turnstep/config.toml", "model = \"inner\"");
    bench.write("other/file", "");
    assert_eq!(model(&["-C", "other"]), "root");
    assert_eq!(model(&["-C", "inner"]), "inner");
    assert_eq!(model(&["-c", "model=4.1"]), "4.1");
    assert_eq!(model(&["--model", "flag", "-c", "model=setting"]), "flag");
}

#[test]
fn overrides_count_on_both_sides_of_the_command() {
    let bench = Bench::new();
    let step = bench.run(&["-c", "sandbox_mode=read-only", "step", "-c", "model=other"]).ok();
    assert!(step.stdout.contains("sandbox: read-only") && step.stdout.contains("Model other"));
}

#[test]
fn a_bad_override() {
    let bench = Bench::new();
    assert_snapshot!(bench.run(&["step", "-c", "model"]), @"
    $ turnstep step -c model
    [stderr]
    error: -c model has no value
    hint: write it as -c KEY=VALUE, such as -c mcp_servers.files.enabled=false
    [exit 2]
    ");
    assert_snapshot!(bench.run(&["step", "-c", "a b=1"]), @"
    $ turnstep step -c 'a b=1'
    [stderr]
    error: -c: `a b` is not a key
    hint: write it as -c KEY=VALUE, such as -c mcp_servers.files.enabled=false
    [exit 2]
    ");
    assert_snapshot!(bench.run(&["step", "-c", "modle=x"]), @"
    $ turnstep step -c modle=x
    [stderr]
    error: -c: unknown key `modle`
    hint: did you mean `model`?
    [exit 2]
    ");
    assert_snapshot!(bench.run(&["step", "-c", "approval_policy=untrusted"]), @"
    $ turnstep step -c approval_policy=untrusted
    [stderr]
    error: -c: `approval_policy`: unknown value `untrusted`, expected one of `on-failure`, `on-request`, `never`
    hint: `turnstep schema config` describes every key
    [exit 2]
    ");
}

#[test]
fn a_providers_settings_reach_the_request() {
    let mut bench = Bench::new();
    bench.variables.push(("TEAM", "platform"));
    bench.configure(&format!(
        r#"model_max_output_tokens = 77
        model_edit_tool = "apply_patch"
        [model_providers.anthropic]
        base_url = "{}"
        query_params = {{ version = "2" }}
        http_headers = {{ x-fixed = "yes" }}
        env_http_headers = {{ x-team = "TEAM" }}
        extra_body = {{ temperature = 0 }}"#,
        bench.model.url
    ));
    bench.model.will([say("Hello.")]);
    assert_snapshot!(bench.run(&["run", "--provider", "anthropic", "--model", "big", "Hi"]), @"
    $ turnstep run --provider anthropic --model big Hi
    Hello.
    [exit 0]
    ");
    let request = bench.model.request(1);
    assert_eq!(request.path, "/v1/messages?version=2");
    assert_eq!([&request.headers["x-fixed"], &request.headers["x-team"]], ["yes", "platform"]);
    let sent = ["model", "max_tokens", "temperature"].map(|key| request.json()[key].clone());
    assert_eq!(sent, [json!("big"), json!(77), json!(0)]);
    assert!(request.offers("apply_patch") && !request.offers("edit_file"));
}

#[test]
fn a_prefix_that_could_never_match_is_an_error() {
    assert_snapshot!(error_in("model = \"a\"\nallowed_commands = [\"git add\", \"git *\"]"), @r#"
    error: [ROOT]/home/config.toml:2: `allowed_commands`: expected only the words that a command starts with, such as "git commit", and not "git *"
    hint: `turnstep schema config` describes every key
    "#);
}
