pub(crate) type Result<T = (), E = ConfigError> = std::result::Result<T, E>;

/// What is wrong with the config or the home, in words for the user. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ConfigError {
    /// What sort of failure it is.
    pub kind: ConfigErrorKind,
    /// What failed and why, with the file and line if there are any.
    pub message: String,
    /// What to try.
    pub hint: Option<String>,
}

/// The sorts of [`ConfigError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigErrorKind {
    /// Something that the user wrote or set is wrong.
    Invalid,
    /// No model is named.
    NoModel,
    /// No session, or more than one, goes by that id.
    NoSession,
    /// A file or a program could not be used.
    Failed,
}

impl ConfigError {
    pub(crate) fn new(kind: ConfigErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), hint: None }
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(ConfigErrorKind::Invalid, message)
    }

    pub(crate) fn failed(message: impl ToString) -> Self {
        Self::new(ConfigErrorKind::Failed, message)
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}
