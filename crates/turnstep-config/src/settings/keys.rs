//! The keys of the config. Their comments become the descriptions in its JSON Schema.

use std::{
    collections::BTreeMap,
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use turnstep::{
    ApprovalPolicy, Permissions, SandboxMode, Wire, exec::EditTool, mcp::ApprovalMode,
    wire::ToolChangeMode,
};

use super::variables::VariablePolicy;

/// turnstep's config.toml.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Config")]
pub(crate) struct Settings {
    /// The model's name.
    pub(crate) model: Option<String>,
    /// A built-in provider, such as `openai` (the default), `anthropic` or `ollama`, or one defined here.
    pub(crate) model_provider: Option<String>,
    /// The model behind a deployment or an alias, such as `gpt-6.2-sol`. Its profile and price apply.
    pub(crate) model_family: Option<String>,
    /// Rows in the form of the built-in profiles.toml, which are applied after the built-in ones.
    pub(crate) model_profiles: Vec<Map<String, Value>>,
    /// The model's context window in tokens. The default is what a local server says, or else what
    /// the model's profile says.
    pub(crate) model_context_window: Option<NonZeroUsize>,
    /// The history is compacted at this many tokens. The default is 90 % of the model's input limit,
    /// or of the size at which its price rises.
    pub(crate) model_auto_compact_token_limit: Option<NonZeroUsize>,
    /// The most tokens of one tool result that the model is shown. It can read the rest. The default is
    /// 10,240, which is 40 KiB.
    pub(crate) tool_output_token_limit: Option<NonZeroUsize>,
    /// The most tokens in a reply. The default is the model's own limit.
    pub(crate) model_max_output_tokens: Option<NonZeroUsize>,
    /// The most tools in a request. The default is 128 on Chat, and no limit elsewhere.
    pub(crate) model_max_tools: Option<NonZeroUsize>,
    /// Whether the model can see images. The default is in the model's profile.
    pub(crate) model_supports_images: Option<bool>,
    /// Whether a reply may hold several calls. The default is true.
    pub(crate) model_supports_parallel_tool_calls: Option<bool>,
    /// Whether the provider can hold an answer to a schema. The default is in the model's profile.
    pub(crate) model_supports_structured_output: Option<bool>,
    /// How hard the model thinks: `low`, `medium`, `high`, or what else it takes.
    pub(crate) model_reasoning_effort: Option<String>,
    /// The models to try in order when one stays unavailable. Of the other `model_` keys, only
    /// `model_prices` and `model_profiles` apply to them.
    pub(crate) model_fallbacks: Vec<Fallback>,
    /// The default is `apply_patch` on Responses, and `edit_file` elsewhere.
    #[schemars(with = "Option<String>", extend("enum" = ["apply_patch", "edit_file"]))]
    pub(crate) model_edit_tool: Option<EditTool>,
    /// How a change to the tools reaches the model. The default is `append` for those known to take it.
    #[schemars(with = "Option<String>", extend("enum" = ["append", "rewrite"]))]
    pub(crate) model_tool_changes: Option<ToolChangeMode>,
    /// Prices by a model's name, in the place of those that are listed.
    pub(crate) model_prices: BTreeMap<String, PriceEntry>,
    /// What happens to a call that needs approval.
    #[serde(deserialize_with = "approval_policy")]
    pub(crate) approval_policy: ApprovalPolicy,
    /// Where commands and file tools may write.
    pub(crate) sandbox_mode: SandboxMode,
    /// What `workspace-write` allows besides the workspace.
    pub(crate) sandbox_workspace_write: WorkspaceWrite,
    /// The starts of commands, such as `git commit`, that run unasked in a wider sandbox: with the
    /// network, and with `.git` writable but for its config and hooks.
    #[serde(deserialize_with = "prefixes")]
    pub(crate) allowed_commands: Vec<String>,
    /// Codex's name for `sandbox_mode`. If one file has both, the stricter holds.
    #[serde(rename = "default_permissions")]
    #[schemars(extend("enum" = [":read-only", ":workspace", ":danger-full-access"]))]
    _default_permissions: Option<String>,
    /// The `base_url` of the provider `openai`.
    #[serde(rename = "openai_base_url")]
    _openai_base_url: Option<String>,
    /// The table of `profiles`, in the same file, whose keys win over the file's others.
    #[serde(rename = "profile")]
    _profile: Option<String>,
    /// Sets of keys by name.
    #[serde(rename = "profiles")]
    _profiles: BTreeMap<String, Map<String, Value>>,
    /// Which variables commands get.
    pub(crate) shell_environment_policy: VariablePolicy,
    /// Whether a large catalog is deferred behind `tool_search`.
    pub(crate) tool_search: ToolSearch,
    /// Whether the model may write scripts that call tools. `auto` goes by the model's profile.
    pub(crate) code_mode: CodeMode,
    /// Whether the model may use its provider's own web search.
    pub(crate) web_search: WebSearch,
    /// The built-in tools to offer. The default is all.
    pub(crate) builtin_tools: Option<Vec<BuiltinTool>>,
    /// The nearest folder that holds one of these is the project's root. The default is `.git`.
    pub(crate) project_root_markers: Option<Vec<String>>,
    /// Names to try after `AGENTS.override.md` and `AGENTS.md`.
    pub(crate) project_doc_fallback_filenames: Vec<String>,
    /// How much text a project's AGENTS.md files may hold together. The default is 32,768.
    pub(crate) project_doc_max_bytes: Option<usize>,
    /// How long the first Step waits for optional servers and environments. The default is 1,000.
    pub(crate) mcp_optional_startup_grace_ms: Option<u64>,
    /// Providers by name. One with a built-in's name changes that.
    pub(crate) model_providers: BTreeMap<String, ProviderConfig>,
    /// MCP servers by name.
    pub(crate) mcp_servers: BTreeMap<String, ServerEntry>,
    /// Remote environments by name.
    pub(crate) environments: BTreeMap<String, EnvironmentConfig>,
}

// With its provider's key misspelt, a model would be asked of another provider.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as { model = \"…\" }")]
pub(crate) struct Fallback {
    /// Its name.
    pub(crate) model: String,
    /// Its provider. The default is `model_provider`.
    pub(crate) model_provider: Option<String>,
    /// The model behind it, if it is a deployment or an alias.
    pub(crate) model_family: Option<String>,
    /// How hard it thinks.
    pub(crate) model_reasoning_effort: Option<String>,
}

/// US dollars a million tokens.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct PriceEntry {
    /// Of input.
    #[serde(deserialize_with = "dollars")]
    pub(crate) input: f64,
    /// Of output.
    #[serde(deserialize_with = "dollars")]
    pub(crate) output: f64,
    /// Of input that is read from the cache. The default is `input`.
    #[serde(default, deserialize_with = "some_dollars")]
    pub(crate) cached_input: Option<f64>,
    /// Of input that is written to the cache. The default is `input`.
    #[serde(default, deserialize_with = "some_dollars")]
    pub(crate) cache_write: Option<f64>,
    /// The fee in US dollars for one web search. The default is 0.01.
    #[serde(default, deserialize_with = "some_dollars")]
    pub(crate) web_search: Option<f64>,
    /// The price of long requests, if that is higher.
    pub(crate) above: Option<Box<PriceStep>>,
}

