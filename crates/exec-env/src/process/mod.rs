//! Child processes, their streams and their temporary folders. All are cleaned up even if this process
//! is killed.

mod controls;
mod group;
mod scratch;
#[expect(unsafe_code, reason = "a child's session and signals are set between fork and exec")]
mod session;
mod streams;

use std::io;

pub(crate) use self::{
    controls::{Controls, Input},
    group::ProcessGroup,
    scratch::Scratch,
    streams::{Stdin, Streams, TERMINAL_COLUMNS, TERMINAL_ROWS},
};

/// Runs `work` on a thread that may block. It runs to its end even if the future is dropped.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}
