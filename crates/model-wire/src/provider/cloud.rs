//! The clouds, which serve several makers' models on different wires under one address.

use crate::{error::ProviderError, profile::ModelName, wire::Wire};

/// The version of Messages that the encoder writes, under the name that Vertex has for it.
pub(super) const VERTEX_ANTHROPIC_VERSION: &str = "vertex-2023-10-16";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cloud {
    Azure,
    Bedrock,
    Vertex,
}

impl Cloud {
    /// Returns the wire on which this cloud serves the model.
    pub(super) fn wire_for(self, name: &ModelName) -> Wire {
        let is_from_openai = name.bare().starts_with("gpt-");
        match self {
            _ if name.bare().starts_with("claude-") => Wire::Messages,
            // A deployment with a name of its own is most often one of OpenAI's models.
            Self::Azure => Wire::Responses,
            Self::Bedrock if is_from_openai => Wire::Responses,
            Self::Bedrock | Self::Vertex => Wire::Chat,
        }
    }

    /// Returns what comes between the cloud's address and the wire's own path.
    pub(super) fn path_for(self, wire: Wire, name: &ModelName) -> &'static str {
        match (self, wire) {
            (Self::Azure | Self::Bedrock, Wire::Messages) => "/anthropic/v1",
            (Self::Azure, _) => "/openai/v1",
            (Self::Bedrock, Wire::Responses) if !name.bare().starts_with("gpt-oss") => "/openai/v1",
            (Self::Bedrock, _) => "/v1",
            (Self::Vertex, _) => "/endpoints/openapi",
        }
    }

    /// Returns the part of a base URL's `path` that is the cloud's own address. Returns `None` if the
    /// path says where a wire is served, and so must be used as it is.
    pub(super) fn root_of(self, path: &str) -> Option<&str> {
        match self {
            // Azure's portal shows the address with this path, even for a resource that has Claude.
            Self::Azure if path == "/openai/v1" => Some(""),
            Self::Azure | Self::Bedrock => path.is_empty().then_some(path),
            Self::Vertex => (path.rsplit('/').nth(1) == Some("locations")).then_some(path),
        }
    }

    pub(super) fn example_address(self) -> &'static str {
        match self {
            Self::Azure => "https://RESOURCE.openai.azure.com",
            Self::Bedrock => "https://bedrock-mantle.REGION.api.aws",
            Self::Vertex => {
                "https://aiplatform.googleapis.com/v1/projects/PROJECT/locations/global"
            }
        }
    }
}

pub(super) fn bedrock_address(region: &str) -> Result<String, ProviderError> {
    check_name(region, "")?;
    Ok(format!("https://bedrock-mantle.{region}.api.aws"))
}

pub(super) fn vertex_address(project: &str, location: &str) -> Result<String, ProviderError> {
    // An older project's name starts with its organisation's domain and a colon.
    check_name(project, ".:")?;
    check_name(location, "")?;
    let host = match location {
        "global" => "aiplatform.googleapis.com".to_owned(),
        "us" | "eu" => format!("aiplatform.{location}.rep.googleapis.com"),
        region => format!("{region}-aiplatform.googleapis.com"),
    };
    Ok(format!("https://{host}/v1/projects/{project}/locations/{location}"))
}

/// These names become part of a URL, so any other character could send the key to another host.
fn check_name(name: &str, also_allowed: &str) -> Result<(), ProviderError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || also_allowed.contains(c);
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed) {
        Ok(())
    } else {
        Err(ProviderError::CloudName(name.to_owned()))
    }
}
