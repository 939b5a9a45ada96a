//! A link to a remote: one local transport process, such as `ssh`, and the shell at its far end.

use std::{
    ffi::OsString, io, os::unix::ffi::OsStringExt, path::PathBuf, process::Stdio, time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    sync::watch,
    task::JoinHandle,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    RemoteBuilder,
    frames::{Frame, FrameDecoder},
    script::{Script, path_bytes},
};
use crate::process::{ProcessGroup, Stdin};

/// The shell functions that are defined at the start of every link.
const SHELL_FUNCTIONS: [&str; 4] = [
    include_str!("sh/link.sh"),
    include_str!("sh/inspect.sh"),
    include_str!("sh/run.sh"),
    include_str!("sh/write.sh"),
];

/// The maximum size of one reply, including any login banner before it.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// How long a transport has to stop the remote's work and exit after its stdin closes.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How much of the end of a transport's stderr is kept to explain why it stopped.
const MAX_STDERR_BYTES: usize = 16 * 1024;

/// How much of a remote's description of its system is kept.
const MAX_SYSTEM_BYTES: usize = 80;

/// Opens the links to one remote.
#[derive(Debug)]
pub(super) struct Dialer {
    pub(super) settings: RemoteBuilder,
    /// The background tasks that a shutdown waits for.
    pub(super) tasks: TaskTracker,
    /// Cancelled when the remote shuts down.
    pub(super) closing: CancellationToken,
}

/// A connection to a shell on the remote.
///
/// Dropping a link closes the transport's stdin, and then kills the transport if it does not exit.
#[derive(Debug)]
pub(super) struct Link {
    /// The remote user's home folder, if the shell reported an absolute one.
    pub(super) home: Option<PathBuf>,
    /// The remote's temp folder.
    pub(super) temp: Option<PathBuf>,
    /// The remote's operating system and shell.
    pub(super) system: Option<String>,
    stdin: ChildStdin,
    stdout: ChildStdout,
    decoder: FrameDecoder,
    closing: CancellationToken,
    /// How long the transport has to exit. Dropping this sender tells the reaper to start waiting.
    grace_period: watch::Sender<Duration>,
    /// The task that runs [`reap`]. It returns the end of the transport's stderr, with secrets
    /// masked.
    reaper: JoinHandle<String>,
}

/// One item of a reply: the tag of a mark, and the data that came before the mark.
#[derive(Debug)]
pub(super) struct Record {
    pub(super) tag: String,
    pub(super) data: Vec<u8>,
}

impl Dialer {
    pub(super) fn new(settings: RemoteBuilder) -> Self {
        Self { settings, tasks: TaskTracker::new(), closing: CancellationToken::new() }
    }

    /// Starts the transport, defines the shell functions, and checks that the remote is usable.
    pub(super) async fn dial(&self) -> Result<Link, String> {
        let RemoteBuilder { argv, cwd, startup_timeout, .. } = &self.settings;
        let (program, arguments) = argv.split_first().ok_or("its command is empty")?;
        if !cwd.is_absolute() {
            return Err(format!("its cwd {} is not absolute", cwd.display()));
        }
        if self.closing.is_cancelled() {
            return Err(shutdown_error().to_string());
        }
        let nonce = format!("{:032x}", fastrand::u128(..));
        let link = self.spawn(program, arguments, &nonce).await;
        let mut link = link.map_err(|error| format!("`{program}` cannot be run: {error}"))?;

        let mut hello = Script::default();
        hello.call("ts_hello", &[path_bytes(cwd)]);
        // Echoing the nonce to stderr marks where the messages of the login end.
        let prelude = format!("ts_nonce={nonce}\necho $ts_nonce >&2\n{}", SHELL_FUNCTIONS.concat());
        let request = [prelude.into_bytes(), hello.request()].concat();
        let mut records = match link.exchange(&request, *startup_timeout).await {
            Ok(records) => records,
            Err(error) => return Err(link.close(error).await),
        };
        match records.pop() {
            Some(Record { tag, data }) if tag == "home" => {
                link.home = Some(path_from_bytes(data)).filter(|home| home.is_absolute());
                link.temp = records.pop().map(|temp| cwd.join(path_from_bytes(temp.data)));
                link.system = records.pop().map(|system| {
                    let first_bytes = system.data.get(..MAX_SYSTEM_BYTES).unwrap_or(&system.data);
                    String::from_utf8_lossy(first_bytes).replace('\n', " ").to_lowercase()
                });
                link.grace_period.send_replace(GRACE_PERIOD);
                Ok(link)
            }
            Some(Record { data, .. }) => Err(String::from_utf8_lossy(&data).into_owned()),
            None => Err("its shell is not a POSIX shell".to_owned()),
        }
    }

