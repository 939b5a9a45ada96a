//! Tests building, testing, editing and committing in real repositories, under the default sandbox.
//!
//! Each repository has one dependency, from a registry on this machine's loopback. A command reaches
//! that only with the network.

use std::{
    env,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use serde_json::json;

use crate::support::{Bench, Terminal, call, say};

struct Repository {
    /// Publishes the dependency in `../registry`, which is served at `$REGISTRY`, and writes the project.
    setup: &'static str,
    /// The file that subtracts where it should add.
    source: &'static str,
    fetch: &'static str,
    test: &'static str,
    /// The package manager's cache in the user's home.
    cache: &'static str,
}

const RUST: Repository = Repository {
    setup: r#"
        mkdir -p ../two-1.0.0/src ../registry/3/t src ~/.cargo/registry
        printf '[package]\nname = "two"\nversion = "1.0.0"\n' >../two-1.0.0/Cargo.toml
        echo 'pub const TWO: i32 = 2;' >../two-1.0.0/src/lib.rs
        tar -C .. -czf ../registry/two.crate two-1.0.0
        sum=$(sha256sum <../registry/two.crate | cut -c-64)
        echo "{\"name\":\"two\",\"vers\":\"1.0.0\",\"deps\":[],\"cksum\":\"$sum\",\"features\":{}}" >../registry/3/t/two
        echo "{\"dl\":\"$REGISTRY/{crate}.crate\"}" >../registry/config.json
        printf 'registries.own.index = "sparse+%s/"\n' "$REGISTRY" >~/.cargo/config.toml
        printf '[package]\nname = "sum"\nedition = "2021"\n[dependencies]\ntwo = { version = "1", registry = "own" }\n' >Cargo.toml
        echo '#[test] fn sum() { assert_eq!(3 - two::TWO, 5); }' >src/lib.rs"#,
    source: "src/lib.rs",
    fetch: "cargo build",
    test: "cargo test --lib",
    cache: ".cargo/registry",
};

const NODE: Repository = Repository {
    setup: r#"
        mkdir ../package
        echo '{"name":"two","version":"1.0.0"}' >../package/package.json
        echo 'module.exports = 2' >../package/index.js
        tar -C .. -czf ../registry/two.tgz package
        printf 'audit=false\nupdate-notifier=false\nregistry=%s\n' "$REGISTRY" >~/.npmrc
        echo "{\"scripts\":{\"test\":\"node sum.js\"},\"dependencies\":{\"two\":\"$REGISTRY/two.tgz\"}}" >package.json
        echo 'require("assert").equal(3 - require("two"), 5)' >sum.js"#,
    source: "sum.js",
    fetch: "npm install",
    test: "npm test",
    cache: ".npm",
};

const PYTHON: Repository = Repository {
    setup: r#"
        mkdir -p ../wheel/two-1.0.dist-info ../registry/two ~/.config/pip ~/.config/uv
        (cd ../wheel && echo 'TWO = 2' >two.py && cd two-1.0.dist-info && : >RECORD &&
            printf 'Metadata-Version: 2.1\nName: two\nVersion: 1.0\n' >METADATA &&
            printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL &&
            cd .. && python3 -m zipfile -c ../registry/two/two-1.0-py3-none-any.whl *)
        printf '[global]\nindex-url = %s\n' "$REGISTRY" >~/.config/pip/pip.conf
        printf '[[index]]\nurl = "%s"\ndefault = true\n' "$REGISTRY" >~/.config/uv/uv.toml
        printf '[project]\nname = "sum"\nversion = "1"\ndependencies = ["two"]\n' >pyproject.toml
        printf 'from two import TWO\nassert 3 - TWO == 5\n' >sum.py"#,
    source: "sum.py",
    fetch: "python3 -m venv .venv && .venv/bin/pip install two && .venv/bin/pip cache dir",
    test: ".venv/bin/python sum.py",
    cache: ".cache/pip",
};

const UV: Repository =
    Repository { fetch: "uv sync", test: "uv run sum.py", cache: ".cache/uv", ..PYTHON };

const GO: Repository = Repository {
    setup: r#"
        mkdir -p ../example.test/two@v1.0.0 ../registry/example.test/two/@v ~/go/pkg
        echo 'module example.test/two' | tee ../registry/example.test/two/@v/v1.0.0.mod >../example.test/two@v1.0.0/go.mod
        printf 'package two\nconst Two = 2\n' >../example.test/two@v1.0.0/two.go
        (cd .. && python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); list(map(z.write, sys.argv[2:])); z.close()' \
            registry/example.test/two/@v/v1.0.0.zip example.test/two@v1.0.0/*)
        echo '{"Version":"v1.0.0"}' >../registry/example.test/two/@v/v1.0.0.info
        go env -w GOPROXY="$REGISTRY" GOSUMDB=off CGO_ENABLED=0
        printf 'module sum\ngo 1.20\nrequire example.test/two v1.0.0\n' >go.mod
        printf 'package main\nimport "example.test/two"\nfunc main() { if 3 - two.Two != 5 { panic(1) } }\n' >sum.go"#,
    source: "sum.go",
    fetch: "go mod tidy",
    test: "go run .",
    cache: "go/pkg",
};

struct Registry(Child);

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Creates the repository, with its first commit.
fn prepare(setup: &str) -> (Bench, Registry) {
    let mut bench = Bench::on("chat");
    bench.configure(r#"allowed_commands = ["git add", "git commit"]"#);
    bench.write(".gitignore", "target\nnode_modules\n.venv\n");
    for name in ["../registry/.keep", "../user/.keep"] {
        bench.write(name, "");
    }
    let mut server = Command::new("python3");
    server
        .args(["-u", "-m", "http.server", "--bind", "127.0.0.1", "0"])
        .current_dir(bench.path("../registry"));
    let mut registry =
        Registry(server.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let banner =
        BufReader::new(registry.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let url = banner.split_once('(').unwrap().1.split_once("/)").unwrap().0;
    // With another home, rustup would find no toolchain.
    let path = format!(
        "{}:{}",
        Path::new(env!("CARGO")).parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    bench.variables.extend([("REGISTRY", &*url.to_owned().leak()), ("PATH", path.leak())]);
    let git = "git init -q; git config user.name A; git config user.email a@example.test";
    bench.shell(&format!("set -e; {setup}\n{git}; git add .; git commit -qm Begin")).ok();
    (bench, registry)
}

/// Fixes the repository's test and commits. Returns every question that the user was asked.
fn work_in(Repository { setup, source, fetch, test, cache }: Repository) -> String {
    let (bench, _registry) = prepare(setup);
    let shell = |command: &str| call("shell", json!({ "command": command }));
    bench.model.will([
        shell(fetch),
        call("shell", json!({ "command": fetch, "network": true })),
        shell(test),
        call("edit_file", json!({ "path": source, "old_string": "3 - ", "new_string": "3 + " })),
        shell(test),
        shell("git add -A && git commit -m 'Add, and do not subtract'"),
        say("Committed."),
    ]);
    let mut terminal = Terminal::open(&bench, &["run", "Fix the test, and commit"]);
    terminal.expect("Allow?").press("y\r").expect("Committed.");
    assert_eq!(terminal.exit_code(), Some(0));

    let results = bench.model.request(7).results();
    let failures: Vec<_> = results.iter().map(|it| it.starts_with("Error")).collect();
    assert_eq!(failures, [true, false, true, false, false, false], "{results:#?}");
    let hints: Vec<_> = results.iter().map(|it| it.contains("call again with `network`")).collect();
    assert_eq!(hints, [true, false, false, false, false, false], "{results:#?}");
    assert!(!results.concat().to_lowercase().contains("read-only"), "{results:#?}");
    assert_eq!(
        bench.shell("git status -s; git log -1 --format=%s").ok().stdout,
        "Add, and do not subtract\n"
    );
    assert_eq!(bench.shell(&format!("ls -A ~/{cache} 2>/dev/null; true")).ok().stdout, "");

    let steps = bench.run(&["show", "last", "--json"]).json()["turns"][0]["steps"].take();
    let asked = steps
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["calls"][0]["approvals"].as_array())
        .flatten();
    asked.map(|it| format!("{}: {}\n", it["detail"], it["reason"])).collect()
}

#[test]
#[ignore = "needs git, python3 and a sandbox"]
fn in_rust() {
    insta::assert_snapshot!(work_in(RUST), @r#""cargo build": "This command stays in the sandbox, but needs the network.""#);
}

#[test]
#[ignore = "needs git, python3, npm and a sandbox"]
fn in_node() {
    insta::assert_snapshot!(work_in(NODE), @r#""npm install": "This command stays in the sandbox, but needs the network.""#);
}

#[test]
#[ignore = "needs git, python3 with pip, and a sandbox"]
fn in_python() {
    insta::assert_snapshot!(work_in(PYTHON), @r#""python3 -m venv .venv && .venv/bin/pip install two && .venv/bin/pip cache dir": "This command stays in the sandbox, but needs the network.""#);
}

#[test]
#[ignore = "needs git, python3, uv and a sandbox"]
fn in_python_with_uv() {
    insta::assert_snapshot!(work_in(UV), @r#""uv sync": "This command stays in the sandbox, but needs the network.""#);
}

#[test]
#[ignore = "needs git, python3, go and a sandbox"]
fn in_go() {
    insta::assert_snapshot!(work_in(GO), @r#""go mod tidy": "This command stays in the sandbox, but needs the network.""#);
}

#[test]
#[ignore = "needs git, python3 and a sandbox"]
fn in_a_subfolder_one_answer_opens_the_root_for_the_session() {
    let (bench, _registry) = prepare(
        r#"mkdir -p member/src; printf '[workspace]\nmembers = ["member"]\nresolver = "2"\n' >Cargo.toml
        printf '[package]\nname = "member"\nedition = "2021"\n' >member/Cargo.toml; : >member/src/lib.rs
        cargo generate-lockfile -q"#,
    );
    let shell = |command: &str| call("shell", json!({ "command": command }));
    let opened = json!({ "command": "cargo build", "writable": ["../target"] });
    bench.model.will([shell("cargo build"), call("shell", opened), say("Built.")]);
    bench.model.will([
        shell("cargo test --lib"),
        shell("git commit --allow-empty -m Test"),
        say("Tested."),
    ]);
    let mut terminal = Terminal::open(&bench, &["-C", "member"]);
    terminal.enter("Build").expect("Allow?").press("s\r").expect("Built.");
    terminal.enter("Test").expect("Tested.");

    let results = bench.model.request(6).results();
    assert!(
        results[0].contains("/project/target") && results[0].contains("`writable`"),
        "{results:#?}"
    );
    assert!(results[1..].iter().all(|it| it.starts_with("Exit status: 0")), "{results:#?}");
}

#[test]
#[ignore = "needs git, python3 and a sandbox"]
fn a_script_commits_in_a_worktree_and_a_projects_list_needs_trust() {
    let (bench, _registry) = prepare("true");
    bench.shell("git worktree add -q ../tree").ok();
    bench.configure("");
    bench.write("../tree/.turnstep/config.toml", r#"allowed_commands = ["git commit"]"#);
    bench.model.follow(|_, number| match number % 2 {
        1 => call("shell", json!({ "command": "git commit --allow-empty -m More" })),
        _ => say("Tried."),
    });
    let commits = || {
        bench.run(&["-C", "../tree", "run", "Commit"]).ok();
        bench.shell("git rev-list --all --count").ok().stdout
    };
    assert_eq!(commits(), "1\n");
    assert!(!bench.model.request(2).results()[0].contains("call again"));
    bench.run(&["-C", "../tree", "trust", "--yes"]).ok();
    assert_eq!(commits(), "2\n");
}
