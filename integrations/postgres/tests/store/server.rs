//! A real PostgreSQL server of a test's own. The fleet's tests use this too.

use std::{
    fs,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Command, Output},
};

use tempfile::TempDir;

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65_534;

pub(crate) struct Postgres {
    folder: TempDir,
    pub(crate) port: u16,
}

impl Postgres {
    /// `initdb`, `pg_ctl` and `psql` must be on the `PATH`.
    pub(crate) fn new() -> Self {
        let this = Self { folder: tempfile::tempdir().unwrap(), port: free_port() };
        if rustix::process::geteuid().is_root() {
            chown(this.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        this.run(
            "initdb",
            &["--no-sync", "--auth=trust", "--username=test", "--no-locale", "data"],
        );
        let listen = "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''";
        this.configure(&format!("{listen}\nport = {}", this.port));
        this.start();
        this
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://test@127.0.0.1:{}/postgres", self.port)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// It holds from the next start.
    pub(crate) fn configure(&self, settings: &str) {
        let path = self.path("data/postgresql.conf");
        fs::write(&path, format!("{}\n{settings}\n", fs::read_to_string(&path).unwrap())).unwrap();
    }

    pub(crate) fn start(&self) {
        self.run("pg_ctl", &["start", "--wait", "--pgdata=data", "--log=log"]);
    }

    /// Stops it with no checkpoint and no word to its clients, so that it must recover.
    pub(crate) fn crash(&self) {
        self.run("pg_ctl", &["stop", "--wait", "--pgdata=data", "--mode=immediate"]);
    }

    /// Runs SQL, and gives the rows.
    pub(crate) fn sql(&self, script: &str) -> String {
        fs::write(self.path("script.sql"), script).unwrap();
        self.run("psql", &["-XAtq", "-vON_ERROR_STOP=1", "--file=script.sql", &self.url()])
    }

    /// Runs a program in its folder and as its user, and gives the output.
    pub(crate) fn run(&self, program: &str, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } =
            self.command(program).args(arguments).output().expect(program);
        let log = || fs::read_to_string(self.path("log")).unwrap_or_default();
        assert!(status.success(), "{program}: {}{}", String::from_utf8_lossy(&stderr), log());
        String::from_utf8(stdout).unwrap().trim_end().to_owned()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.folder.path());
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "--pgdata=data", "--mode=immediate"]).output();
    }
}

/// It is below those that the system hands out, so no connection takes it while its server is down.
pub(crate) fn free_port() -> u16 {
    let ports = std::iter::repeat_with(|| fastrand::u16(12_000..30_000));
    ports.take(100).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
