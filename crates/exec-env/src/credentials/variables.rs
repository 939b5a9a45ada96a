//! Decides which of this process's environment variables a child process inherits.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fmt,
    sync::{Arc, OnceLock},
};

use memchr::memmem;
use turn_core::{SecretList, Secrets, names_a_secret};

use super::{
    censor::{holds_a_secret, without_logins},
    values::{add_value, find_in_variable, looks_like_a_token},
};

/// The name prefixes of the variables that ssh, docker, kubectl and their helpers need.
const TRANSPORT_PREFIXES: [&str; 25] = [
    "ALL_PROXY",
    "AWS_",
    "AZURE_CONFIG_",
    "CLOUDSDK_",
    "CONTAINER",
    "DBUS_",
    "DISPLAY",
    "DOCKER_",
    "GOOGLE_APPLICATION_",
    "HOME",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "KRB5",
    "KUBE",
    "LANG",
    "LC_",
    "LOGNAME",
    "NO_PROXY",
    "PATH",
    "SHELL",
    "SSH_",
    "SSL_CERT_",
    "TMPDIR",
    "USER",
    "XDG_",
];

/// Keys that kubectl's login helper needs to reach a cluster.
const TRANSPORT_KEYS: [&str; 4] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "GOOGLE_APPLICATION_CREDENTIALS",
];

/// Keeps a command from waiting for an editor or a pager, and Python from holding back its output.
const NON_INTERACTIVE: [(&str, &str); 8] = [
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PYTHONUNBUFFERED", "1"),
];

/// A function that changes a command's variables after the secrets have been removed.
type Edit = dyn Fn(&mut BTreeMap<OsString, OsString>) + Send + Sync;

/// The rules for the environment variables of child processes.
#[derive(Clone, Default)]
pub(crate) struct Variables {
    /// The names of the variables that are not inherited.
    withheld: Vec<OsString>,
    /// Known secrets. A variable that contains one of them is not inherited.
    secrets: Secrets,
    /// The secrets in this process's variables, which are searched on first use.
    found: OnceLock<Secrets>,
    edit: Option<Arc<Edit>>,
}

impl Variables {
    /// Keeps the variable `name` from child processes, and treats its value as a secret.
    pub(crate) fn withhold(&mut self, name: OsString) {
        let value = env::var(&name).ok();
        self.add_secrets(&value.into_iter().collect());
        self.withheld.push(name);
    }

    pub(crate) fn add_secrets(&mut self, secrets: &Secrets) {
        self.secrets = self.secrets.and(secrets);
    }

    pub(crate) fn set_edit(&mut self, edit: Arc<Edit>) {
        self.edit = Some(edit);
        self.found.take();
    }

    /// Returns the known secrets, and those in the variables that commands do not receive.
    pub(crate) fn secrets(&self) -> Secrets {
        self.secrets.and(self.found.get_or_init(|| withheld_secrets(&self.for_command())))
    }

    /// Returns the variables for a command. A command may be any build or test, so it receives
    /// everything that is not secret.
    pub(crate) fn for_command(&self) -> BTreeMap<OsString, OsString> {
        let mut variables: BTreeMap<_, _> = self.inheritable().filter_map(without_secret).collect();
        variables.extend(NON_INTERACTIVE.map(|(name, value)| (name.into(), value.into())));
        if let Some(edit) = &self.edit {
            edit(&mut variables);
        }
        variables
    }

    /// Returns the variables for a transport such as ssh, which receives only those that it needs.
    pub(crate) fn for_transport(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.inheritable().filter(|(name, _)| {
            let name = upper_case(name);
            let is_needed = TRANSPORT_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
            is_needed && !names_a_secret(&name) || TRANSPORT_KEYS.contains(&name.as_str())
        })
    }

    /// Returns this process's variables, except those that are withheld or contain a known secret.
    fn inheritable(&self) -> impl Iterator<Item = (OsString, OsString)> {
        env::vars_os().filter(|(name, value)| {
            let holds =
                |secret: &str| memmem::find(value.as_encoded_bytes(), secret.as_bytes()).is_some();
            !self.withheld.contains(name) && !self.secrets.iter().any(holds)
        })
    }
}

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Variables").field("withheld", &self.withheld).finish_non_exhaustive()
    }
}

/// Returns the secrets in this process's variables that are not among those `given` to commands.
fn withheld_secrets(given: &BTreeMap<OsString, OsString>) -> Secrets {
    let list = SecretList::default();
    for variable in env::vars_os() {
        let name = variable.0.to_string_lossy();
        let value = variable.1.to_string_lossy();
        if without_secret(variable.clone()).as_ref() == Some(&variable) {
            // The user's policy may also withhold ordinary settings, such as paths and regions.
            if !given.contains_key(&variable.0) && looks_like_a_token(&value) {
                list.add(&value);
            }
            continue;
        }
        find_in_variable(&name, &value, &list);
        if is_a_login(&upper_case(&variable.0), &value) {
            let login = value.rsplit_once('@').unwrap_or_default().0;
            let (user, password) = login.rsplit_once([':', '/']).unwrap_or_default();
            add_value(&list, &login[..=user.len()], password);
        }
    }
    list.secrets()
}

/// Returns the names of this process's variables that are not among those `given` to a command.
pub(crate) fn missing_from(given: &BTreeMap<OsString, OsString>) -> Vec<String> {
    let names = env::vars_os().map(|(name, _)| name).filter(|name| !given.contains_key(name));
    names.filter_map(|name| name.into_string().ok()).collect()
}

/// Returns a variable with any secret removed from its value, or `None` if the whole variable must
/// be withheld.
///
/// A URL loses only its login, because a build that lost the URL of its private package index would
/// fall back to the public one.
pub(crate) fn without_secret((name, value): (OsString, OsString)) -> Option<(OsString, OsString)> {
    let upper = upper_case(&name);
    let whole = value.to_string_lossy();
    let is_options = ["FLAGS", "OPTIONS", "OPTS"].iter().any(|suffix| upper.ends_with(suffix));
    // In a list such as `-Xmx2g -DtrustStorePassword=…`, only the secret option is removed, because
    // a build needs the others.
    let is_secret_option = |word: &&str| {
        is_options
            && word.contains('=')
            && !word.contains(['"', '\'', '\\'])
            && holds_a_secret(word)
    };
    let text =
        whole.split(' ').filter(|word| !is_secret_option(word)).collect::<Vec<_>>().join(" ");
    if names_a_secret(&upper) || holds_a_secret(&text) || is_a_login(&upper, &text) {
        // Git refuses to run if one of its numbered settings is missing.
        return upper.starts_with("GIT_CONFIG_VALUE_").then(|| (name, OsString::new()));
    }
    let kept = without_logins(&text);
    Some((name, if kept == whole { value } else { kept.into() }))
}

/// Returns whether a variable holds a connection string that has a password but is not a URL, such
/// as Go's `user:password@tcp(host)/db` or Oracle's `user/password@db`.
fn is_a_login(name: &str, value: &str) -> bool {
    let is_an_address =
        ["CONN", "DATABASE", "DB", "DSN", "URI", "URL"].iter().any(|part| name.contains(part));
    let login =
        value.rsplit_once('@').map(|(login, _)| login).filter(|login| !login.contains("://"));
    let has_password = |login: &str| {
        login
            .split_once([':', '/'])
            .is_some_and(|(user, _)| !user.is_empty() && !user.contains('.'))
            && !login.ends_with(':')
    };
    is_an_address && login.is_some_and(has_password)
}

fn upper_case(name: &OsStr) -> String {
    name.to_string_lossy().to_ascii_uppercase()
}
