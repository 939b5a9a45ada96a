//! A real OpenSSH server for testing remotes.

use std::{
    env, fs, io,
    net::{Ipv4Addr, Shutdown, TcpStream},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command, sync::watch};
use tokio_util::task::AbortOnDropHandle;

/// A real OpenSSH server on loopback, with its own keys and home folder. A test can cut its
/// connections.
///
/// Clients log in as the user who runs the test, but none of that user's ssh settings are read. The
/// server needs `sshd`, `ssh` and `ssh-keygen`, and also the folder `/run/sshd` when it runs as
/// root. Dropping the server cuts every connection.
#[derive(Debug)]
pub struct Sshd {
    folder: TempDir,
    port: u16,
    /// Whether new connections are served. While this is false, they wait.
    is_open: watch::Sender<bool>,
    connections: Arc<Mutex<Vec<TcpStream>>>,
    _listening: AbortOnDropHandle<io::Result<()>>,
}

impl Sshd {
    /// Starts the server, which then accepts connections.
    ///
    /// # Errors
    ///
    /// Returns an I/O error if `sshd` or `ssh-keygen` is missing or cannot run here, if the keys
    /// and config files cannot be written to a temp folder, or if no loopback port can be bound.
    pub async fn start() -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let program = find_sshd()?;
        let config = folder.path().join("sshd_config");
        write_keys_and_config(folder.path()).await?;
        run_checked(Command::new(&program).arg("-tf").arg(&config)).await?;

        // This process owns the port and runs one `sshd -i` for each connection, so that it can cut
        // connections and hold new ones back.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let (is_open, mut open_receiver) = watch::channel(true);
        let connections = Arc::<Mutex<Vec<TcpStream>>>::default();
        let accepted = connections.clone();
        let listening = tokio::spawn(async move {
            loop {
                let stream = listener.accept().await?.0.into_std()?;
                open_receiver.wait_for(|is_open| *is_open).await.map_err(io::Error::other)?;
                stream.set_nodelay(true)?;
                let clone_socket = || stream.try_clone().map(OwnedFd::from);
                let mut sshd = Command::new(&program);
                sshd.arg("-ief").arg(&config).env_clear().stderr(Stdio::null());
                stream.set_nonblocking(false)?;
                sshd.stdin(clone_socket()?).stdout(clone_socket()?).spawn()?;
                accepted.lock().push(stream);
            }
        });
        Ok(Self {
            folder,
            port,
            is_open,
            connections,
            _listening: AbortOnDropHandle::new(listening),
        })
    }

    /// Returns the command that opens a shell on this server, for
    /// [`Remote::builder`](crate::Remote::builder).
    pub fn command(&self) -> Vec<String> {
        let config = self.folder.path().join("ssh_config");
        let port = self.port.to_string();
        let argv = ["ssh", "-F", &config.to_string_lossy(), "-p", &port, "127.0.0.1", "sh"];
        argv.map(str::to_owned).into()
    }

    /// Returns the folder that a login receives as `HOME`.
    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// Cuts every connection, and makes new ones wait until [`resume`](Self::resume) is called. A
    /// remote that connects in the meantime stays in the `Starting` state.
    pub fn cut(&self) {
        self.is_open.send_replace(false);
        for connection in self.connections.lock().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    /// Serves connections again after a [`cut`](Self::cut).
    pub fn resume(&self) {
        self.is_open.send_replace(true);
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.cut();
    }
}

fn find_sshd() -> io::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join("sshd")).find(|program| program.is_file());
    found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "sshd is not installed"))
}

async fn write_keys_and_config(folder: &Path) -> io::Result<()> {
    for key in ["host", "user"] {
        let mut keygen = Command::new("ssh-keygen");
        run_checked(keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(folder.join(key)))
            .await?;
    }
    let host_key = fs::read_to_string(folder.join("host.pub"))?;
    fs::write(folder.join("known_hosts"), format!("* {host_key}"))?;
    fs::create_dir(folder.join("home"))?;

    let dir = folder.display();
    let server = format!(
        "HostKey \"{dir}/host\"\nAuthorizedKeysFile \"{dir}/user.pub\"\nSetEnv \"HOME={dir}/home\"\n\
         AuthenticationMethods publickey\nStrictModes no\nPermitUserRC no\nDisableForwarding yes\n"
    );
    let client = format!(
        "IdentityFile \"{dir}/user\"\nUserKnownHostsFile \"{dir}/known_hosts\"\n\
         IdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n"
    );
    fs::write(folder.join("sshd_config"), server)?;
    fs::write(folder.join("ssh_config"), client)
}

/// Runs `command`, and returns its stderr as an error if it fails.
async fn run_checked(command: &mut Command) -> io::Result<()> {
    let output = command.output().await?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(())
}
