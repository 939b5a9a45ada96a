//! Builds the URL and the headers for one model's requests.

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::{Provider, cloud::Cloud};
use crate::{
    codec::Codec,
    error::ProviderError,
    transport::{
        Endpoint,
        headers::{self, KeyHeader},
    },
    wire::Wire,
};

const USER_AGENT: &str = concat!("turnstep/", env!("CARGO_PKG_VERSION"));

/// The version of Messages that the encoder writes.
const ANTHROPIC_VERSION: &str = "2023-06-01";

impl Provider {
    pub(crate) fn connect(
        &self,
        model: &str,
        codec: &dyn Codec,
    ) -> Result<Endpoint, ProviderError> {
        let wire = self.wire_for(model);
        let mut url = self.parsed_base_url()?;
        self.complete_path(&mut url, model, wire, codec.path());
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        Endpoint::new(url, codec.path(), self.header_map(wire)?)
    }

    /// Returns whether the server may be a local one, which can be asked about its model.
    pub(crate) fn may_be_self_hosted(&self, endpoint: &Endpoint) -> bool {
        self.is_self_hosted || (self.cloud.is_none() && endpoint.is_self_hosted())
    }

    pub(crate) fn key_header(&self, wire: Wire) -> KeyHeader {
        let takes_bearer = match self.cloud {
            Some(Cloud::Bedrock | Cloud::Vertex) => true,
            // A rotating key is an Entra token there, and a fixed key is the resource's own.
            Some(Cloud::Azure) => self.rotating_key.is_some(),
            None => false,
        };
        if wire == Wire::Messages && !takes_bearer { KeyHeader::XApiKey } else { KeyHeader::Bearer }
    }

    fn parsed_base_url(&self) -> Result<Url, ProviderError> {
        if let Some(cloud) = self.cloud.filter(|_| self.base_url.is_empty()) {
            return Err(ProviderError::NoBaseUrl { example: cloud.example_address() });
        }
        let url = Url::parse(&self.base_url)
            .map_err(|error| ProviderError::BaseUrl(error.to_string()))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(ProviderError::BaseUrl(
                "it does not start with http:// or https://".into(),
            ));
        }
        Ok(url)
    }

    /// Turns the base URL into the URL that requests are posted to.
    fn complete_path(&self, url: &mut Url, model: &str, wire: Wire, wire_path: &str) {
        let base = url.path().trim_end_matches('/').to_owned();
        url.set_path(&base);
        if self.has_model_in_url(wire) {
            // Pushing a segment escapes it, so a model's name cannot change the rest of the URL.
            if let Ok(mut path) = url.path_segments_mut() {
                path.pop_if_empty().extend(["publishers", "anthropic", "models"]);
                path.push(&format!("{model}:streamRawPredict"));
            }
            return;
        }
        // People often paste the whole URL where its base belongs.
        if base.ends_with(wire_path) {
            return;
        }
        let (root, between) = match self.cloud.and_then(|it| Some((it, it.root_of(&base)?))) {
            Some((cloud, root)) => (root, cloud.path_for(wire, &self.known_name(model))),
            // Anthropic's SDKs take a base URL without the version, so that is what providers publish.
            None if wire == Wire::Messages && !ends_in_a_version(&base) => (&*base, "/v1"),
            None => (&*base, ""),
        };
        url.set_path(&format!("{root}{between}{wire_path}"));
    }

    fn header_map(&self, wire: Wire) -> Result<HeaderMap, ProviderError> {
        let mut map = HeaderMap::new();
        map.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        map.insert(header::ACCEPT, HeaderValue::from_static("text/event-stream"));
        map.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        if wire == Wire::Messages && !self.has_model_in_url(wire) {
            map.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        if let Some(key) = self.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
            let (name, value) = self.key_header(wire).with(key).ok_or(ProviderError::Key)?;
            map.insert(name, value);
        }
        for given in &self.headers {
            let name = HeaderName::try_from(&given.name).map_err(|_| ProviderError::HeaderName)?;
            if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
                return Err(ProviderError::Reserved(name.to_string()));
            }
            let is_secret = given.is_secret || headers::names_a_key(name.as_str());
            let value = headers::value(&given.value, is_secret);
            map.insert(&name, value.ok_or_else(|| ProviderError::HeaderValue(name.to_string()))?);
        }
        Ok(map)
    }
}

/// Returns whether the last segment of `path` is like `v1` or `v1beta`.
fn ends_in_a_version(path: &str) -> bool {
    let version = path.rsplit('/').next().and_then(|segment| segment.strip_prefix('v'));
    version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit()))
}
