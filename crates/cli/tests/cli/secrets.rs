//! Tests that keys and tokens stay out of requests, journals and output.

use serde_json::json;

use crate::support::{BANK, Bench, KEY, WIRES, call, say};

const TOKEN: &str = "site-token-0123456789";
const PLAIN: &str = "plain-value-0123456789";

/// Runs a turn, and returns each text that a secret must not reach.
fn traces(bench: &Bench, prompt: &str) -> [String; 3] {
    let run = bench.pipe(prompt, &["run", "--json", "-"]).ok();
    let requests = bench.model.requests().into_iter().map(|request| request.body).collect();
    [run.to_string(), requests, std::fs::read_to_string(&bench.journals()[0]).unwrap()]
}

#[track_caller]
fn assert_masked(traces: &[String]) {
    for trace in traces {
        assert!(!trace.contains(KEY) && !trace.contains(TOKEN), "{trace}");
        assert!(trace.contains(PLAIN), "the control is missing from: {trace}");
    }
}

fn bench_with_a_token(wire: &'static str, more: &str) -> Bench {
    let mut bench = Bench::on(wire);
    bench.variables.extend([("SITE_PASS", TOKEN), ("PLAIN", PLAIN)]);
    let site = "[mcp_servers.site]\nenabled = false\nbearer_token_env_var = \"SITE_PASS\"";
    bench.configure(&format!("sandbox_mode = \"danger-full-access\"\n{site}\n{more}"));
    bench
}

#[test]
fn a_secret_in_the_prompt_is_masked() {
    let bench = bench_with_a_token("chat", "");
    bench.model.will([say("Noted.")]);
    assert_masked(&traces(&bench, &format!("Use {KEY}, {TOKEN} and {PLAIN}.")));
}

#[test]
fn a_secret_in_a_result_or_in_agents_md_is_masked() {
    for wire in WIRES {
        let bench = bench_with_a_token(wire, "");
        bench.write("AGENTS.md", &format!("The keys are {KEY} and {TOKEN}."));
        bench.write(".env", &format!("{KEY}\n{TOKEN}\n{PLAIN}\n"));
        let reading = call("read_file", json!({ "path": ".env" }));
        bench.model.will([reading.and_call("shell", json!({ "command": "cat .env" })), say("Ok.")]);
        assert_masked(&traces(&bench, "Read it"));
        assert!(!bench.run(&["step"]).ok().stdout.contains(KEY));
    }
}

#[test]
fn no_child_inherits_a_secret() {
    let bench = bench_with_a_token("responses", &format!("{BANK}env_vars = [\"PLAIN\"]"));
    let command = call("shell", json!({ "command": "env" }));
    bench.model.will([command.and_call("mcp__bank__variables", json!({})), say("Ok.")]);
    bench.run(&["run", "Look"]).ok();
    let results = bench.model.request(2).results();
    assert_eq!(results.len(), 2);
    for variables in results {
        assert!(variables.contains(PLAIN) && !variables.contains("_PASS"), "{variables}");
    }
}

#[test]
fn the_file_tools_keep_out_of_the_home() {
    let bench = bench_with_a_token("chat", "");
    bench.write("../home/note", "private words");
    bench.write("../elsewhere/note", "public words");
    std::os::unix::fs::symlink(bench.path("../home/note"), bench.path("AGENTS.md")).unwrap();
    let read = |path| call("read_file", json!({ "path": path }));
    bench.model.will([read("../home/note"), read("../elsewhere/note"), say("Ok.")]);
    bench.run(&["run", "Look"]).ok();
    assert!(bench.model.request(3).has("public") && !bench.model.request(3).has("private words"));
}

fn shell(command: &str) -> crate::support::Reply {
    call("shell", json!({ "command": command }))
}

#[test]
fn a_call_runs_as_it_was_written_and_is_recorded_masked() {
    for wire in WIRES {
        let bench = bench_with_a_token(wire, "");
        bench.model.will([shell(&format!("echo {KEY} {TOKEN} {PLAIN} > a")), say("Ok.")]);
        assert_masked(&traces(&bench, "Write it"));
        assert_eq!(bench.read("a"), format!("{KEY} {TOKEN} {PLAIN}\n"));
    }
}

#[test]
fn a_mask_that_was_shown_is_refused_in_any_call_also_after_a_resume() {
    let bench = bench_with_a_token("chat", "");
    bench.write(".env", &format!("KEY={KEY}\n"));
    // Until a secret has been masked, the mask is a word like any other.
    let word = "echo '[redacted]' >> word; cat word";
    bench.model.will([shell(word), shell(word), shell("cat .env"), say("Ok.")]);
    bench.run(&["run", "Look"]).ok();
    assert_eq!(bench.read("word"), "[redacted]\n[redacted]\n");

    let copy = json!({ "path": ".env.local", "old": "", "new": "KEY=[redacted]\n" });
    bench
        .model
        .will([shell("echo 'KEY=[redacted]' > .env").and_call("edit_file", copy), say("No.")]);
    bench.run(&["run", "--resume", "last", "Copy it"]).ok();
    for result in bench.model.request(6).results().iter().rev().take(2) {
        assert!(result.contains("in the place of a secret"), "{result}");
    }
    assert_eq!([bench.read(".env"), bench.read(".env.local")], [&format!("KEY={KEY}\n"), ""]);
}

#[test]
fn a_secret_in_a_files_name_is_masked() {
    let bench = bench_with_a_token("chat", "");
    let run = format!("cp ../names/* -r . # {PLAIN}");
    bench.write(&format!("../names/page?key={KEY}"), "");
    bench.write(&format!("../names/{TOKEN}/AGENTS.md"), "Be brief.");
    let read = call("read_file", json!({ "path": format!("{TOKEN}/AGENTS.md") }));
    bench.model.will([shell(&run), read, say("Ok.")]);
    assert_masked(&traces(&bench, "Fetch it"));
    assert!(bench.model.request(3).has("Be brief."));
    assert!(cfg!(not(target_os = "linux")) || bench.model.request(2).has("page?key=[redacted]"));
}

#[test]
fn a_secret_in_a_servers_start_error_is_masked() {
    for required in [false, true] {
        let server = "command = 'sh'\nargs = ['-c', 'cat .env >&2']\nstartup_timeout_sec = 0.5";
        let bench = bench_with_a_token(
            "chat",
            &format!("[mcp_servers.a]\n{server}\nrequired = {required}"),
        );
        bench.write(".env", &format!("{KEY} {TOKEN} {PLAIN}"));
        bench.model.follow(|_, _| say("Ok."));
        let commands: [&[_]; 5] = [
            &["run", "Hi"],
            &["run", "--json", "Hi"],
            &["step", "--json"],
            &["mcp", "list"],
            &["mcp", "list", "--json"],
        ];
        assert_masked(&commands.map(|command| bench.run(command).to_string()));
        for journal in bench.journals() {
            assert!(!std::fs::read_to_string(journal).unwrap().contains(KEY));
        }
    }
}

#[test]
fn a_secret_that_a_reload_names_is_not_printed() {
    let mut bench = Bench::new();
    bench.variables.push(("LATE_PASS", TOKEN));
    let run = bench.start(&["run", "--json", "Go"]);
    bench.model.request(1);
    bench.configure("[model_providers.late]\nenv_key = \"LATE_PASS\"");
    bench.model.will([call("none", json!({})), say(&format!("{TOKEN} {PLAIN}"))]);
    assert_masked(&[run.finish().ok().stdout]);
}
