use std::{fmt, path::PathBuf};

/// More that the sandbox lets commands do, by the user's answer to an
/// [`ApprovalRequest`](crate::ApprovalRequest).
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Grant {
    /// A command that asks for the network gets it.
    Network,
    /// This absolute path counts as one of the writable roots.
    Folder(PathBuf),
    /// This prefix counts as one of the allowed commands.
    Command(String),
}

/// Words to follow "allow".
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network => write!(f, "the network"),
            Self::Folder(path) => write!(f, "write access to {path:?}"),
            Self::Command(prefix) => write!(f, "`{prefix} …`"),
        }
    }
}
