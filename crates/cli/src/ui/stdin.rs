//! The prompt of `run`, with what is piped in.

use std::{
    io::{self, Read},
    time::Duration,
};

use rustix::fs::{FileType, fstat};
use tokio::{task::spawn_blocking, time::timeout};
use turnstep_text::decode_text;

use super::{DIM, status};
use crate::error::{Error, Result};

/// Far more than any model takes.
const LARGEST_INPUT: u64 = 16 * 1024 * 1024;

/// A pipe that ends sooner than this kept nobody waiting.
const NOTICEABLE: Duration = Duration::from_millis(200);

/// `-` stands for stdin. Any other prompt is followed by the text of a pipe or a file there.
pub(crate) async fn prompt_with_stdin(prompt: String) -> Result<String> {
    if prompt == "-" {
        return read("waiting for the prompt on stdin").await;
    }
    // Node, ksh and sshd give their children sockets for pipes.
    let kind = fstat(io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    if !matches!(kind, Ok(FileType::Fifo | FileType::Socket | FileType::RegularFile)) {
        return Ok(prompt);
    }
    let text = read("waiting for stdin to end; to send none, add `< /dev/null`").await?;
    Ok(match text.trim() {
        "" => prompt,
        _ => format!("{prompt}\n\n<stdin>\n{}\n</stdin>", text.trim_end_matches('\n')),
    })
}

async fn read(waiting: &str) -> Result<String> {
    let mut reading = spawn_blocking(|| {
        let mut bytes = Vec::new();
        io::stdin().take(LARGEST_INPUT + 1).read_to_end(&mut bytes).map(|_| bytes)
    });
    let read = match timeout(NOTICEABLE, &mut reading).await {
        Ok(read) => read,
        Err(_) => {
            status(DIM, waiting);
            reading.await
        }
    };
    let bytes = read.map_err(io::Error::from)??;
    let hint = "save it to a file, and name that";
    if bytes.len() as u64 > LARGEST_INPUT {
        return Err(Error::usage("the prompt is larger than 16 MiB").hint(hint));
    }
    let text = decode_text(&bytes);
    if text.contains('\0') {
        return Err(Error::usage("stdin holds binary data, not text").hint(hint));
    }
    Ok(text)
}
