//! The error type of logins and logouts.

use std::io;

/// The reason that a login or a logout failed. The message never contains a token or a URL's query.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoginError {
    /// The server's definition does not allow a login.
    #[error("the server's definition allows no login: {0}")]
    Config(String),
    /// The server did not name a usable authorization server.
    #[error("cannot find out where to log in: {0}")]
    Discovery(String),
    /// The authorization server did not accept the client.
    #[error("cannot register with the authorization server: {0}")]
    Registration(String),
    /// The browser's redirect cannot be received, for example because the callback port is in use.
    #[error("cannot listen for the browser's answer")]
    Listen(#[source] io::Error),
    /// The user or the authorization server denied the login.
    #[error("the login was denied: {0}")]
    Denied(String),
    /// The browser's redirect did not arrive in time.
    #[error("the login was not completed in time")]
    TimedOut,
    /// The browser's redirect was invalid, or its code could not be exchanged for a token.
    #[error("the login gave no token: {0}")]
    Exchange(String),
    /// The token store cannot be read or written.
    #[error("cannot use the token store")]
    Store(#[from] io::Error),
}
