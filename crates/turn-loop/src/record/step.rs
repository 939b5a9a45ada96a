//! The record of one Step, which holds only what differs from the Step before.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use step_capture::{Change, ChangeKind, Memory, Section, World, WorldMarker};
use tool_router::FileSeen;
use turn_core::{Item, ToolSpec};

use super::is_default;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StepRecord {
    pub(crate) number: u64,
    pub(crate) at: u64,
    /// Set if the Step asks for a summary. Such a request adds nothing to the history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) summary: Option<SummaryRequest>,
    /// Whether the Step asks for the rest of a paused reply. It then adds nothing to the history either.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) continues_reply: bool,

    /// Whether the reasoning of earlier replies left the history before this request.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) forgot_reasoning: bool,
    /// The world blocks that tell the model what has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) news: Option<String>,
    /// The block that comments on the model's last reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) notice: Option<String>,
    /// The text of each input that is sent for the first time. Its files are in its own record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) input: Vec<String>,

    /// The news as a list, for display.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) changes: Vec<Change>,
    #[serde(flatten)]
    pub(crate) world: WorldChanges,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) contracts: Changes<Arc<str>>,
    /// The changes to the texts that a recorded test compares. See
    /// [`TurnSettings::describe`](crate::settings::TurnSettings::describe).
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) setup: Changes<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) memory: Option<Arc<Memory>>,
    /// Whether a secret has been masked by now. Later Steps do not repeat this.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) shows_a_mask: bool,

    /// The marker that the session's requests add to world blocks. Only the first Step that uses it
    /// records it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) marker: Option<WorldMarker>,
    /// The size of the request's part before the history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) head_bytes: Option<usize>,
    /// The size of the request's part after the history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tail_bytes: Option<usize>,
    /// Whether the request appends changes to the tools, instead of rewriting the tool list.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) appends_tools: bool,
    /// The request's bytes, without its images.
    pub(crate) request: Vec<Piece>,
    /// How many images are exactly where they were in the previous request.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) kept_images: usize,
    /// For each other image, its offset in the request and its index among the history's images.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) images: Vec<(usize, usize)>,
    pub(crate) sha256: String,

    /// The files that calls have read or written. Formats 1 to 4 record them here, not with results.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) files_seen: Vec<FileSeen>,
    /// Written by formats 1 to 4. See `upgrade.rs`.
    #[serde(skip_serializing)]
    pub(crate) items: Vec<Item>,
    /// Written by formats 1 to 4. See `upgrade.rs`.
    #[serde(skip_serializing)]
    pub(crate) is_summary: bool,
}

impl StepRecord {
    /// The length of the prefix that the request shares with the previous one.
    pub(crate) fn shared_bytes(&self) -> usize {
        if let Some(Piece::Copy(0, length)) = self.request.first() { *length } else { 0 }
    }

    /// The size of the request without its images.
    pub(crate) fn request_bytes(&self) -> usize {
        let lengths = self.request.iter().map(|piece| match piece {
            Piece::Text(text) => text.len(),
            Piece::Copy(_, length) => *length,
            Piece::Binary { bytes } => bytes.len(),
        });
        lengths.fold(0, usize::saturating_add)
    }
}

/// How one world's sections and tools differ from another's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WorldChanges {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) sections: Vec<Section>,
    /// The kind and name of each section that is gone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) removed_sections: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) tools: Vec<ToolSpec>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) removed_tools: Vec<String>,
}

impl WorldChanges {
    pub(crate) fn between(old: &World, new: &World) -> Self {
        let mut changes = Self::default();
        for Change { kind, name, change, .. } in new.since(Some(old)).changes() {
            match (kind.as_str(), change) {
                ("tool", ChangeKind::Removed) => changes.removed_tools.push(name.clone()),
                ("tool", _) => changes.tools.extend(new.tool(name).cloned()),
                (_, ChangeKind::Removed) => {
                    changes.removed_sections.push((kind.clone(), name.clone()))
                }
                (_, _) => changes.sections.extend(new.section(kind, name).cloned()),
            }
        }
        changes
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.changes_the_tools() && self.sections.is_empty() && self.removed_sections.is_empty()
    }

    pub(crate) fn changes_the_tools(&self) -> bool {
        !self.tools.is_empty() || !self.removed_tools.is_empty()
    }
}

/// How one attempt asks the model for a summary.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SummaryRequest {
    /// How many attempts came before this one.
    pub(crate) attempt: usize,
    /// The most tokens that the model is believed to accept.
    pub(crate) window: usize,
    /// Whether the provider has refused the history as too long.
    pub(crate) follows_overflow: bool,
    /// The most words that the summary may have.
    pub(crate) words: usize,
    /// If set, the history is written out as a transcript of at most this many bytes. Otherwise it is
    /// sent as it is, which the provider has in its cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) transcript_bytes: Option<usize>,
}

/// A part of a request's bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Piece {
    Text(String),
    /// A start and a length in the previous request.
    Copy(usize, usize),
    Binary {
        bytes: Vec<u8>,
    },
}

/// The entries of a map that are new or changed, with `None` for each one that is gone.
pub(crate) type Changes<K> = BTreeMap<K, Option<String>>;

pub(crate) fn changes<K: Ord + Clone>(
    old: &BTreeMap<K, String>,
    new: &BTreeMap<K, String>,
) -> Changes<K> {
    let differing = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    differing.map(|key| (key.clone(), new.get(key).cloned())).collect()
}

pub(crate) fn apply_changes<K: Ord + Clone>(map: &mut BTreeMap<K, String>, changes: &Changes<K>) {
    for (key, text) in changes {
        match text {
            Some(text) => map.insert(key.clone(), text.clone()),
            None => map.remove(key),
        };
    }
}
