//! What a call does besides returning its result.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use turn_core::{CallContext, FileEdit, UiData};

use crate::{Contracts, FileSeen, FilesSeen, ScriptValue, WholeResult, script::OfferedValue};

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
    /// What the output held for the user interface alone. The router moves it here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ui_data: Vec<UiData>,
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
    /// The deferred tools that a script looked up or called, with the contracts that they had then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tools_seen: Contracts,
    /// The values that a script stored for later scripts, as JSON. `None` removes a key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stored: BTreeMap<String, Option<Arc<str>>>,
    /// What the script that made this call receives for it. The router sets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script_value: Option<ScriptValue>,
}

impl Effects {
    /// Lets a handler add to the effects of its call. Outside a router, this does nothing.
    pub fn report(context: &CallContext, add: impl FnOnce(&mut Self)) {
        if let Some(reported) = context.extensions().get::<Reported>() {
            add(&mut reported.effects.lock());
        }
    }

    /// Drops the effects that hold only if the model is shown the call's result.
    pub fn withhold_result(&mut self) {
        self.ui_data.clear();
        self.files_read.clear();
        self.tools_loaded.clear();
        self.whole_result = None;
        self.script_value = None;
    }
}

/// What one running call has reported so far.
#[derive(Clone, Default)]
pub(crate) struct Reported {
    effects: Arc<Mutex<Effects>>,
    pub(crate) value: Arc<Mutex<Option<OfferedValue>>>,
}

impl Reported {
    pub(crate) fn take(&self) -> Effects {
        std::mem::take(&mut self.effects.lock())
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
