//! Logs the output of a background job that has outlived its command.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, sync::Arc};

use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver};

use crate::process::blocking;

/// The size beyond which a log is truncated and starts again from the beginning.
const MAX_LOG_BYTES: u64 = 16 << 20;

/// Where a job runs, which decides how later commands and the user can reach it.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// Later commands can stop the job, and the user can reach its ports.
    InReach,
    /// The job is in a sandbox without network access, so the user cannot reach its ports.
    OnOwnLoopback,
    /// The job runs outside the sandbox, so sandboxed commands cannot stop it.
    OutsideTheSandbox,
}

/// Creates the log file for the job with the process group `group`. Returns the file and a message
/// for the model.
pub(super) fn begin(
    temp: &Path,
    number: u64,
    group: i32,
    place: Place,
) -> io::Result<(File, String)> {
    let name = format!("job-{number}.log");
    // The file must be new, because a command could have put a link at this name in the temp
    // folder.
    let log = File::create_new(temp.join(&name))?;
    let stop = format!("`kill -- -{group}` stops it");
    let rest = match place {
        Place::InReach => format!("{stop}."),
        Place::OnOwnLoopback => {
            format!("{stop}. As it has no network, the user cannot reach its ports.")
        }
        Place::OutsideTheSandbox => format!("{stop} from outside the sandbox."),
    };
    Ok((log, format!("A background job goes on. Its output goes to $TMPDIR/{name}, and {rest}")))
}

/// Copies a job's `output` to `log`. The output is drained even if there is no log, because the job
/// would otherwise block on a full pipe.
pub(super) async fn copy(mut output: Receiver, log: Option<File>) {
    let log = log.map(Arc::new);
    let mut length = 0;
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(count @ 1..) = output.read(&mut buffer).await {
        let Some(log) = log.clone() else { continue };
        let start = if length > MAX_LOG_BYTES { 0 } else { length };
        let bytes = buffer[..count].to_vec();
        length = start + count as u64;
        let _ = blocking(move || log.set_len(start).and_then(|()| log.write_all_at(&bytes, start)))
            .await;
    }
}
