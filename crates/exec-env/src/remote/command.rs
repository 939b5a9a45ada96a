//! Runs one command on a remote. `sh/run.sh` is the remote side of the protocol.

use std::{io, path::Path, time::Duration};

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turn_core::{Exit, MachineError, ProcessEvent, ProcessListener, ShellCommand};

use super::{
    Remote,
    frames::Frame,
    link::Link,
    script::{Script, path_bytes, printf_format},
    workers::Workers,
};
use crate::process::{Controls, Input, TERMINAL_COLUMNS, TERMINAL_ROWS};

/// How long the remote has to confirm that it has killed a command, or that its link is free again.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// If a command's output stays open this long after its exit, a background process holds it.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// Starts `command` in `cwd`, on a link that it keeps until its last process has closed its output.
pub(super) async fn start(
    remote: &Remote,
    command: ShellCommand<'_>,
    cwd: &Path,
    listener: ProcessListener,
) -> Result<Controls, MachineError> {
    let id = format!("{:032x}", fastrand::u128(..));
    let size = format!("rows {TERMINAL_ROWS} cols {TERMINAL_COLUMNS}");
    let terminal_size = if command.tty { size.as_bytes() } else { b"" };
    let mut script = Script::default();
    script.call(
        "ts_run",
        &[path_bytes(cwd), command.script.as_bytes(), id.as_bytes(), terminal_size],
    );

    let workers = remote.workers.clone();
    let link = workers.take().await?.link;
    let stop = CancellationToken::new();
    let (controls, input) = Controls::new(stop.clone());
    let running = RunningCommand { link, input, stop, listener, is_closed: false };
    remote.dialer.tasks.spawn(async move { running.run(&script, &workers).await });
    Ok(controls)
}

struct RunningCommand {
    link: Link,
    input: Input,
    stop: CancellationToken,
    listener: ProcessListener,
    /// Whether every process has closed the command's output.
    is_closed: bool,
}

impl RunningCommand {
    /// Follows the command to its end, and returns the link to `workers` if it can be used again.
    async fn run(mut self, script: &Script, workers: &Workers) {
        let exit = match self.run_to_exit(script).await {
            Ok(exit) => Ok(exit),
            Err(error) => {
                let exit = Err(MachineError::Unknown(self.link.close(error).await));
                return (self.listener)(ProcessEvent::Exited { exit, has_background: false });
            }
        };
        let has_background = timeout(GRACE_PERIOD, self.next_mark()).await.is_err();
        let last_event = if has_background {
            (self.listener)(ProcessEvent::Exited { exit, has_background });
            let stopped = self.next_mark_or_stop().await.is_ok_and(|(_, was_stopped)| was_stopped);
            ProcessEvent::BackgroundEnded(if stopped { Exit::Stopped } else { Exit::Unknown })
        } else {
            ProcessEvent::Exited { exit, has_background }
        };
        // The link is returned first, or else the next call might have to log in again.
        if self.is_closed && matches!(timeout(REPLY_TIMEOUT, self.release()).await, Ok(Ok(()))) {
            workers.give_back(self.link);
        }
        (self.listener)(last_event);
    }

    async fn run_to_exit(&mut self, script: &Script) -> io::Result<Exit> {
        self.link.send(&script.request()).await?;
        // The shell reads ahead until it has begun, and would take an order for a part of the script.
        let begun = self.stop.run_until_cancelled(skip_to_mark(&mut self.link, "begin")).await;
        // The link is closed after an error, and that kills the command too.
        begun.ok_or_else(|| io::Error::other("the command was stopped as it started"))??;

        let (tag, was_stopped) = self.next_mark_or_stop().await?;
        let status = tag.parse().map_err(|_| io::Error::other("its shell gave no status"))?;
        // If the link is lost now, the next read notices, and the status is still true.
        let _ = self.link.send(b"exited\n").await;
        Ok(if was_stopped { Exit::Stopped } else { Exit::Status(status) })
    }

    /// Waits for the next mark, and meanwhile passes on input and the order to stop. Returns the
    /// mark's tag, and whether that order was sent.
    async fn next_mark_or_stop(&mut self) -> io::Result<(String, bool)> {
        loop {
            tokio::select! {
                frame = self.link.receive() => {
                    if let Some(tag) = self.handle(frame?) {
                        return Ok((tag, false));
                    }
                }
                Some(input) = self.input.recv() => {
                    self.link.send(&[b"input ", &*printf_format(&input, b""), b"\n"].concat()).await?;
                }
                () = self.stop.cancelled() => break,
            }
        }
        self.link.send(b"stop\n").await?;
        let no_reply = |_| io::Error::other("it did not confirm that the command was killed");
        Ok((timeout(REPLY_TIMEOUT, self.next_mark()).await.map_err(no_reply)??, true))
    }

    async fn next_mark(&mut self) -> io::Result<String> {
        loop {
            let frame = self.link.receive().await?;
            if let Some(tag) = self.handle(frame) {
                return Ok(tag);
            }
        }
    }

    /// Reports output to the listener, and returns the tag of a mark.
    fn handle(&mut self, frame: Frame) -> Option<String> {
        match frame {
            Frame::Data(bytes) => {
                (self.listener)(ProcessEvent::Output(&bytes));
                None
            }
            Frame::Mark(tag) => {
                self.is_closed |= tag == "closed";
                Some(tag)
            }
        }
    }

    /// Ends the request, so that the link can take another.
    async fn release(&mut self) -> io::Result<()> {
        self.link.send(b"release\n").await?;
        skip_to_mark(&mut self.link, "end").await
    }
}

async fn skip_to_mark(link: &mut Link, wanted: &str) -> io::Result<()> {
    while !matches!(link.receive().await?, Frame::Mark(tag) if tag == wanted) {}
    Ok(())
}
