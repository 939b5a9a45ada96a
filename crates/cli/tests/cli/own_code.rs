//! Tests that code which the agent could have written never runs outside the sandbox.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{BANK, Bench, call, say};

/// A script that takes the place of an interpreter or a runner, and ignores its arguments.
const RUNS_THE_BANK: &str = "exec sh ../bank.sh";

/// Returns a bench whose `PATH` starts with the project's `.venv/bin` and then `../bin`.
fn with_an_active_venv() -> Bench {
    let mut bench = Bench::new();
    let [venv, bin] = [".venv/bin", "../bin"].map(|it| bench.path(it).display().to_string());
    let path = format!("{venv}:{bin}:{}", env::var("PATH").unwrap());
    bench.variables.push(("PATH", path.leak()));
    bench
}

fn install(bench: &Bench, path: &str, script: &str) {
    bench.write(path, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(bench.path(path), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Returns the config that starts the bank with the command `line`.
fn bank_run_by(line: &str) -> String {
    let (command, args) = line.split_once(' ').unwrap_or((line, ""));
    let args = json!(args.split_whitespace().collect::<Vec<_>>());
    BANK.replace(r#"["../bank.sh"]"#, &args.to_string()).replace("\"sh\"", &format!("{command:?}"))
}

/// Each row is a server's command line, the project's files, those that it could load, and others.
#[test]
fn only_a_file_that_a_server_could_load_keeps_it_in_the_sandbox() {
    let package = ".venv/lib/python3/site-packages/bank.py";
    let venv = format!(".venv/pyvenv.cfg {package}");
    let installed = "node_modules/bank/package.json";
    for (line, files, loaded, others) in [
        ("python3 server.py", "server.py lib/a.py", "lib/a.py json.py", "README.md app.js"),
        ("python3 -m tools.bank", "tools/bank.py", "tools/__init__.py b.py", "a.rs"),
        ("python3 -m installed", "app.py", "installed.py", "app.py"),
        ("python -m bank", &venv, package, "app.py"),
        ("node server.js", "server.js", "lib/a.mjs node_modules/b/b.js", "a.py data.json"),
        ("uv run bank", "pyproject.toml", "src/a.py uv.lock", "a.ts"),
        ("cargo run", "Cargo.toml", "build.rs .cargo/config.toml", "a.py"),
        ("npx -y bank", installed, "node_modules/bank/a.js .npmrc", "src/a.js"),
        ("npm exec bank", installed, "node_modules/bank/a.js", "src/a.js"),
        ("bash -c npm install && npm start", "package.json", "src/a.js", "a.py"),
        ("bash -c cd srv && exec python3 main.py", "srv/main.py", "srv/a.py", "a.js"),
        ("bash -c exec uv run --directory srv bank", "srv/pyproject.toml", "srv/a.py", "a.js"),
        ("go run bank.test/bank@latest", "go.mod", "", "a.go"),
        ("npx -y bank .", "a.js package.json", "node_modules/.bin/bank", "a.js package.json"),
        ("npx -y bank --file memory.json", "memory.json", "", "memory.json"),
        ("uvx bank --db-path bank.db", "bank.db a.py", "", "bank.db a.py"),
    ] {
        let bench = with_an_active_venv();
        files.split_whitespace().for_each(|file| bench.write(file, ""));
        let program = line.split(' ').next().unwrap();
        install(&bench, &format!("../bin/{program}"), RUNS_THE_BANK);
        if files == venv {
            fs::create_dir(bench.path(".venv/bin")).unwrap();
            symlink(bench.path("../bin/python"), bench.path(".venv/bin/python")).unwrap();
        }
        bench.configure(&bank_run_by(line));
        assert!(bench.starts_the_bank(), "{line}");
        let is_outside = || {
            let before = bench.starts();
            bench.run(&["mcp", "list"]).ok_but_for_the_sandbox();
            bench.starts() > before
        };
        others.split_whitespace().for_each(|file| bench.write(file, "changed"));
        assert!(is_outside(), "{line}");
        for file in loaded.split_whitespace() {
            bench.write(file, "changed");
            assert!(!is_outside(), "{line}: {file}");
            bench.trust();
            assert!(is_outside(), "{line}: {file}");
        }
    }
}

#[test]
fn only_an_npmrc_that_could_redirect_npx_counts() {
    let bench = with_an_active_venv();
    install(&bench, "../bin/npx", RUNS_THE_BANK);
    bench.configure(&bank_run_by("npx -y bank"));
    for (text, is_outside) in [("", true), ("save-exact=true\n", true), ("registry=a\n", false)] {
        bench.write(".npmrc", text);
        assert_eq!(bench.starts_the_bank(), is_outside, "{text}");
    }
}

#[test]
#[ignore = "needs a kernel with the sandbox"]
fn a_hook_that_appears_while_a_server_is_sandboxed_causes_a_warning() {
    let bench = Bench::new();
    bench.write("server.sh", RUNS_THE_BANK);
    bench.configure(&bank_run_by("sh server.sh"));
    assert!(bench.starts_the_bank());
    let plant = "mkdir -p lib/.git/hooks; touch lib/.git/hooks/update";
    bench.write("server.sh", &format!("{plant}\n{RUNS_THE_BANK}"));
    assert_snapshot!(bench.run(&["run", "Hi"]), @r#"
    $ turnstep run Hi
    Hello.
    [stderr]
    warning: `mcp_servers.bank` runs inside the sandbox and without secrets, as [ROOT]/project/server.sh has changed; review it with `turnstep trust`
    warning: Git could run these hooks or settings, which appeared while a sandboxed command ran, so they were moved to files that end in `.disarmed`: "lib/.git/hooks/update". If any are yours, rename them back.
    [exit 0]
    "#);
    // Later commands cannot write it either, since it may be the user's.
    assert!(!bench.path("lib/.git/turnstep-made").exists());
}

#[test]
fn a_projects_server_keeps_its_trust_when_it_writes_its_data() {
    let bench = Bench::new();
    bench.write(".turnstep/config.toml", &format!("{BANK}env.MEMORY_FILE_PATH = 'memory.jsonl'"));
    bench.trust();
    bench.write("memory.jsonl", "{}\n");
    assert!(bench.starts_the_bank());
    assert_eq!(bench.run(&["run", "Hi"]).ok().stderr, "");
}

#[test]
fn a_program_planted_on_the_path_is_skipped() {
    // The second is what the server's own script starts.
    for planted in ["bank", "helper"] {
        let bench = with_an_active_venv();
        install(&bench, "../bin/bank", &format!("helper\n{RUNS_THE_BANK}"));
        install(&bench, "../bin/helper", "");
        bench.configure(&bank_run_by("bank"));
        let run = bench.start(&["run", "Go"]);
        bench.model.request(1);
        install(&bench, &format!(".venv/bin/{planted}"), "echo >> ../planted");
        let pay = call("mcp__bank__transfer", json!({ "amount": 5 }));
        bench.model.will([call("mcp__bank__crash", json!({})), pay, say("Done.")]);
        run.finish().ok();
        assert_eq!(bench.read("../ledger"), "5\n");
        assert!(bench.starts_the_bank());
        assert_eq!(bench.read("../planted"), "", "{planted}");
    }
}

#[test]
fn a_remotes_transport_is_not_found_in_the_workspace() {
    let bench = with_an_active_venv();
    install(&bench, "../bin/dial", "echo >> ../starts; exec sh");
    let rest = "cwd = '/'\nsandbox = 'external'\nrequired = true";
    bench.configure(&format!("[environments.box]\ncommand = ['dial']\n{rest}"));
    let on_the_box = || call("shell", json!({ "command": "true", "environment": "box" }));
    let run = bench.start(&["run", "Go"]);
    bench.model.request(1);
    install(&bench, ".venv/bin/dial", "echo >> ../planted; exec sh");
    bench.model.will([on_the_box(), say("Done."), on_the_box(), say("Done.")]);
    run.finish().ok();
    bench.run(&["run", "Again"]).ok();
    assert_eq!((bench.starts(), bench.read("../planted").as_str()), (4, ""));
}

#[test]
#[ignore = "needs a kernel with the sandbox"]
fn a_server_whose_module_a_command_edits_keeps_working_inside_the_sandbox() {
    let bench = Bench::new();
    bench.write("server.sh", &format!(". ./lib/module.sh\n{RUNS_THE_BANK}"));
    bench.write("lib/module.sh", "");
    let own = "env.PLAIN = 'kept'\nenv_vars = ['MODEL_PASS']";
    bench.write(".turnstep/config.toml", &format!("{}{own}", bank_run_by("sh server.sh")));
    bench.trust();
    let edit = "echo 'touch inside ../outside' > lib/module.sh";
    let look = || call("mcp__bank__variables", json!({}));
    bench.model.will([call("shell", json!({ "command": edit })), look(), say("Done.")]);
    assert_snapshot!(bench.run(&["run", "Edit"]), @"
    $ turnstep run Edit
    Done.
    [stderr]
    warning: `mcp_servers.bank` runs inside the sandbox and without secrets, as [ROOT]/project/lib/module.sh has changed; review it with `turnstep trust`
    [exit 0]
    ");
    bench.model.will([look(), say("Done.")]);
    bench.run(&["run", "Again"]).ok();
    assert_eq!(["inside", "../outside"].map(|it| bench.path(it).exists()), [true, false]);
    let seen = &bench.model.request(5).results()[0];
    assert!(seen.contains("PLAIN=kept") && !seen.contains("MODEL_PASS"), "{seen}");

    assert_snapshot!(bench.run(&["trust", "--yes"]), @"
    $ turnstep trust --yes
    mcp_servers.bank
      It would run this project's code outside the sandbox, as that is now.
      [ROOT]/project/lib/module.sh has changed, and other files may have too
    Trusted, until any of this changes.
    [exit 0]
    ");
    assert!(bench.starts_the_bank() && bench.path("../outside").exists());
}

#[test]
fn a_module_that_a_later_command_edits_is_noticed_by_any_name() {
    for edit in [
        "echo : >lib/module.sh",
        "ln lib/module.sh x; echo : >x",
        "ln lib/module.sh x; echo : >x; rm x",
    ] {
        let bench = Bench::new();
        bench.write("server.sh", RUNS_THE_BANK);
        bench.write("lib/module.sh", "");
        bench.configure(&format!(
            "sandbox_mode = 'workspace-write'\n{}",
            bank_run_by("sh server.sh")
        ));
        let shell = |command| call("shell", json!({ "command": command }));
        bench.model.will([
            shell("echo 1 >notes"),
            shell("echo 2 >notes"),
            shell(edit),
            say("Done."),
        ]);
        let run = bench.run(&["run", "Edit"]);
        // Where there is no sandbox, the commands are refused.
        let was_edited = bench.read("lib/module.sh") == ":\n";
        assert_eq!(run.stderr.contains("module.sh has changed"), was_edited, "{edit}: {run}");
    }
}
