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

/// A real OpenSSH server on loopback, with keys and a home of its own, whose links a test can cut.
///
/// It logs in as the user who runs the test, and reads none of their ssh settings. It needs `sshd`,
/// `ssh` and `ssh-keygen`, and as root the folder `/run/sshd`. Dropping it cuts every link.
#[derive(Debug)]
pub struct Sshd {
    folder: TempDir,
    port: u16,
    is_open: watch::Sender<bool>,
    connections: Arc<Mutex<Vec<TcpStream>>>,
    _listening: AbortOnDropHandle<io::Result<()>>,
}

impl Sshd {
    /// Starts to take connections.
    ///
    /// # Errors
    ///
    /// Returns an I/O error if `sshd` or `ssh-keygen` is missing or cannot run here, if the keys
    /// and config files cannot be written to a temp folder, or if no loopback port can be bound.
    pub async fn start() -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let (program, config) = (find_sshd()?, folder.path().join("sshd_config"));
        configure(folder.path()).await?;
        succeed(Command::new(&program).arg("-tf").arg(&config)).await?;

        // Owning the port, with one `sshd -i` for each connection, lets us cut and hold links.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let (is_open, mut gate) = watch::channel(true);
        let connections = Arc::<Mutex<Vec<TcpStream>>>::default();
        let live = connections.clone();
        let listening = tokio::spawn(async move {
            loop {
                let stream = listener.accept().await?.0.into_std()?;
                gate.wait_for(|is_open| *is_open).await.map_err(io::Error::other)?;
                stream.set_nodelay(true)?;
                let end = || stream.try_clone().map(OwnedFd::from);
                let mut sshd = Command::new(&program);
                sshd.arg("-ief").arg(&config).env_clear().stderr(Stdio::null());
                stream.set_nonblocking(false)?;
                sshd.stdin(end()?).stdout(end()?).spawn()?;
                live.lock().push(stream);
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

    /// The command that gives a shell there, for [`Remote::builder`](crate::Remote::builder).
    pub fn command(&self) -> Vec<String> {
        let (config, port) = (self.folder.path().join("ssh_config"), self.port.to_string());
        let argv = ["ssh", "-F", &config.to_string_lossy(), "-p", &port, "127.0.0.1", "sh"];
        argv.map(str::to_owned).into()
    }

    /// The folder that a login has as `HOME`.
    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// Cuts every link, and keeps new ones waiting until [`resume`](Self::resume). A remote that
    /// connects meanwhile stays Starting.
    pub fn cut(&self) {
        self.is_open.send_replace(false);
        for connection in self.connections.lock().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    /// Lets links through again.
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

async fn configure(folder: &Path) -> io::Result<()> {
    for key in ["host", "user"] {
        let mut keygen = Command::new("ssh-keygen");
        succeed(keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(folder.join(key))).await?;
    }
    let host_key = fs::read_to_string(folder.join("host.pub"))?;
    fs::write(folder.join("known_hosts"), format!("* {host_key}"))?;
    fs::create_dir(folder.join("home"))?;

    let at = folder.display();
    let server = format!(
        "HostKey \"{at}/host\"\nAuthorizedKeysFile \"{at}/user.pub\"\nSetEnv \"HOME={at}/home\"\n\
         AuthenticationMethods publickey\nStrictModes no\nPermitUserRC no\nDisableForwarding yes\n"
    );
    let client = format!(
        "IdentityFile \"{at}/user\"\nUserKnownHostsFile \"{at}/known_hosts\"\n\
         IdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n"
    );
    fs::write(folder.join("sshd_config"), server)?;
    fs::write(folder.join("ssh_config"), client)
}

async fn succeed(command: &mut Command) -> io::Result<()> {
    let output = command.output().await?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(())
}
