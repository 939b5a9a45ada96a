//! Runs one command on a remote. `sh/run.sh` is the remote side of the protocol.

use std::{io, path::Path, time::Duration};

use tokio::time::timeout;
use turn_core::{Exit, MachineError, ShellCommand};

use super::{
    frames::Frame,
    link::Link,
    script::{Script, path_bytes},
    workers::Workers,
};

/// How long a call waits for a command that has timed out to be killed. The same limit applies to
/// the wait for the end of the reply.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs `command` in `cwd` over a worker link, and passes its output to `on_output`.
///
/// Returns [`MachineError::Unknown`] if the link is lost, or if the command times out and the
/// remote does not confirm that it was killed.
pub(super) async fn run(
    workers: &Workers,
    command: ShellCommand<'_>,
    cwd: &Path,
    on_output: &mut (dyn FnMut(&[u8]) + Send),
) -> Result<Exit, MachineError> {
    let mut script = Script::default();
    let id = format!("{:032x}", fastrand::u128(..));
    script.call("ts_run", &[path_bytes(cwd), command.script.as_bytes(), id.as_bytes()]);

    let mut worker = workers.take().await?;
    let link = &mut worker.link;
    let running = async {
        link.send(&script.request()).await?;
        while !matches!(link.receive().await?, Frame::Mark(_)) {}
        forward_output(link, on_output).await
    };
    let exit = match timeout(command.timeout, running).await {
        Ok(Ok(status)) => Exit::Status(status),
        Ok(Err(error)) => return Err(MachineError::Unknown(worker.link.close(error).await)),
        Err(_) => {
            let stopping = async {
                link.send(b"stop\n").await?;
                forward_output(link, on_output).await
            };
            let Ok(Ok(_)) = timeout(STOP_TIMEOUT, stopping).await else {
                let why = "the command timed out, and may still be running";
                return Err(MachineError::Unknown(why.to_owned()));
            };
            Exit::TimedOut
        }
    };
    // An empty line tells the remote that the status has arrived. The link can be reused only after
    // the rest of the reply has been read.
    let releasing = async {
        link.send(b"\n").await?;
        while !matches!(link.receive().await?, Frame::Mark(tag) if tag == "end") {}
        io::Result::Ok(())
    };
    if let Ok(Ok(())) = timeout(STOP_TIMEOUT, releasing).await {
        workers.give_back(worker);
    }
    Ok(exit)
}

/// Passes the command's output to `on_output` until the exit status arrives, and returns the
/// status.
async fn forward_output(
    link: &mut Link,
    on_output: &mut (dyn FnMut(&[u8]) + Send),
) -> io::Result<i32> {
    loop {
        match link.receive().await? {
            Frame::Data(bytes) => on_output(&bytes),
            // After a very short timeout, the mark that starts the reply may not have been read
            // yet.
            Frame::Mark(tag) if tag == "begin" => {}
            Frame::Mark(tag) => {
                return tag.parse().map_err(|_| io::Error::other("its shell gave no status"));
            }
        }
    }
}
