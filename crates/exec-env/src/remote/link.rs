//! One transport process, and the shell at its far end.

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
    frames::{Frame, Frames},
    script::{Script, raw},
};
use crate::process::Group;

/// What each link's shell is taught first.
const FUNCTIONS: [&str; 4] = [
    include_str!("sh/link.sh"),
    include_str!("sh/inspect.sh"),
    include_str!("sh/run.sh"),
    include_str!("sh/write.sh"),
];

/// The most that one reply may hold, with any banner before it.
const MAX_REPLY: usize = 64 << 20;
/// How long a transport has to end the far side's work and exit, once its input has closed.
const GRACE: Duration = Duration::from_secs(2);
/// How much of a transport's errors is kept to explain its end.
const MAX_ERRORS: usize = 16 * 1024;

/// Makes the links of one remote.
#[derive(Debug)]
pub(super) struct Dialer {
    pub(super) settings: RemoteBuilder,
    pub(super) tasks: TaskTracker,
    pub(super) closing: CancellationToken,
}

/// Dropping this closes the transport's input, and then kills it if need be.
#[derive(Debug)]
pub(super) struct Link {
    pub(super) home: Option<PathBuf>,
    pub(super) temp: Option<PathBuf>,
    input: ChildStdin,
    output: ChildStdout,
    frames: Frames,
    closing: CancellationToken,
    /// The transport's grace. Dropping this tells the reaper to begin.
    grace: watch::Sender<Duration>,
    reaper: JoinHandle<String>,
}

/// A mark, with the data that came before it.
#[derive(Debug)]
pub(super) struct Record {
    pub(super) tag: String,
    pub(super) data: Vec<u8>,
}

impl Dialer {
    pub(super) fn new(settings: RemoteBuilder) -> Self {
        Self { settings, tasks: TaskTracker::new(), closing: CancellationToken::new() }
    }

    pub(super) async fn dial(&self) -> Result<Link, String> {
        let RemoteBuilder { argv, cwd, startup_timeout, .. } = &self.settings;
        let (program, arguments) = argv.split_first().ok_or("its command is empty")?;
        if !cwd.is_absolute() {
            return Err(format!("its cwd {} is not absolute", cwd.display()));
        }
        if self.closing.is_cancelled() {
            return Err(shut_down().to_string());
        }
        let nonce = format!("{:032x}", fastrand::u128(..));
        let link = self.spawn(program, arguments, &nonce).await;
        let mut link = link.map_err(|error| format!("`{program}` cannot be run: {error}"))?;

        let mut hello = Script::default();
        hello.call("ts_hello", &[raw(cwd)]);
        // The nonce on stderr shows where the login's own chatter ends.
        let prelude = format!("ts_nonce={nonce}\necho $ts_nonce >&2\n{}", FUNCTIONS.concat());
        let request = [prelude.into_bytes(), hello.request()].concat();
        let mut records = match link.exchange(&request, *startup_timeout).await {
            Ok(records) => records,
            Err(error) => return Err(link.close(error).await),
        };
        match records.pop() {
            Some(Record { tag, data }) if tag == "home" => {
                link.home = Some(path_from(data)).filter(|home| home.is_absolute());
                link.temp = records.pop().map(|temp| cwd.join(path_from(temp.data)));
                link.grace.send_replace(GRACE);
                Ok(link)
            }
            Some(Record { data, .. }) => Err(String::from_utf8_lossy(&data).into_owned()),
            None => Err("its shell is not a POSIX shell".to_owned()),
        }
    }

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
        let mut group = Group::spawn(command)?;
        let child = &mut group.leader;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        // Until it has answered, there is no work on the far side to wait for.
        let (grace, released) = watch::channel(Duration::ZERO);
        let (secrets, hello) = (self.settings.variables.secrets(), nonce.to_owned());
        let reaper = self.tasks.spawn(async move {
            let errors = reap(group, errors, released).await;
            let mut last_words = errors.rsplit(&hello).next().unwrap_or_default().to_owned();
            secrets.redact(&mut last_words);
            last_words
        });
        let (frames, closing) = (Frames::new(nonce), self.closing.clone());
        Ok(Link { home: None, temp: None, input, output, frames, closing, grace, reaper })
    }
}

