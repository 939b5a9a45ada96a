use std::{collections::VecDeque, fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use crate::Secrets;

/// A key that is older than this many others has long expired, and is no longer masked.
const REMEMBERED: usize = 16;

/// A key that is asked for each time it is needed. Clones share it, and are equal.
#[derive(Clone)]
pub struct RotatingKey {
    source: Arc<Source>,
    recent: Recent,
}

type Source = dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync;

/// The keys that it gave last, the newest first.
pub(crate) type Recent = Arc<Mutex<VecDeque<String>>>;

impl RotatingKey {
    /// A key that `source` gives. That should keep it for as long as it is valid.
    pub fn new<F, E>(source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        let source = move || source().map(|key| key.map_err(|error| format!("{error:#}"))).boxed();
        Self { source: Arc::new(source), recent: Recent::default() }
    }

    /// The key as it is now, without the white space around it; or why there is none.
    pub async fn get(&self) -> Result<String, String> {
        let key = (self.source)().await?.trim().to_owned();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            return Err("it is empty, or holds a character that no key has".to_owned());
        }
        let mut recent = self.recent.lock();
        if Secrets::is_worth_masking(&key) && !recent.contains(&key) {
            recent.truncate(REMEMBERED - 1);
            recent.push_front(key.clone());
        }
        Ok(key)
    }

    /// Secrets that mask its latest keys, also those that it has yet to give.
    pub fn secrets(&self) -> Secrets {
        Secrets::following(self.recent.clone())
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
