#![doc = include_str!("../README.md")]

#[cfg(feature = "exec")]
pub use exec_env as exec;
pub use exec_env::LocalFolder;
pub use mcp_runtime::{self as mcp, McpRuntime, ServerConfig};
pub use model_wire as wire;
#[cfg(any(feature = "responses", feature = "chat", feature = "messages"))]
pub use model_wire::{HttpModel, Provider, Wire};
pub use step_capture::{self as capture, Step};
pub use tool_router::{self as tools, Json, Tool};
#[cfg(feature = "code-mode")]
pub use tool_script as script;
pub use turn_core::{
    Access, ApprovalPolicy, ApprovalRequest, Approver, Attachment, Budget, Bytes, CallChanges,
    CallContext, CallScope, CancellationToken, Cancelled, Capabilities, Checkpoint, Citation,
    Content, Decision, Delta, Environment, EnvironmentError, Exit, Extensions, FileChange,
    FileChanges, FileEdit, FileRead, FileWrite, Finding, FreeForm, Grant, Head, Item, Job,
    JobState, JobSummary, Jobs, JsonMasker, Limit, Machine, MachineError, Masker, Model,
    ModelError, ModelErrorKind, Native, Part, Permissions, Piece, Price, Probe, Process,
    ProcessEvent, ProcessListener, Progress, Readiness, Refusal, Reply, Request, RotatingKey,
    SandboxMode, SecretList, Secrets, ShellCommand, ToolAppender, ToolCall, ToolChanges,
    ToolOutput, ToolResult, ToolSpec, Turn, TurnBuilder, TurnKey, UiData, Usage, Usd, async_trait,
    names_a_secret,
};
pub use turn_loop::{
    Answer, BuildError, CheckedCall, Continuation, Event, Hook, OpenApproval, Prompt, Retries,
    Ruling, Session, SessionBuilder, SharedBudget, TooLate, TurnControl, TurnError, TurnHandle,
    Typed, journal,
};

/// Stand-ins for the model, an MCP server and an environment, to test an agent offline.
#[cfg(feature = "testing")]
pub mod testing {
    #[cfg(feature = "exec")]
    pub use exec_env::testing::{InMemory, Sshd};
    pub use mcp_runtime::testing::{Log, TestCall, TestServer, TestTool};
    pub use model_wire::{ScriptedModel, ScriptedRequest};
}
