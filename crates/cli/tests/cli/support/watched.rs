//! Lets a test wait for something to happen on another thread, without sleeping.

use std::{
    io::Read,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

/// This limit only turns a hang into a failure. No passing test waits for it.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A value that is shared between threads, and whose changes can be waited for. Clones share it.
#[derive(Default)]
pub(crate) struct Watched<T>(Arc<Shared<T>>);

#[derive(Default)]
struct Shared<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Watched<T> {
    /// Runs `change` on the value, and wakes the threads that wait for it.
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let output = change(&mut self.0.value.lock());
        self.0.changed.notify_all();
        output
    }

    /// Waits until `find` returns `Some`. Returns `None` after the timeout.
    pub(crate) fn wait<R>(&self, mut find: impl FnMut(&T) -> Option<R>) -> Option<R> {
        let deadline = Instant::now() + TIMEOUT;
        let mut value = self.0.value.lock();
        loop {
            let found = find(&value);
            if found.is_some() || self.0.changed.wait_until(&mut value, deadline).timed_out() {
                return found;
            }
        }
    }
}

impl Watched<Vec<u8>> {
    /// Starts a thread that appends everything it reads from `source`.
    pub(super) fn fill_from(&self, mut source: impl Read + Send + 'static) -> JoinHandle<()> {
        let (this, mut buffer) = (self.clone(), [0; 4096]);
        thread::spawn(move || {
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                this.with(|bytes| bytes.extend(&buffer[..count]));
            }
        })
    }

    /// Waits for `text` at or after the offset `from`, and returns the offset of its end.
    #[track_caller]
    pub(super) fn find(&self, text: &str, from: usize) -> usize {
        let is_match = |window: &[u8]| window == text.as_bytes();
        let found = self.wait(|bytes| bytes[from..].windows(text.len()).position(is_match));
        let Some(index) = found else { panic!("`{text}` never came after:\n{}", self.text()) };
        from + index + text.len()
    }

    pub(super) fn text(&self) -> String {
        self.with(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

/// Polls for something that cannot be waited for, such as the growth of a file.
#[track_caller]
pub(crate) fn spin_until(mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !has_happened() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::yield_now();
    }
}
