#![doc = include_str!("../README.md")]

mod approval;
mod call;
mod capabilities;
mod environment;
mod extensions;
mod files;
mod item;
mod machine;
mod model;
mod model_error;
mod permissions;
mod secret_name;
mod secrets;
mod seen;
mod tool;
mod turn;

pub use approval::{ApprovalRequest, Approver, Decision, Refusal};
pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use call::{CallContext, CallScope, Progress};
pub use capabilities::Capabilities;
pub use environment::{Environment, EnvironmentError, Finding, Probe, Readiness};
pub use extensions::Extensions;
pub use files::{FileChange, FileChanges};
pub use item::{Item, Native, Part, Reply, Usage};
pub use machine::{Access, Exit, FileRead, FileWrite, Machine, MachineError, ShellCommand};
pub use model::{Delta, Head, Model, Piece, Request};
pub use model_error::{ModelError, ModelErrorKind};
pub use permissions::{ApprovalPolicy, Permissions, SandboxMode};
pub use secret_name::names_a_secret;
pub use secrets::Secrets;
pub use seen::{CapturedAt, FileSeen, FileView, FilesSeen};
pub use tokio_util::sync::CancellationToken;
pub use tool::{Content, ToolCall, ToolOutput, ToolResult, ToolSpec};
pub use turn::{Cancelled, Turn, TurnBuilder};
