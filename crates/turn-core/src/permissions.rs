use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The permission baseline of a [`Turn`](crate::Turn).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Permissions {
    /// Where tools may write.
    pub sandbox: SandboxMode,
    /// Whether the user may be asked for more.
    pub approval: ApprovalPolicy,
    /// Whether commands may use the network in `workspace-write`.
    #[serde(default)]
    pub network_access: bool,
    /// More folders that tools may write in `workspace-write`. A relative one starts at the
    /// working directory.
    #[serde(default)]
    pub writable_roots: Vec<PathBuf>,
    /// The starts of commands, such as `git commit`, that run unasked in a wider sandbox in
    /// `workspace-write`: with the network, and with `.git` writable but for its config and hooks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_commands: Vec<String>,
}

impl Permissions {
    /// Sets where tools may write.
    #[must_use]
    pub fn sandbox(self, sandbox: SandboxMode) -> Self {
        Self { sandbox, ..self }
    }

    /// Sets whether the user may be asked for more.
    #[must_use]
    pub fn approval(self, approval: ApprovalPolicy) -> Self {
        Self { approval, ..self }
    }

    /// Sets whether commands may use the network in `workspace-write`.
    #[must_use]
    pub fn network_access(self, network_access: bool) -> Self {
        Self { network_access, ..self }
    }

    /// Sets the further folders that tools may write in `workspace-write`.
    #[must_use]
    pub fn writable_roots(self, roots: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { writable_roots: roots.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the starts of commands that run unasked in a wider sandbox.
    #[must_use]
    pub fn allowed_commands(self, prefixes: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { allowed_commands: prefixes.into_iter().map(Into::into).collect(), ..self }
    }

    /// What both these and `other` allow.
    #[must_use]
    pub fn within(&self, other: &Self) -> Self {
        use SandboxMode::{DangerFullAccess, ReadOnly};
        let both = [self, other];
        let approval = match both.iter().any(|it| it.approval == ApprovalPolicy::Never) {
            true => ApprovalPolicy::Never,
            false => ApprovalPolicy::OnRequest,
        };
        match (self.sandbox, other.sandbox) {
            (ReadOnly, _) | (_, DangerFullAccess) => self.clone().approval(approval),
            (DangerFullAccess, _) | (_, ReadOnly) => other.clone().approval(approval),
            _ => Self::default()
                .approval(approval)
                .network_access(both.iter().all(|it| it.network_access))
                .writable_roots(
                    self.writable_roots.iter().filter(|it| other.writable_roots.contains(it)),
                )
                .allowed_commands(
                    self.allowed_commands.iter().filter(|it| other.allowed_commands.contains(it)),
                ),
        }
    }

    /// The further folders as absolute paths. A relative one starts at `cwd`, and `~` is `home`.
    pub fn writable_paths(&self, cwd: &Path, home: Option<&Path>) -> Vec<PathBuf> {
        let absolute = |root: &PathBuf| match root.strip_prefix("~") {
            Ok(rest) => Some(home?.join(rest)),
            Err(_) => Some(cwd.join(root)),
        };
        self.writable_roots.iter().filter_map(absolute).collect()
    }
}

/// Where tools may write. Tools read it from their Turn; MCP servers run outside it.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SandboxMode {
    /// Nowhere.
    ReadOnly,
    /// In the working directory.
    #[default]
    WorkspaceWrite,
    /// Anywhere.
    DangerFullAccess,
}

impl SandboxMode {
    /// The mode as a config spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::WorkspaceWrite => "workspace-write",
            Self::DangerFullAccess => "danger-full-access",
        }
    }
}

/// What happens to a call that needs approval.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ApprovalPolicy {
    /// The Turn's [`Approver`](crate::Approver) is asked.
    #[default]
    #[serde(alias = "on-failure")]
    OnRequest,
    /// It is refused.
    Never,
}

impl ApprovalPolicy {
    /// The policy as a config spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::OnRequest => "on-request",
            Self::Never => "never",
        }
    }
}
