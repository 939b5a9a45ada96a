//! Which of our environment variables a child inherits.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fmt,
    sync::Arc,
};

use memchr::memmem;
use turn_core::{Secrets, names_a_secret};

use crate::credentials::{holds_a_secret, without_logins};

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

type Edit = dyn Fn(&mut BTreeMap<OsString, OsString>) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Variables {
    withheld: Vec<OsString>,
    secrets: Secrets,
    pub(crate) edit: Option<Arc<Edit>>,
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

    pub(crate) fn secrets(&self) -> Secrets {
        self.secrets.clone()
    }

    /// A command may be any build or test, so it gets all that is not secret.
    pub(crate) fn for_command(&self) -> BTreeMap<OsString, OsString> {
        let mut variables = self.unmarked().filter_map(without_secret).collect();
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

/// A URL keeps all but its login, as a build that lost its private index would try the public one.
pub(crate) fn without_secret((name, value): (OsString, OsString)) -> Option<(OsString, OsString)> {
    let (upper, text) = (upper_case(&name), value.to_string_lossy());
    if names_a_secret(&upper) || holds_a_secret(&text) {
        // Git refuses to run if one of its numbered settings is missing.
        return upper.starts_with("GIT_CONFIG_VALUE_").then(|| (name, OsString::new()));
    }
    let kept = without_logins(&text);
    Some((name, if kept == text { value } else { kept.into() }))
}

fn upper_case(name: &OsStr) -> String {
    name.to_string_lossy().to_ascii_uppercase()
}
