//! The errors that can occur while a model is set up.

use crate::wire::Wire;

/// The reason that a [`Provider`](crate::Provider) could not create a model. No variant contains a
/// key or a header's value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProviderError {
    /// The base URL is not an `http` or `https` URL.
    #[error("the base URL is not valid: {0}; it should look like http://127.0.0.1:8080/v1")]
    BaseUrl(String),
    /// The provider is a cloud, and its address has not been set.
    #[error("this provider needs a base URL, such as {example}")]
    NoBaseUrl {
        /// The form of that cloud's addresses.
        example: &'static str,
    },
    /// A cloud's region or project has a character that no such name has.
    #[error("`{}` is not the name of a region or a project", .0.escape_debug())]
    CloudName(String),
    /// The key cannot be sent in a header.
    #[error("the API key holds a character that no key has; check how it was pasted")]
    Key,
    /// A header's name is not valid.
    #[error("a header's name is empty or holds a character that HTTP forbids")]
    HeaderName,
    /// The value of the header with this name is not valid.
    #[error("the value of the header `{0}` holds a character that HTTP forbids")]
    HeaderValue(String),
    /// A header or a key of the extra body would replace one that each request sets itself.
    #[error("`{0}` cannot be set, since each request sets it")]
    Reserved(String),
    /// The model's name is empty.
    #[error("the model's name is empty")]
    NoModel,
    /// No profile and no price matches the name that was given as the model's
    /// [family](crate::Provider::family).
    #[error("the family `{0}` is not a known model; name one such as `gpt-6.2-sol`")]
    UnknownFamily(String),
    /// [Web search](crate::Provider::web_search) is turned on, and the model with this name has none.
    #[error(
        "`{0}` has no web search here; it needs a provider that offers one on Responses or Messages"
    )]
    NoWebSearch(String),
    /// The wire's Cargo feature is off.
    #[error("model-wire was built without its `{0}` feature")]
    WireDisabled(Wire),
    /// The HTTP client could not be set up.
    #[error("the HTTP client could not be set up: {0}")]
    Client(String),
}

/// The reason that [`ModelProfiles`](crate::ModelProfiles) could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProfileError {
    /// The text is not TOML that consists of `[[model_profiles]]` tables.
    #[error("the profiles are not a valid list of [[model_profiles]]: {0}")]
    Syntax(String),
    /// A row has an unknown key, or a value that its key does not accept.
    #[error("row {row} (for {applies_to}), key `{key}`: {reason}")]
    #[non_exhaustive]
    Key {
        /// The row's position, counted from 1.
        row: usize,
        /// The models or providers that the row selects.
        applies_to: String,
        /// The key that is wrong.
        key: String,
        /// What is wrong with it.
        reason: String,
    },
}
