//! Long results. The whole text is kept, and the model is shown a view of it.

mod compact_json;
mod read_result;
mod search;
mod view;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use turn_core::async_trait;

pub use self::read_result::read_result;
pub(crate) use self::{
    read_result::NAME as READ_RESULT,
    view::{LongText, mask_text, take_long_text},
};

/// The most text of one result that is kept. A longer result loses its middle.
pub const MAX_RESULT_BYTES: usize = 20 << 20;

/// Says where the whole text of a long result is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WholeResult {
    /// The key that [`CallObserver::keep_whole_text`](crate::CallObserver::keep_whole_text) returned.
    pub key: u64,
    /// The length of the text.
    pub bytes: usize,
}

/// Reads the texts that an observer has [kept](crate::CallObserver::keep_whole_text).
///
/// [`read_result`] looks for an `Arc<dyn ResultStore>` in its call's extensions.
#[async_trait]
pub trait ResultStore: Send + Sync {
    /// Returns the whole text of the result of the call with this id.
    ///
    /// # Errors
    ///
    /// Returns a message for the model if there is no such text, or if it cannot be read.
    async fn read(&self, call_id: &str) -> Result<Arc<String>, String>;
}
