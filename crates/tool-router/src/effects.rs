//! What a call does besides returning its result.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use turn_core::{CallContext, FileEdit};

use crate::{FileSeen, FilesSeen, WholeResult};

/// What a call changed in the session, besides adding its result to the history.
///
/// A handler adds to its effects with [`report`](Self::report), and the router delivers them together
/// with the result. If the model is not shown that result, the effects that depend on it are dropped.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Effects {
    /// The diffs to show the user. A handler adds one with [`CallContext::report_edit`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<FileEdit>,
    /// The files whose text or absence the result shows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files_read: Vec<FileSeen>,
    /// The files that the call wrote or deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files_written: Vec<FileSeen>,
    /// The deferred tools that the result announces, which the next Step offers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools_loaded: Vec<String>,
    /// Where the result's whole text is kept, if the model was shown only a part of it. The router
    /// sets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole_result: Option<WholeResult>,
}

impl Effects {
    /// Lets a handler add to the effects of its call. Outside a router, this does nothing.
    pub fn report(context: &CallContext, add: impl FnOnce(&mut Self)) {
        if let Some(Reported(effects)) = context.extensions().get() {
            add(&mut effects.lock());
        }
    }

    /// Drops the effects that hold only if the model is shown the call's result.
    pub fn withhold_result(&mut self) {
        self.files_read.clear();
        self.tools_loaded.clear();
        self.whole_result = None;
    }
}

/// The effects that one running call has reported so far.
#[derive(Clone, Default)]
pub(crate) struct Reported(Arc<Mutex<Effects>>);

impl Reported {
    pub(crate) fn take(&self) -> Effects {
        std::mem::take(&mut self.0.lock())
    }
}

/// Collects the effects of the calls that have finished. Clones share the log.
///
/// Put one in a [`CallScope`](turn_core::CallScope)'s extensions, and a router adds to it.
#[derive(Debug, Clone, Default)]
pub struct EffectLog(Arc<Mutex<Vec<Effects>>>);

impl EffectLog {
    /// Removes and returns the effects, in the order that their calls finished.
    pub fn take(&self) -> Vec<Effects> {
        std::mem::take(&mut self.0.lock())
    }

    pub(crate) fn push(&self, effects: &Effects) {
        if *effects != Effects::default() {
            self.0.lock().push(effects.clone());
        }
    }

    /// Returns `files` with the writes in this log added.
    pub(crate) fn with_writes(&self, files: &FilesSeen) -> FilesSeen {
        let mut files = files.clone();
        for effects in self.0.lock().iter() {
            files.apply_writes(effects);
        }
        files
    }
}
