//! Which of our environment variables a child inherits.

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
    values::{add_value, find_in_variable},
};

/// What ssh, docker, kubectl and their helpers need, by how the name starts.
const FOR_TRANSPORTS: [&str; 25] = [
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

/// Nobody can type into a command, so an editor or a pager would wait until the command times out.
const NON_INTERACTIVE: [(&str, &str); 7] = [
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
];

type Edit = dyn Fn(&mut BTreeMap<OsString, OsString>) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Variables {
    withheld: Vec<OsString>,
    secrets: Secrets,
    /// The secrets in this process's variables, which are searched on first use.
    found: OnceLock<Secrets>,
    edit: Option<Arc<Edit>>,
}

impl Variables {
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

    pub(crate) fn secrets(&self) -> Secrets {
        self.secrets.and(self.found.get_or_init(|| withheld_secrets(&self.for_command())))
    }

    /// A command may be any build or test, so it gets all that is not secret.
    pub(crate) fn for_command(&self) -> BTreeMap<OsString, OsString> {
        let mut variables: BTreeMap<_, _> = self.unmarked().filter_map(without_secret).collect();
        variables.extend(NON_INTERACTIVE.map(|(name, value)| (name.into(), value.into())));
        self.edit.iter().for_each(|edit| edit(&mut variables));
        variables
    }

    pub(crate) fn for_transport(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.unmarked().filter(|(name, _)| {
            let name = upper_case(name);
            let is_needed = FOR_TRANSPORTS.iter().any(|start| name.starts_with(start));
            is_needed && !names_a_secret(&name) || TRANSPORT_KEYS.contains(&name.as_str())
        })
    }

    fn unmarked(&self) -> impl Iterator<Item = (OsString, OsString)> {
        env::vars_os().filter(|(name, value)| {
            let holds = |it: &str| memmem::find(value.as_encoded_bytes(), it.as_bytes()).is_some();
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
        let (name, value) = (variable.0.to_string_lossy(), variable.1.to_string_lossy());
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

fn looks_like_a_token(value: &str) -> bool {
    let has_random_part = value.split(['-', '_', '.']).any(|part| {
        part.len() >= 12
            && part.contains(|c: char| c.is_ascii_digit())
            && part.contains(char::is_alphabetic)
    });
    has_random_part && !value.starts_with('/') && !value.contains([' ', ':'])
}

/// The names of ours that are not among those `given`.
pub(crate) fn missing_from(given: &BTreeMap<OsString, OsString>) -> Vec<String> {
    let names = env::vars_os().map(|(name, _)| name).filter(|name| !given.contains_key(name));
    names.filter_map(|name| name.into_string().ok()).collect()
}

/// A URL keeps all but its login, as a build that lost its private index would try the public one.
pub(crate) fn without_secret((name, value): (OsString, OsString)) -> Option<(OsString, OsString)> {
    let (upper, whole) = (upper_case(&name), value.to_string_lossy());
    let is_options = ["FLAGS", "OPTIONS", "OPTS"].iter().any(|it| upper.ends_with(it));
    // As in `-Xmx2g -DtrustStorePassword=…`, whose other options a build needs.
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

/// Go's `user:password@tcp(host)/db` and Oracle's `user/password@db` are no URLs.
fn is_a_login(name: &str, value: &str) -> bool {
    let is_an_address =
        ["CONN", "DATABASE", "DB", "DSN", "URI", "URL"].iter().any(|it| name.contains(it));
    let login = value.rsplit_once('@').map(|(login, _)| login).filter(|it| !it.contains("://"));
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
