//! The record of a prompt that replaces an earlier one, and everything after it.

use serde::{Deserialize, Serialize};
use turn_core::Item;

use super::{WorldChanges, is_default};

/// How to get from the present conversation back to the one before an earlier turn.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Rewind {
    /// The number of the first turn that leaves the conversation.
    pub(crate) turn: u64,
    /// How many of the history's first items stay.
    pub(crate) kept_items: usize,
    /// The items that follow those. There are any only if the history has been rewritten since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) items: Vec<Item>,
    /// The changes that lead back to the world as the model knew it then.
    #[serde(flatten)]
    pub(crate) world: WorldChanges,
    /// Whether that history describes its world. If not, the next Step states all of it.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) describes_world: bool,
}
