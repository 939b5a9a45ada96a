//! Waits for events. The time limit only turns a hang into a failure.

use std::{
    io::Read,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

const PATIENCE: Duration = Duration::from_secs(60);

/// A value that other threads change. Clones share it.
#[derive(Default)]
pub(crate) struct Watched<T>(Arc<(Mutex<T>, Condvar)>);

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Watched<T> {
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let output = change(&mut self.0.0.lock());
        self.0.1.notify_all();
        output
    }

    /// Waits until `find` finds something, and gives `None` if it never does.
    pub(crate) fn wait<R>(&self, mut find: impl FnMut(&T) -> Option<R>) -> Option<R> {
        let (mut value, end) = (self.0.0.lock(), Instant::now() + PATIENCE);
        loop {
            let found = find(&value);
            if found.is_some() || self.0.1.wait_until(&mut value, end).timed_out() {
                return found;
            }
        }
    }
}

impl Watched<Vec<u8>> {
    /// Collects all that `source` gives.
    pub(super) fn fill_from(&self, mut source: impl Read + Send + 'static) -> JoinHandle<()> {
        let (this, mut buffer) = (self.clone(), [0; 4096]);
        thread::spawn(move || {
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                this.with(|bytes| bytes.extend(&buffer[..count]));
            }
        })
    }

    /// Waits for `text` at or after the offset `from`, and gives the offset of its end.
    #[track_caller]
    pub(super) fn find(&self, text: &str, from: usize) -> usize {
        let is_it = |window: &[u8]| window == text.as_bytes();
        let found = self.wait(|bytes| bytes[from..].windows(text.len()).position(is_it));
        let Some(place) = found else { panic!("`{text}` never came after:\n{}", self.text()) };
        from + place + text.len()
    }

    pub(super) fn text(&self) -> String {
        self.with(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

/// Waits for something that gives no signal, such as a file's growth.
#[track_caller]
pub(crate) fn spin_until(mut has_happened: impl FnMut() -> bool) {
    let end = Instant::now() + PATIENCE;
    while !has_happened() {
        assert!(Instant::now() < end, "it never happened");
        thread::yield_now();
    }
}
