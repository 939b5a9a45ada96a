//! OAuth logins to HTTP servers, and the use of their tokens.

mod authority;
mod callback;
mod error;
mod login;
mod tokens;

pub(crate) use self::tokens::Tokens;
pub use self::{error::LoginError, login::Login};
use crate::config::Http;

impl Http {
    /// Returns whether the server has rejected a request for a missing login or scope since the
    /// last login. The next [`Login`] requests what was missing, even in another process.
    pub fn wants_login(&self) -> bool {
        self.entry().is_ok_and(|entry| entry.read().is_ok_and(|it| it.challenge.is_some()))
    }

    /// Deletes this server's login, and returns whether there was one. Runtimes that share the
    /// store stop sending its token immediately. The token is not revoked at the server.
    ///
    /// # Errors
    ///
    /// Returns [`LoginError::Config`] if the server has no token store or has an invalid URL.
    /// Returns [`LoginError::Store`] if the stored login cannot be accessed, locked or deleted.
    pub async fn logout(&self) -> Result<bool, LoginError> {
        Ok(self.entry().map_err(LoginError::Config)?.remove().await?)
    }
}
