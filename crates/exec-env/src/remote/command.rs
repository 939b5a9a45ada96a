//! One remote command. `sh/run.sh` is the other half.

use std::{io, path::Path, time::Duration};

use tokio::time::timeout;
use turn_core::{Exit, MachineError, ShellCommand};

use super::{
    frames::Frame,
    link::Link,
    script::{Script, raw},
    workers::Workers,
};

/// How long a call waits for its command to die, once that has timed out.
const DYING: Duration = Duration::from_secs(5);

pub(super) async fn run(
    workers: &Workers,
    command: ShellCommand<'_>,
    cwd: &Path,
    on_output: &mut (dyn FnMut(&[u8]) + Send),
) -> Result<Exit, MachineError> {
    let mut script = Script::default();
    let id = format!("{:032x}", fastrand::u128(..));
    script.call("ts_run", &[raw(cwd), command.script.as_bytes(), id.as_bytes()]);

    let mut worker = workers.take().await?;
    let link = &mut worker.link;
    let running = async {
        link.send(&script.request()).await?;
        while !matches!(link.receive().await?, Frame::Mark(_)) {}
        follow(link, on_output).await
    };
    let exit = match timeout(command.timeout, running).await {
        Ok(Ok(status)) => Exit::Status(status),
        Ok(Err(error)) => return Err(MachineError::Unknown(worker.link.close(error).await)),
        Err(_) => {
            let stopping = async {
                link.send(b"stop\n").await?;
                follow(link, on_output).await
            };
            let Ok(Ok(_)) = timeout(DYING, stopping).await else {
                let why = "the command timed out, and may still be running";
                return Err(MachineError::Unknown(why.to_owned()));
            };
            Exit::TimedOut
        }
    };
    let released = async {
        link.send(b"\n").await?;
        while !matches!(link.receive().await?, Frame::Mark(tag) if tag == "end") {}
        io::Result::Ok(())
    };
    if let Ok(Ok(())) = timeout(DYING, released).await {
        workers.give_back(worker);
    }
    Ok(exit)
}

/// Passes output on until the command's status comes.
async fn follow(link: &mut Link, on_output: &mut (dyn FnMut(&[u8]) + Send)) -> io::Result<i32> {
    loop {
        match link.receive().await? {
            Frame::Data(bytes) => on_output(&bytes),
            // After a very short time-out, the start of the reply is still to come.
            Frame::Mark(tag) if tag == "begin" => {}
            Frame::Mark(tag) => {
                return tag.parse().map_err(|_| io::Error::other("its shell gave no status"));
            }
        }
    }
}
