use std::io;

/// Why a login or a logout failed. No token or URL query is in its words.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoginError {
    /// The server's definition does not allow a login.
    #[error("the server's definition allows no login: {0}")]
    Config(String),
    /// The server named no authorization server that we can use.
    #[error("cannot find out where to log in: {0}")]
    Discovery(String),
    /// The authorization server does not take us as a client.
    #[error("cannot register with the authorization server: {0}")]
    Registration(String),
    /// The browser's answer cannot be received, as when the callback port is taken.
    #[error("cannot listen for the browser's answer")]
    Listen(#[source] io::Error),
    /// The user or the authorization server said no.
    #[error("the login was denied: {0}")]
    Denied(String),
    /// The browser did not come back in time.
    #[error("the login was not completed in time")]
    TimedOut,
    /// The browser's answer was not sound, or gave no token.
    #[error("the login gave no token: {0}")]
    Exchange(String),
    /// The token store cannot be read or written.
    #[error("cannot use the token store")]
    Store(#[from] io::Error),
}
