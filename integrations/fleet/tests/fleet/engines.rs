//! Both engines, as real servers of a test's own. The benchmark uses this too.

#[path = "../../../postgres/tests/store/server.rs"]
mod server;

use std::{
    process::{Child, Command, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use turnstep_fleet::{
    Fleet,
    postgres::Store,
    temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions},
};

pub(crate) use self::server::{Postgres, free_port};

pub(crate) struct Engines {
    pub(crate) temporal: Process,
    pub(crate) postgres: Postgres,
    pub(crate) folder: TempDir,
    port: u16,
}

impl Engines {
    /// `temporal` must be on the `PATH`.
    pub(crate) async fn start() -> (Self, Fleet) {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let this =
            Self { temporal: temporal(&folder, port), postgres: Postgres::new(), folder, port };
        let fleet = this.fleet().await;
        (this, fleet)
    }

    /// Waits until Temporal takes work.
    pub(crate) async fn fleet(&self) -> Fleet {
        let address = url::Url::parse(&format!("http://{}", self.address())).unwrap();
        let store = Store::connect(&self.postgres.url()).await.unwrap();
        for _ in 0..600 {
            let options = ConnectionOptions::new(address.clone()).build();
            if let Ok(connection) = Connection::connect(options).await
                && self.ask(&["workflow", "count"]).is_some()
            {
                let client = Client::new(connection, ClientOptions::new("default").build());
                return Fleet::new(store, client.unwrap()).await.unwrap();
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("Temporal did not start");
    }

    /// Starts it again on the same data, once it has been killed.
    pub(crate) fn restart_temporal(&mut self) {
        self.temporal.kill();
        self.temporal = temporal(&self.folder, self.port);
    }

    /// What the `temporal` command prints, as JSON.
    pub(crate) fn ask(&self, arguments: &[&str]) -> Option<serde_json::Value> {
        let output = self.command("temporal").args(arguments).arg("--output=json").output();
        serde_json::from_slice(&output.unwrap().stdout).ok()
    }

    pub(crate) fn workflow_of(&self, session: &str) -> String {
        let tag = format!("SELECT tag FROM turnstep_workflows WHERE session = '{session}'");
        format!("{session}@{}", self.postgres.sql(&tag))
    }

    /// A command that finds these engines, and no settings of the user's.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).stdin(Stdio::null());
        command.env("HOME", self.folder.path()).env("TEMPORAL_ADDRESS", self.address());
        command.env("TURNSTEP_POSTGRES_URL", self.postgres.url());
        command
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }
}

fn temporal(folder: &TempDir, port: u16) -> Process {
    let mut command = Command::new("temporal");
    command.args([
        "server",
        "start-dev",
        "--headless",
        "--ip=127.0.0.1",
        "--db-filename=temporal.db",
    ]);
    command.args([format!("--port={port}"), "--sqlite-pragma=journal_mode=WAL".into()]);
    Process::spawn(command.current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null()))
}

/// It is killed when it is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn kill(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
