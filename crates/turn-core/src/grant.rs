//! The extra permissions that a user can grant to sandboxed commands.

use std::{fmt, path::PathBuf};

/// An extra permission for sandboxed commands, which the user grants by answering an
/// [`ApprovalRequest`](crate::ApprovalRequest).
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Grant {
    /// Commands that ask for network access receive it.
    Network,
    /// Adds this absolute path to the writable roots.
    Folder(PathBuf),
    /// Adds this prefix to the allowed commands.
    Command(String),
}

/// Formats the grant as a phrase that can follow "allow", such as "the network".
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network => write!(f, "the network"),
            Self::Folder(path) => write!(f, "write access to {path:?}"),
            Self::Command(prefix) => write!(f, "`{prefix} …`"),
        }
    }
}
