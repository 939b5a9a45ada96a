//! Reads text that is piped to `run`, and adds it to the prompt.

use std::{
    io::{self, Read},
    time::Duration,
};

use rustix::fs::{FileType, fstat};
use tokio::{task::spawn_blocking, time::timeout};
use turnstep_text::decode_text;

use super::{DIM, status};
use crate::error::{Error, Result};

/// This is far more than any model accepts.
const MAX_INPUT_BYTES: u64 = 16 * 1024 * 1024;

/// How long to wait for stdin before telling the user what the delay is.
const NOTICE_DELAY: Duration = Duration::from_millis(200);

/// Returns the part of the prompt that the user has typed, and the part that comes from stdin.
///
/// Stdin is read if it is a pipe or a file. A prompt of `-` stands for the text on stdin alone.
pub(crate) async fn prompt_with_stdin(prompt: String) -> Result<(String, String)> {
    if prompt == "-" {
        return Ok((String::new(), read("waiting for the prompt on stdin").await?));
    }
    // Node, ksh and sshd connect their children with sockets instead of pipes.
    let kind = fstat(io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    if !matches!(kind, Ok(FileType::Fifo | FileType::Socket | FileType::RegularFile)) {
        return Ok((prompt, String::new()));
    }
    let text = read("waiting for stdin to end; to send none, add `< /dev/null`").await?;
    let piped = match text.trim() {
        "" => String::new(),
        _ => format!("\n\n<stdin>\n{}\n</stdin>", text.trim_end_matches('\n')),
    };
    Ok((prompt, piped))
}

/// Reads stdin to its end, and shows `notice` if that takes a while.
async fn read(notice: &str) -> Result<String> {
    let mut reading = spawn_blocking(|| {
        let mut bytes = Vec::new();
        io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
    });
    let read = match timeout(NOTICE_DELAY, &mut reading).await {
        Ok(read) => read,
        Err(_) => {
            status(DIM, notice);
            reading.await
        }
    };
    let bytes = read.map_err(io::Error::from)??;
    let hint = "save it to a file, and name that";
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(Error::usage("the prompt is larger than 16 MiB").hint(hint));
    }
    let text = decode_text(&bytes);
    if text.contains('\0') {
        return Err(Error::usage("stdin holds binary data, not text").hint(hint));
    }
    Ok(text)
}