impl Link {
    /// Sends a [request](Script::request) and gathers its reply. After an error, or if the future
    /// is dropped, the link is out of step and must be dropped too.
    pub(super) async fn exchange(
        &mut self,
        request: &[u8],
        patience: Duration,
    ) -> io::Result<Vec<Record>> {
        let exchanging = async {
            self.send(request).await?;
            let (mut records, mut data, mut size) = (Vec::new(), Vec::new(), 0);
            while size <= MAX_REPLY {
                match self.receive().await? {
                    Frame::Data(bytes) => {
                        size += bytes.len();
                        data.extend_from_slice(&bytes);
                    }
                    Frame::Mark(tag) if tag == "end" => return Ok(records),
                    Frame::Mark(tag) if tag == "begin" => (records, data) = Default::default(),
                    Frame::Mark(tag) => {
                        size += size_of::<Record>() + tag.len();
                        records.push(Record { tag, data: std::mem::take(&mut data) });
                    }
                }
            }
            Err(io::Error::other(format!("its answer is over {} MiB", MAX_REPLY >> 20)))
        };
        let late = |_| io::Error::other(format!("it gave no answer within {patience:?}"));
        timeout(patience, exchanging).await.map_err(late)?
    }

    pub(super) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let sent = self.closing.run_until_cancelled(self.input.write_all(bytes)).await;
        sent.ok_or_else(shut_down)?
    }

    /// Dropping the future loses nothing.
    pub(super) async fn receive(&mut self) -> io::Result<Frame> {
        loop {
            if let Some(frame) = self.frames.next() {
                return Ok(frame);
            }
            self.frames.input.reserve(64 * 1024);
            let reading = self.output.read_buf(&mut self.frames.input);
            if self.closing.run_until_cancelled(reading).await.ok_or_else(shut_down)?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Ends a link that has failed, and explains why with the transport's own last words.
    pub(super) async fn close(self, error: io::Error) -> String {
        use io::ErrorKind::{BrokenPipe, UnexpectedEof};

        let Self { input, output, grace, reaper, .. } = self;
        let has_closed = matches!(error.kind(), BrokenPipe | UnexpectedEof);
        if has_closed {
            grace.send_replace(GRACE);
        }
        drop((input, output, grace));
        let cause = if has_closed { "its link closed".to_owned() } else { error.to_string() };
        let last_words = reaper.await.unwrap_or_default();
        let last_lines: Vec<&str> = last_words.trim().lines().rev().take(3).collect();
        let parts = [cause.as_str()].into_iter().chain(last_lines.into_iter().rev());
        parts.map(|line| &line[..line.floor_char_boundary(300)]).collect::<Vec<_>>().join(": ")
    }
}

pub(super) fn path_from(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

fn shut_down() -> io::Error {
    io::Error::other("it was shut down")
}

/// Ends the transport once its link is dropped, and gives the end of what it wrote to stderr.
async fn reap(
    mut group: Group,
    mut errors: ChildStderr,
    mut released: watch::Receiver<Duration>,
) -> String {
    let ending = async {
        while released.changed().await.is_ok() {}
        let grace = *released.borrow();
        let _ = timeout(grace, group.leader.wait()).await;
        group.kill().await;
    };
    let mut tail = Vec::new();
    let following = async {
        while let Ok(1..) = errors.read_buf(&mut tail).await {
            tail.drain(..tail.len().saturating_sub(MAX_ERRORS));
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = following => {}
        () = ending => {}
    }
    String::from_utf8_lossy(&tail).into_owned()
}
