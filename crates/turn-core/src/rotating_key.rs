//! API keys that change over time, such as short-lived access tokens.

use std::{
    collections::VecDeque,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use crate::Secrets;

/// How many of the latest keys are masked. An older key is assumed to have expired long ago.
const MAX_RECENT_KEYS: usize = 16;

/// An API key that is fetched from its source each time it is needed. Clones share the source and
/// compare equal.
#[derive(Clone)]
pub struct RotatingKey {
    source: Arc<KeySource>,
    recent: RecentKeys,
    /// How long a key is used before the source is called again.
    lifetime: Duration,
    /// The last key, and when it was fetched. Unlike an `Instant`, that time also passes while the
    /// machine sleeps.
    cached: Arc<Mutex<Option<(String, SystemTime)>>>,
}

type KeySource = dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync;

/// The latest keys that a source has returned, newest first.
pub(crate) type RecentKeys = Arc<Mutex<VecDeque<String>>>;

impl RotatingKey {
    /// Creates a key that is fetched by calling `source`. The source is called for every use,
    /// unless you set [`reuse_for`](Self::reuse_for).
    pub fn new<F, E>(source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        let source = move || source().map(|key| key.map_err(|error| format!("{error:#}"))).boxed();
        let (recent, cached) = (RecentKeys::default(), Arc::default());
        Self { source: Arc::new(source), recent, lifetime: Duration::ZERO, cached }
    }

    /// Uses each key for `lifetime`, or until it is [expired](Self::expire), before it calls the
    /// source again.
    #[must_use]
    pub fn reuse_for(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// Makes the next use call the source. Call this when a server has rejected the key.
    pub fn expire(&self) {
        *self.cached.lock() = None;
    }

    /// Fetches the current key, and returns it without surrounding whitespace.
    ///
    /// # Errors
    ///
    /// Returns a message if the source fails, or if the key is empty or contains anything other
    /// than printable ASCII.
    pub async fn get(&self) -> Result<String, String> {
        if let Some((key, fetched_at)) = &*self.cached.lock()
            && fetched_at.elapsed().is_ok_and(|age| age < self.lifetime)
        {
            return Ok(key.clone());
        }
        let key = (self.source)().await?.trim().to_owned();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            return Err("it is empty, or holds a character that no key has".to_owned());
        }
        let mut recent = self.recent.lock();
        if Secrets::is_worth_masking(&key) && !recent.contains(&key) {
            recent.truncate(MAX_RECENT_KEYS - 1);
            recent.push_front(key.clone());
        }
        *self.cached.lock() = Some((key.clone(), SystemTime::now()));
        Ok(key)
    }

    /// Returns secrets that mask the latest values of this key, including values that are fetched
    /// later.
    pub fn secrets(&self) -> Secrets {
        Secrets::from_rotating(self.recent.clone())
    }
}

impl PartialEq for RotatingKey {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.recent, &other.recent)
    }
}

impl fmt::Debug for RotatingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RotatingKey").finish_non_exhaustive()
    }
}
