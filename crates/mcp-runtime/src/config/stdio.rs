use std::{collections::BTreeMap, env, ffi::OsString, fmt, path::PathBuf};

use turn_core::{Secrets, names_a_secret};

const BASICS: &str =
    "HOME LOGNAME PATH SHELL USER LANG LC_ALL TERM TMPDIR TZ __CF_USER_TEXT_ENCODING";
const PROXIES: &str = "ALL_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY all_proxy http_proxy https_proxy no_proxy NODE_USE_ENV_PROXY";
const CERTIFICATES: &str = "SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT \
    NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA DENO_CERT UV_NATIVE_TLS GIT_SSL_CAINFO AWS_CA_BUNDLE";

/// A server that runs as a child process.
///
/// It inherits only basics such as `HOME`, `PATH` and `LANG`, the proxy variables, and those that
/// name certificates, such as `SSL_CERT_FILE` and `NODE_EXTRA_CA_CERTS`.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Stdio {
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: Option<PathBuf>,
}

impl Stdio {
    /// Runs `command` directly, with no shell.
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

    /// Sets where it starts. Otherwise it starts where any child of this process would.
    pub fn cwd(self, cwd: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(cwd.into()), ..self }
    }

    pub(super) fn secrets(&self) -> Secrets {
        // These say where a secret is or which is meant, and masking them would damage plain text.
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
            let login = url.split_once("://").map_or(&*url, |it| it.1).rsplit_once('@')?.0;
            Some(login.split_once(':').map_or(login, |it| it.1).to_owned())
        };
        own.chain(PROXIES.split(' ').filter_map(password_of)).collect()
    }

    pub(crate) fn inherited() -> impl Iterator<Item = (&'static str, OsString)> {
        let names = [BASICS, PROXIES, CERTIFICATES].into_iter().flat_map(str::split_whitespace);
        names.filter_map(|name| Some((name, env::var_os(name)?)))
    }
}

impl fmt::Debug for Stdio {
    // Arguments and variables often hold tokens.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdio").field("command", &self.command).finish_non_exhaustive()
    }
}
