mod editor;
mod model;
pub(crate) mod servers;

use std::{fs, path::PathBuf, time::Duration};

use rustix::process::{Pid, test_kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

pub(crate) use self::{
    editor::{Editor, text},
    model::{Model, Reply, call, say},
};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_turnstep-acp");
pub(crate) const KEY: &str = "sk-of-the-provider";
pub(crate) const NO_SANDBOX: &str = "sandbox_mode = 'danger-full-access'";
pub(crate) const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
const PATIENCE: Duration = Duration::from_secs(60);

/// A project, and a home whose model gives these replies in order.
pub(crate) struct Bench {
    root: TempDir,
    pub(crate) model: Model,
}

impl Bench {
    pub(crate) async fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        let bench = Self { root: TempDir::new().unwrap(), model: Model::start(replies).await };
        fs::create_dir(bench.path("project")).unwrap();
        bench.configure("");
        bench
    }

    pub(crate) fn configure(&self, settings: &str) {
        let config = format!(
            "model = 'm'\nmodel_provider = 'ours'\nmcp_optional_startup_grace_ms = 60000\n\
             {settings}\n[model_providers.ours]\nwire_api = 'chat'\nenv_key = 'OUR_KEY'\n\
             base_url = 'http://{}/v1'\n",
            self.model.address
        );
        self.write("home/config.toml", &config);
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn journal(&self, id: &str) -> PathBuf {
        self.path(&format!("home/sessions/{id}.jsonl"))
    }

    /// It knows nothing of the user who runs the tests.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("OUR_KEY", KEY);
        command.env("HOME", self.path("user")).env("TURNSTEP_HOME", self.path("home"));
        command.current_dir(self.path("")).kill_on_drop(true);
        command
    }

    pub(crate) async fn editor(&self) -> Editor {
        Editor::start(self, &[], json!({})).await
    }

    /// An editor that has a new session in the project.
    pub(crate) async fn session(&self, servers: Value) -> Editor {
        let mut editor = self.editor().await;
        editor.open(servers).await;
        editor
    }
}

pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("this hangs")
}

/// Whether the process whose id follows `pid=` in `message` is still there.
pub(crate) fn is_alive(message: &Value) -> bool {
    let text = message.to_string();
    let digits = text.split_once("pid=").unwrap().1.split(|c: char| !c.is_ascii_digit()).next();
    test_kill_process(Pid::from_raw(digits.unwrap().parse().unwrap()).unwrap()).is_ok()
}
