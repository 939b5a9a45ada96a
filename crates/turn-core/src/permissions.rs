//! What tools may do without approval, and whether the user may be asked for more.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The permissions that a [`Turn`](crate::Turn) starts with, before the user grants anything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Permissions {
    /// Where tools may write.
    pub sandbox: SandboxMode,
    /// Whether the user may be asked to approve what these permissions do not allow.
    pub approval: ApprovalPolicy,
    /// Whether commands may use the network in `workspace-write`.
    #[serde(default)]
    pub network_access: bool,
    /// Extra folders that tools may write in `workspace-write`. A relative path is resolved against
    /// the working directory.
    #[serde(default)]
    pub writable_roots: Vec<PathBuf>,
    /// Command prefixes, such as `git commit`, that run without approval in a wider sandbox.
    ///
    /// This applies in `workspace-write`. Such a command can use the network and write to `.git`,
    /// except for git's config and hooks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_commands: Vec<String>,
}

impl Permissions {
    /// Sets where tools may write.
    #[must_use]
    pub fn sandbox(self, sandbox: SandboxMode) -> Self {
        Self { sandbox, ..self }
    }

    /// Sets whether the user may be asked for approval.
    #[must_use]
    pub fn approval(self, approval: ApprovalPolicy) -> Self {
        Self { approval, ..self }
    }

    /// Sets whether commands may use the network in `workspace-write`.
    #[must_use]
    pub fn network_access(self, network_access: bool) -> Self {
        Self { network_access, ..self }
    }

    /// Sets the extra folders that tools may write in `workspace-write`.
    #[must_use]
    pub fn writable_roots(self, roots: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { writable_roots: roots.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the command prefixes that run without approval in a wider sandbox.
    #[must_use]
    pub fn allowed_commands(self, prefixes: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { allowed_commands: prefixes.into_iter().map(Into::into).collect(), ..self }
    }

    /// Returns the permissions that both `self` and `other` allow.
    #[must_use]
    pub fn within(&self, other: &Self) -> Self {
        use SandboxMode::{DangerFullAccess, ReadOnly};
        let approval =
            if self.approval == ApprovalPolicy::Never || other.approval == ApprovalPolicy::Never {
                ApprovalPolicy::Never
            } else {
                ApprovalPolicy::OnRequest
            };
        match (self.sandbox, other.sandbox) {
            (ReadOnly, _) | (_, DangerFullAccess) => self.clone().approval(approval),
            (DangerFullAccess, _) | (_, ReadOnly) => other.clone().approval(approval),
            _ => Self::default()
                .approval(approval)
                .network_access(self.network_access && other.network_access)
                .writable_roots(
                    self.writable_roots.iter().filter(|root| other.writable_roots.contains(root)),
                )
                .allowed_commands(
                    self.allowed_commands
                        .iter()
                        .filter(|prefix| other.allowed_commands.contains(prefix)),
                ),
        }
    }

    /// Returns the writable roots as absolute paths.
    ///
    /// A relative root is resolved against `cwd`, and a leading `~` is replaced with `home`. If
    /// `home` is `None`, roots that start with `~` are omitted.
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
    /// Nothing may be written.
    ReadOnly,
    /// The working directory and the writable roots may be written.
    #[default]
    WorkspaceWrite,
    /// Anything may be written.
    DangerFullAccess,
}

impl SandboxMode {
    /// Returns the mode's name as it is written in a config file.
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
    /// The call is refused.
    Never,
}

impl ApprovalPolicy {
    /// Returns the policy's name as it is written in a config file.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::OnRequest => "on-request",
            Self::Never => "never",
        }
    }
}
