//! Runs slow work without blocking the runtime, whichever runtime that is.

use futures::channel::oneshot;

/// Runs `work` on a new thread. Returns `None` if the thread cannot start or panics. The work runs to
/// its end even if the future is dropped.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, receiver) = oneshot::channel();
    let _ = std::thread::Builder::new().spawn(move || drop(sender.send(work())));
    receiver.await.ok()
}
