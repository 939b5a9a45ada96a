//! Child processes and temporary folders that are cleaned up even if this process is killed.

mod group;
mod scratch;

use std::io;

pub(crate) use self::{group::ProcessGroup, scratch::Scratch};

/// Runs `work` on a thread that may block. It runs to its end even if the future is dropped.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}