/// A price for the whole of any request that has more input tokens than `tokens`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct PriceStep {
    /// The largest request that has the lower price.
    pub(crate) tokens: u64,
    /// The price of larger requests.
    pub(crate) price: PriceEntry,
}

/// A command that prints a provider's key.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct AuthCommand {
    /// The program to run, such as `gcloud`.
    // This has a default so that `-c` can set the other keys one at a time.
    #[serde(default)]
    pub(crate) command: String,
    /// Its arguments.
    #[serde(default)]
    pub(crate) args: Vec<String>,
    /// Where it starts. The default is the working directory.
    pub(crate) cwd: Option<PathBuf>,
    /// How long a key is used before the command runs again. The default is 300,000.
    pub(crate) refresh_interval_ms: Option<u64>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct WorkspaceWrite {
    /// Whether commands may use the network.
    pub(crate) network_access: bool,
    /// More folders that may be written.
    pub(crate) writable_roots: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ToolSearch {
    #[default]
    Auto,
    Off,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CodeMode {
    #[default]
    Auto,
    On,
    Off,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WebSearch {
    // These two modes of Codex keep the model off the live web, so neither may count as `live`.
    #[default]
    #[serde(alias = "cached", alias = "indexed")]
    Disabled,
    Live,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BuiltinTool {
    Shell,
    ReadFile,
    /// Whichever edit tool the model takes.
    #[serde(alias = "apply_patch", alias = "edit_file")]
    Edit,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ProviderConfig {
    /// A name for people.
    #[serde(rename = "name")]
    _name: Option<String>,
    /// Such as `http://127.0.0.1:8080/v1`.
    pub(crate) base_url: Option<String>,
    /// The default is the built-in provider's, or else `responses`.
    #[schemars(with = "Option<String>", extend("enum" = ["responses", "chat", "messages"]))]
    pub(crate) wire_api: Option<Wire>,
    /// The environment variable that holds the key.
    pub(crate) env_key: Option<String>,
    /// A command that prints the key, for keys that expire. It takes the place of `env_key`.
    pub(crate) auth: Option<AuthCommand>,
    /// Added to the URL.
    pub(crate) query_params: BTreeMap<String, String>,
    /// Sent with every request.
    pub(crate) http_headers: BTreeMap<String, String>,
    /// Headers whose values are in these environment variables.
    pub(crate) env_http_headers: BTreeMap<String, String>,
    /// Merged into every request.
    pub(crate) extra_body: Map<String, Value>,
    /// Retries of a request that was turned away or never arrived. The default is 10.
    pub(crate) request_max_retries: Option<usize>,
    /// Retries of a reply that stalled or broke off. The default is 5.
    pub(crate) stream_max_retries: Option<usize>,
    /// How long a reply may stall. The default is 300,000.
    pub(crate) stream_idle_timeout_ms: Option<NonZeroU64>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ServerEntry {
    /// The program to run, for a server on stdio.
    pub(crate) command: Option<String>,
    /// Its arguments.
    pub(crate) args: Vec<String>,
    /// Variables to set for it.
    pub(crate) env: BTreeMap<String, String>,
    /// Variables of ours to pass on to it.
    pub(crate) env_vars: Vec<PassedVariable>,
    /// Where it starts. The default is the project's root for a server of the root's files, and the
    /// working directory for any other.
    pub(crate) cwd: Option<String>,
    /// The endpoint, for a server on Streamable HTTP.
    pub(crate) url: Option<String>,
    /// The environment variable that holds its bearer token.
    pub(crate) bearer_token_env_var: Option<String>,
    /// Sent with every request.
    pub(crate) http_headers: BTreeMap<String, String>,
    /// Headers whose values are in these environment variables.
    pub(crate) env_http_headers: BTreeMap<String, String>,
    /// The OAuth scopes to ask for at login.
    pub(crate) scopes: Vec<String>,
    /// An OAuth client id, for a server that does not register clients itself.
    pub(crate) oauth_client_id: Option<String>,
    /// The environment variable that holds that client's secret, if it has one.
    pub(crate) oauth_client_secret_env_var: Option<String>,
    /// The port of that client's redirect URI.
    pub(crate) oauth_callback_port: Option<u16>,
    /// The default is true.
    pub(crate) enabled: Option<bool>,
    /// Whether every Step waits for it, and a turn fails without it.
    pub(crate) required: bool,
    /// How long a start or a listing may take. The default is 30.
    #[serde(deserialize_with = "seconds")]
    pub(crate) startup_timeout_sec: Option<f64>,
    /// The same in milliseconds.
    pub(crate) startup_timeout_ms: Option<NonZeroU64>,
    /// How long a call may take. The default is 300. Progress extends it, to at most 10 times that.
    #[serde(deserialize_with = "seconds")]
    pub(crate) tool_timeout_sec: Option<f64>,
    /// Offer only these tools.
    pub(crate) enabled_tools: Option<Vec<String>>,
    /// Never offer these tools.
    pub(crate) disabled_tools: Vec<String>,
    /// Whether all its tools may run beside other calls, not only the read-only ones.
    pub(crate) supports_parallel_tool_calls: bool,
    /// Which calls need approval.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "prompt", "writes", "approve"]))]
    pub(crate) default_tools_approval_mode: Option<ApprovalMode>,
    /// Settings of single tools, by the server's own names for them.
    pub(crate) tools: BTreeMap<String, ToolEntry>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ToolEntry {
    /// Whether its calls need approval, in the place of the server's mode.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "prompt", "writes", "approve"]))]
    pub(crate) approval_mode: Option<ApprovalMode>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a variable's name, or a table with a `name`")]
pub(crate) enum PassedVariable {
    Name(String),
    Table { name: String },
}

impl Settings {
    pub(crate) fn permissions(&self) -> Permissions {
        Permissions::default()
            .sandbox(self.sandbox_mode)
            .approval(self.approval_policy)
            .network_access(self.sandbox_workspace_write.network_access)
            .writable_roots(&self.sandbox_workspace_write.writable_roots)
            .allowed_commands(&self.allowed_commands)
    }
}

pub(crate) const TRANSPORT_HINT: &str =
    "give `command` for a server on stdio, or `url` for one on HTTP";

impl ServerEntry {
    pub(crate) fn flaw(&self) -> Option<&'static str> {
        match (&self.command, &self.url) {
            (None, None) if self.enabled != Some(false) => Some("it needs a `command` or a `url`"),
            (Some(_), Some(_)) => Some("it has both a `command` and a `url`"),
            _ if self.oauth_client_secret_env_var.is_some() && self.oauth_client_id.is_none() => {
                Some("it has an `oauth_client_secret_env_var` and no `oauth_client_id`")
            }
            _ => None,
        }
    }
}

impl PassedVariable {
    pub(crate) fn name(&self) -> &str {
        let (Self::Name(name) | Self::Table { name }) = self;
        name
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct EnvironmentConfig {
    /// A command that gives a POSIX shell on its stdin, such as `["ssh", "box", "sh"]`.
    pub(crate) command: Vec<String>,
    /// The working directory there, as an absolute path.
    pub(crate) cwd: Option<PathBuf>,
    /// `external` if it is its own sandbox, so that commands need no approval.
    pub(crate) sandbox: Option<RemoteSandbox>,
    /// The default is true.
    pub(crate) enabled: Option<bool>,
    /// Whether every Step waits for it, and a turn fails without it.
    pub(crate) required: bool,
    /// How long it may take to connect.
    #[serde(deserialize_with = "seconds")]
    pub(crate) startup_timeout_sec: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RemoteSandbox {
    External,
}

/// Codex's `granular` policy is a table of things to ask about, and `on-request` is nearest.
fn approval_policy<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ApprovalPolicy, D::Error> {
    match Value::deserialize(deserializer)? {
        value if value == "granular" || value.get("granular").is_some() => {
            Ok(ApprovalPolicy::OnRequest)
        }
        value => ApprovalPolicy::deserialize(value).map_err(serde::de::Error::custom),
    }
}

/// A prefix that could never match would leave its user wondering why they are still asked.
fn prefixes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let prefixes = Vec::<String>::deserialize(deserializer)?;
    let is_odd =
        |it: &&String| it.trim().is_empty() || it.contains(|c| "*?$`'\"\\;&|<>()\n".contains(c));
    match prefixes.iter().find(is_odd) {
        Some(odd) => Err(serde::de::Error::custom(format!(
            "expected only the words that a command starts with, such as \"git commit\", and not {odd:?}"
        ))),
        None => Ok(prefixes
            .iter()
            .map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect()),
    }
}

fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(deserializer)? {
        seconds if seconds > 0.0 && seconds <= 1e9 => Ok(Some(seconds)),
        _ => Err(serde::de::Error::custom("expected a positive number of seconds")),
    }
}

fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        dollars if (0.0..=1e6).contains(&dollars) => Ok(dollars),
        _ => Err(serde::de::Error::custom("expected a number of dollars from 0 to 1,000,000")),
    }
}

fn some_dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    dollars(deserializer).map(Some)
}
