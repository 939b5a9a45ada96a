//! The output of a job that has outlived its command.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, sync::Arc};

use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver};

use crate::process::blocking;

/// A longer log starts again.
const LONGEST: u64 = 16 << 20;

/// Where a job runs, as later commands and the user find it.
#[derive(Clone, Copy)]
pub(super) enum Place {
    InReach,
    OnOwnLoopback,
    OutsideTheSandbox,
}

/// Makes the log of the job with this process `group`, and gives what to tell the model.
pub(super) fn begin(
    temp: &Path,
    number: u64,
    group: i32,
    place: Place,
) -> io::Result<(File, String)> {
    let name = format!("job-{number}.log");
    // Commands write that folder, so a link may be waiting there.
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

/// It reads on even with nowhere to write, or the job would block on a full pipe.
pub(super) async fn copy(mut output: Receiver, log: Option<File>) {
    let (log, mut length, mut buffer) = (log.map(Arc::new), 0, vec![0; 64 * 1024]);
    while let Ok(count @ 1..) = output.read(&mut buffer).await {
        let Some(log) = log.clone() else { continue };
        let (start, bytes) = (if length > LONGEST { 0 } else { length }, buffer[..count].to_vec());
        length = start + count as u64;
        let _ = blocking(move || log.set_len(start).and_then(|()| log.write_all_at(&bytes, start)))
            .await;
    }
}
