//! The address and the key of each built-in provider. Their dialects are in `profiles.toml`.

use super::cloud::Cloud;
use crate::wire::Wire;

pub(super) struct Builtin {
    pub(super) name: &'static str,
    pub(super) wire: Wire,
    pub(super) location: Location,
    /// The environment variable that usually holds the key.
    pub(super) env_key: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(super) enum Location {
    /// A service with this base URL.
    Hosted(&'static str),
    /// A cloud, whose address depends on the account.
    Cloud(Cloud),
    /// A server that the user runs, usually on this port.
    Local(u16),
}

pub(super) const OPENAI: Builtin =
    hosted("openai", Wire::Responses, "https://api.openai.com/v1", "OPENAI_API_KEY");
pub(super) const ANTHROPIC: Builtin =
    hosted("anthropic", Wire::Messages, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY");
pub(super) const AZURE: Builtin =
    cloud("azure", Wire::Responses, Cloud::Azure, "AZURE_OPENAI_API_KEY");
pub(super) const BEDROCK: Builtin =
    cloud("bedrock", Wire::Messages, Cloud::Bedrock, "AWS_BEARER_TOKEN_BEDROCK");
pub(super) const VERTEX: Builtin =
    cloud("vertex", Wire::Messages, Cloud::Vertex, "CLOUDSDK_AUTH_ACCESS_TOKEN");

pub(super) const ALL: [Builtin; 14] = [
    OPENAI,
    ANTHROPIC,
    hosted(
        "gemini",
        Wire::Chat,
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
    ),
    hosted("openrouter", Wire::Chat, "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    hosted("deepseek", Wire::Chat, "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    hosted("mistral", Wire::Chat, "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    hosted("xai", Wire::Responses, "https://api.x.ai/v1", "XAI_API_KEY"),
    hosted("groq", Wire::Chat, "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    AZURE,
    BEDROCK,
    VERTEX,
    local("ollama", 11434),
    local("lmstudio", 1234),
    local("llama-cpp", 8080),
];

pub(super) const NAMES: [&str; ALL.len()] = {
    let mut names = [""; ALL.len()];
    let mut index = 0;
    while index < ALL.len() {
        names[index] = ALL[index].name;
        index += 1;
    }
    names
};

/// Returns whether one of the built-in local servers usually listens on `port`.
pub(super) fn is_a_local_port(port: u16) -> bool {
    ALL.iter().any(|builtin| matches!(builtin.location, Location::Local(usual) if usual == port))
}

const fn hosted(
    name: &'static str,
    wire: Wire,
    url: &'static str,
    env_key: &'static str,
) -> Builtin {
    Builtin { name, wire, location: Location::Hosted(url), env_key: Some(env_key) }
}

const fn cloud(name: &'static str, wire: Wire, cloud: Cloud, env_key: &'static str) -> Builtin {
    Builtin { name, wire, location: Location::Cloud(cloud), env_key: Some(env_key) }
}

const fn local(name: &'static str, port: u16) -> Builtin {
    Builtin { name, wire: Wire::Chat, location: Location::Local(port), env_key: None }
}
