//! The extra permissions that a user can grant.

use std::{fmt, path::PathBuf};

/// An extra permission, which the user grants by answering an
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
    /// Lets a tool run without asking.
    Tool {
        /// The tool's name, as the model sees it.
        name: String,
        /// The [subject](crate::ApprovalRequest::subject) of the requests that are allowed. The grant
        /// therefore ends when the tool's contract changes.
        subject: String,
    },
}

/// Formats the grant as a phrase that can follow "allow", such as "the network".
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network => write!(f, "the network"),
            Self::Folder(path) => write!(f, "write access to {path:?}"),
            Self::Command(prefix) => write!(f, "`{prefix} …`"),
            Self::Tool { name, .. } => write!(f, "`{name}`"),
        }
    }
}
