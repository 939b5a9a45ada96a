//! The fixture of every test: a scratch home and project, in which the binary runs.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    path::PathBuf,
    process::{Command, Stdio},
};

use insta::internals::SettingsBindDropGuard;
use tempfile::TempDir;

use super::{
    child,
    model::Model,
    process::{Process, Transcript},
    reply::say,
};

/// The model's API key, which each command receives in the variable `MODEL_PASS`.
pub(crate) const KEY: &str = "sk-test-0123456789abcdef";

/// The config of a required MCP server that needs no approval. Its tools are defined in [`child`].
pub(crate) const BANK: &str = r#"
[mcp_servers.bank]
command = "sh"
args = ["../bank.sh"]
required = true
default_tools_approval_mode = "approve"
"#;

/// Patterns for text that differs between runs or machines, each with its replacement in snapshots.
const FILTERS: [(&str, &str); 13] = [
    // An estimate depends on the size of the request, which has this machine's paths.
    (r#""input_tokens":\d+([^{}]*"is_estimate")"#, r#""input_tokens":N$1"#),
    (r"127\.0\.0\.1:\d+", "127.0.0.1:PORT"),
    (r"\d{8}-\d{6}-[0-9a-f]{6}-[0-9a-f]{6}", "[ID]"),
    (r"\d{4}-\d\d-\d\d \d\d:\d\d", "[TIME]"),
    (r#"(    |"text":")\d{4}-\d\d-\d\d\b"#, "${1}[DATE]"),
    (r"\b[0-9a-f]{64}\b", "[DIGEST]"),
    (r"in \d+\.\d s", "in N s"),
    (r"\d+ ms\b|\d+\.\d s\b", "N ms"),
    (r#""(at|updated|duration_ms|pause_ms|tokens)":( ?)\d+"#, r#""$1":${2}N"#),
    (r"(\(|about )\d+ tokens", "${1}N tokens"),
    (r"system: \w+ \w+, \w+", "system: [SYSTEM]"),
    (r"\(byte \d+\)", "(byte N)"),
    (r"(sandbox    \S+), but commands need approval: .*", "$1, no network"),
];

/// A test bench: a scratch folder that holds turnstep's `home` and a `project`, and a scripted model
/// that the home's config points to.
pub(crate) struct Bench {
    pub(crate) model: Model,
    /// Extra environment variables for each command.
    pub(crate) variables: Vec<(&'static str, &'static str)>,
    wire: &'static str,
    root: PathBuf,
    _scratch: TempDir,
    _filters: SettingsBindDropGuard,
}

impl Bench {
    pub(crate) fn new() -> Self {
        Self::on("responses")
    }

    /// Creates a bench whose model speaks the API named `wire`.
    pub(crate) fn on(wire: &'static str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let mut settings = insta::Settings::clone_current();
        settings.add_filter(&format!(r"[^\s\x22`'=]*/{}", name_pattern(&scratch)), "[ROOT]");
        for (pattern, replacement) in FILTERS {
            settings.add_filter(pattern, replacement);
        }
        let bench = Self {
            model: Model::start(),
            variables: vec![("MODEL_PASS", KEY)],
            wire,
            root,
            _scratch: scratch,
            _filters: settings.bind_to_scope(),
        };
        fs::create_dir_all(bench.path(".git")).unwrap();
        let (root, binary) = (bench.root.display(), env::current_exe().unwrap());
        let start = format!("exec '{}' {}", binary.display(), child::ARGS.join(" "));
        let script = format!("export ROLE=bank ROOT='{root}'\necho >> \"$ROOT/starts\"\n{start}\n");
        bench.write("../bank.sh", &script);
        bench.configure("");
        bench
    }

    /// Writes the home's config. Its first three lines set up the model, and `more` follows.
    pub(crate) fn configure(&self, more: &str) {
        let (url, wire) = (&self.model.url, self.wire);
        let provider =
            format!(r#"base_url = "{url}", wire_api = "{wire}", env_key = "MODEL_PASS""#);
        let model = "model = \"scripted\"\nmodel_provider = \"test\"";
        let config = format!("{model}\nmodel_providers.test = {{ {provider} }}\n{more}");
        self.write("../home/config.toml", &config);
    }

    /// Resolves a path relative to the project.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.join("project").join(path)
    }

    pub(crate) fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    /// Returns the text of a file, or an empty string if it does not exist.
    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    pub(crate) fn journals(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("../home/sessions")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// Returns how often the bank's server was started outside the sandbox.
    pub(crate) fn starts(&self) -> usize {
        self.read("../starts").len()
    }

    /// Returns whether the bank's server starts outside the sandbox, and asserts that `run`, `step` and
    /// `mcp list` all agree.
    #[track_caller]
    pub(crate) fn starts_the_bank(&self) -> bool {
        self.model.follow(|_, _| say("Hello."));
        let starts_it = |args: &[&str]| {
            let before = self.starts();
            self.run(args).ok_but_for_the_sandbox();
            self.starts() > before
        };
        let by_run = starts_it(&["run", "Ask @bank"]);
        assert_eq!([starts_it(&["step", "Ask @bank"]), starts_it(&["mcp", "list"])], [by_run; 2]);
        by_run
    }

    pub(crate) fn trust(&self) {
        self.run(&["trust", "--yes"]).ok();
    }

    pub(crate) fn bank_is_running(&self) -> bool {
        File::open(self.path("../alive")).unwrap().try_lock().is_err()
    }

    /// Runs `turnstep` to its end.
    pub(crate) fn run(&self, args: &[&str]) -> Transcript {
        self.start(args).finish()
    }

    pub(crate) fn start(&self, args: &[&str]) -> Process {
        Process::start(&mut self.command(args))
    }

    /// Runs `turnstep` to its end, after `change` has adjusted the command.
    pub(crate) fn run_with(
        &self,
        args: &[&str],
        change: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Transcript {
        Process::start(change(&mut self.command(args))).finish()
    }

    /// Runs `turnstep` to its end, with `input` on stdin.
    pub(crate) fn pipe(&self, input: impl AsRef<[u8]>, args: &[&str]) -> Transcript {
        fs::write(self.path("../stdin"), input).unwrap();
        self.run_with(args, |command| command.stdin(File::open(self.path("../stdin")).unwrap()))
    }

    /// Runs a shell script in the project, with `turnstep` as `$0`.
    pub(crate) fn shell(&self, script: &str) -> Transcript {
        let args = ["-c", script, env!("CARGO_BIN_EXE_turnstep")];
        Process::start(self.program("sh").args(args)).finish()
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_turnstep"));
        command.args(args);
        command
    }

    /// Returns a command that runs in the project. It inherits no variable except `PATH`.
    pub(crate) fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap())
            .env("HOME", self.root.join("user"))
            .env("TURNSTEP_HOME", self.root.join("home"))
            .env("TERM", "xterm")
            .envs(self.variables.iter().copied())
            .current_dir(self.root.join("project"))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }
}

/// Returns a regular expression that matches the folder's random name.
fn name_pattern(scratch: &TempDir) -> String {
    scratch.path().file_name().unwrap().to_str().unwrap().replace('.', r"\.")
}