    /// Starts the transport process, and the task that later stops it.
    async fn spawn(&self, program: &str, arguments: &[String], nonce: &str) -> io::Result<Link> {
        let check = self.settings.before_start.clone();
        tokio::task::spawn_blocking(move || check()).await?.map_err(io::Error::other)?;
        let mut command = Command::new(program);
        if let Some(folder) = &self.settings.start_in {
            command.current_dir(folder);
        }
        command.args(arguments).env_clear().envs(self.settings.variables.for_transport());
        command.envs(self.settings.path.iter().map(|path| ("PATH", path)));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = ProcessGroup::spawn(command, Stdin::Given)?;
        let child = &mut group.leader;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        // Until the shell has answered, there is no remote work to wait for.
        let (grace_period, grace_receiver) = watch::channel(Duration::ZERO);
        let secrets = self.settings.variables.secrets();
        let end_of_login = nonce.to_owned();
        let reaper = self.tasks.spawn(async move {
            let stderr = reap(group, stderr, grace_receiver).await;
            let mut stderr_tail =
                stderr.rsplit(&end_of_login).next().unwrap_or_default().to_owned();
            secrets.redact(&mut stderr_tail);
            stderr_tail
        });
        let decoder = FrameDecoder::new(nonce);
        let closing = self.closing.clone();
        Ok(Link {
            home: None,
            temp: None,
            system: None,
            stdin,
            stdout,
            decoder,
            closing,
            grace_period,
            reaper,
        })
    }
}

impl Link {
    /// Sends a [request](Script::request), and collects the records of its reply.
    ///
    /// After an error, or if the future is dropped, requests and replies are out of sync, so the
    /// caller must drop the link.
    pub(super) async fn exchange(
        &mut self,
        request: &[u8],
        time_limit: Duration,
    ) -> io::Result<Vec<Record>> {
        let exchanging = async {
            self.send(request).await?;
            let mut records = Vec::new();
            let mut data = Vec::new();
            let mut size = 0;
            while size <= MAX_REPLY_BYTES {
                match self.receive().await? {
                    Frame::Data(bytes) => {
                        size += bytes.len();
                        data.extend_from_slice(&bytes);
                    }
                    Frame::Mark(tag) if tag == "end" => return Ok(records),
                    Frame::Mark(tag) if tag == "begin" => {
                        // Whatever came before the reply, such as a login banner, is discarded.
                        records = Vec::new();
                        data = Vec::new();
                    }
                    Frame::Mark(tag) => {
                        size += size_of::<Record>() + tag.len();
                        records.push(Record { tag, data: std::mem::take(&mut data) });
                    }
                }
            }
            Err(io::Error::other(format!("its answer is over {} MiB", MAX_REPLY_BYTES >> 20)))
        };
        let timed_out = |_| io::Error::other(format!("it gave no answer within {time_limit:?}"));
        timeout(time_limit, exchanging).await.map_err(timed_out)?
    }

    /// Writes `bytes` to the remote shell. Fails if the remote shuts down first.
    pub(super) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let sent = self.closing.run_until_cancelled(self.stdin.write_all(bytes)).await;
        sent.ok_or_else(shutdown_error)?
    }

    /// Returns the next frame. No output is lost if the future is dropped.
    pub(super) async fn receive(&mut self) -> io::Result<Frame> {
        loop {
            if let Some(frame) = self.decoder.next() {
                return Ok(frame);
            }
            self.decoder.input.reserve(64 * 1024);
            let reading = self.stdout.read_buf(&mut self.decoder.input);
            let read_result =
                self.closing.run_until_cancelled(reading).await.ok_or_else(shutdown_error)?;
            if read_result? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Closes a link that failed with `error`. Returns an explanation that includes the last lines
    /// of the transport's stderr.
    pub(super) async fn close(self, error: io::Error) -> String {
        use io::ErrorKind::{BrokenPipe, UnexpectedEof};

        let Self { stdin, stdout, grace_period, reaper, .. } = self;
        let has_closed = matches!(error.kind(), BrokenPipe | UnexpectedEof);
        if has_closed {
            grace_period.send_replace(GRACE_PERIOD);
        }
        drop((stdin, stdout, grace_period));
        let cause = if has_closed { "its link closed".to_owned() } else { error.to_string() };
        let stderr_tail = reaper.await.unwrap_or_default();
        let last_lines: Vec<&str> = stderr_tail.trim().lines().rev().take(3).collect();
        let parts = [cause.as_str()].into_iter().chain(last_lines.into_iter().rev());
        parts.map(|line| &line[..line.floor_char_boundary(300)]).collect::<Vec<_>>().join(": ")
    }
}

pub(super) fn path_from_bytes(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

fn shutdown_error() -> io::Error {
    io::Error::other("it was shut down")
}

/// Stops the transport after its link is dropped, and returns the end of what it wrote to stderr.
async fn reap(
    mut group: ProcessGroup,
    mut stderr: ChildStderr,
    mut grace_receiver: watch::Receiver<Duration>,
) -> String {
    let stopping = async {
        // This loop ends when the link drops the sender.
        while grace_receiver.changed().await.is_ok() {}
        let grace_period = *grace_receiver.borrow();
        let _ = timeout(grace_period, group.leader.wait()).await;
        group.kill().await;
    };
    let mut tail = Vec::new();
    let reading_stderr = async {
        while let Ok(1..) = stderr.read_buf(&mut tail).await {
            tail.drain(..tail.len().saturating_sub(MAX_STDERR_BYTES));
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = reading_stderr => {}
        () = stopping => {}
    }
    String::from_utf8_lossy(&tail).into_owned()
}
