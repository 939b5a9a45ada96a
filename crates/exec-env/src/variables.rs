//! Which of our environment variables a child inherits.

use std::{
    env,
    ffi::{OsStr, OsString},
};

use memchr::memmem;
use turn_core::Secrets;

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
const TRANSPORT_KEYS: [&str; 3] =
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

#[derive(Debug, Clone, Default)]
pub(crate) struct Variables {
    withheld: Vec<OsString>,
    secrets: Secrets,
}

impl Variables {
    pub(crate) fn withhold(&mut self, name: OsString) {
        let value = env::var(&name).ok();
        self.add_secrets(&value.into_iter().collect());
        self.withheld.push(name);
    }

    pub(crate) fn add_secrets(&mut self, secrets: &Secrets) {
        self.secrets = self.secrets.iter().chain(secrets.iter()).collect();
    }

    pub(crate) fn secrets(&self) -> Secrets {
        self.secrets.clone()
    }

    /// A command may be any build or test, so it gets all that is not secret.
    pub(crate) fn for_command(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.unmarked().filter(|(name, _)| !is_named_like_a_key(&upper_case(name)))
    }

    pub(crate) fn for_transport(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.unmarked().filter(|(name, _)| {
            let name = upper_case(name);
            let is_needed = FOR_TRANSPORTS.iter().any(|start| name.starts_with(start));
            is_needed && !is_named_like_a_key(&name) || TRANSPORT_KEYS.contains(&name.as_str())
        })
    }

    fn unmarked(&self) -> impl Iterator<Item = (OsString, OsString)> {
        env::vars_os().filter(|(name, value)| {
            let holds = |it: &str| memmem::find(value.as_encoded_bytes(), it.as_bytes()).is_some();
            !self.withheld.contains(name) && !self.secrets.iter().any(holds)
        })
    }
}

fn upper_case(name: &OsStr) -> String {
    name.to_string_lossy().to_ascii_uppercase()
}

fn is_named_like_a_key(name: &str) -> bool {
    const WORDS: [&str; 4] = ["KEY", "KEYS", "PAT", "CREDENTIAL"];
    const ENDINGS: [&str; 6] = ["APIKEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE"];

    // These name settings, and git refuses to run if one of them is missing.
    !name.starts_with("GIT_CONFIG_KEY_")
        && name
            .split(|c: char| !c.is_ascii_alphabetic())
            .any(|word| WORDS.contains(&word) || ENDINGS.iter().any(|end| word.ends_with(end)))
}
