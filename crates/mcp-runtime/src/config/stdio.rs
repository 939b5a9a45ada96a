//! The settings of a server that runs as a child process.

use std::{collections::BTreeMap, env, ffi::OsString, fmt, path::PathBuf};

use turn_core::{Secrets, names_a_secret};

const BASICS: &str =
    "HOME LOGNAME PATH SHELL USER LANG LC_ALL TERM TMPDIR TZ __CF_USER_TEXT_ENCODING";
const PROXIES: &str = "ALL_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY all_proxy http_proxy https_proxy no_proxy NODE_USE_ENV_PROXY";
const CERTIFICATES: &str = "SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT \
    NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA DENO_CERT UV_NATIVE_TLS GIT_SSL_CAINFO AWS_CA_BUNDLE";

/// A server that runs as a child process.
///
/// The child inherits only basic variables such as `HOME`, `PATH` and `LANG`, the proxy variables,
/// and those that name certificates, such as `SSL_CERT_FILE` and `NODE_EXTRA_CA_CERTS`.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Stdio {
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: Option<PathBuf>,
}

impl Stdio {
    /// Defines a server that runs `command` directly, without a shell.
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), args: Vec::new(), env: BTreeMap::new(), cwd: None }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets the working directory. By default, the child inherits that of this process.
    pub fn cwd(self, cwd: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(cwd.into()), ..self }
    }

    /// Returns the values of the variables that are named like secrets, and any proxy passwords.
    pub(super) fn secrets(&self) -> Secrets {
        // Such a variable only refers to a secret, and masking its value would damage ordinary
        // text.
        const NON_SECRET_SUFFIXES: [&str; 7] =
            ["_DIR", "_FILE", "_ID", "_NAME", "_PATH", "_URI", "_URL"];
        let is_secret = |name: &str| {
            names_a_secret(name)
                && !NON_SECRET_SUFFIXES.iter().any(|it| name.to_uppercase().ends_with(it))
        };
        let own =
            self.env.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value.clone());
        let password_of = |name| {
            let url = env::var(name).ok()?;
            let address = url.split_once("://").map_or(&*url, |(_scheme, rest)| rest);
            let (login, _host) = address.rsplit_once('@')?;
            Some(login.split_once(':').map_or(login, |(_user, password)| password).to_owned())
        };
        own.chain(PROXIES.split(' ').filter_map(password_of)).collect()
    }

    /// Returns the variables that a child inherits from this process.
    pub(crate) fn inherited() -> impl Iterator<Item = (&'static str, OsString)> {
        let names = [BASICS, PROXIES, CERTIFICATES].into_iter().flat_map(str::split_whitespace);
        names.filter_map(|name| Some((name, env::var_os(name)?)))
    }
}

impl fmt::Debug for Stdio {
    // Arguments and variables are omitted, because they often contain tokens.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdio").field("command", &self.command).finish_non_exhaustive()
    }
}
