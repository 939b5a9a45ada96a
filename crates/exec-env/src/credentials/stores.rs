//! Lists the well-known files and folders in which programs keep credentials.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::files::{is_within, may_be_within};

/// A place where a program keeps credentials.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    /// A file or a folder.
    pub(crate) path: PathBuf,
    pub(crate) kind: Kind,
    is_remote: bool,
}

impl Store {
    /// Creates a local store.
    pub(super) fn new(path: PathBuf, kind: Kind) -> Self {
        Self { path, kind, is_remote: false }
    }

    /// Returns whether the file at `path` belongs to this store.
    pub(super) fn holds(&self, path: &Path) -> bool {
        let is_within = if self.is_remote { may_be_within } else { is_within };
        // Only a store of secrets can be a folder.
        is_within(path, &self.path) && (self.kind == Kind::Secrets || is_within(&self.path, path))
    }
}

/// What a store contains, which decides how it is protected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A store that exists to hold secrets. It is hidden completely.
    Secrets,
    /// A settings file that may contain secrets. Builds need it, so it is shown without them.
    Settings,
    /// A file that a shell reads. Like a settings file, it is shown without its secrets.
    Script,
}

/// The stores of secrets, relative to the user's home. They are grouped in this order: logins and
/// keys, git, clouds, containers, databases, registries, agents, browsers, and command histories.
const SECRETS: &str = "
    .ssh .gnupg .netrc .authinfo .password-store .local/share/keyrings .config/op .config/sops .vault-token
    .git-credentials .config/git/credentials .config/gh .config/hub .config/glab-cli
    .aws .azure .config/gcloud .oci .boto .s3cfg .config/rclone .config/doctl .fly/config.yml
    .terraform.d/credentials.tfrc.json .pulumi/credentials.json .databrickscfg .config/.wrangler
    .docker/config.json .dockercfg .config/containers/auth.json .kube .config/helm/registry
    .pgpass .pg_service.conf .my.cnf .mylogin.cnf .dbt/profiles.yml .snowflake .snowsql/config
    .cargo/credentials .cargo/credentials.toml .pypirc .config/pypoetry/auth.toml .gem/credentials
    .local/share/gem/credentials .local/share/uv/credentials .composer/auth.json .hex/hex.config
    .config/composer/auth.json .m2/settings-security.xml .sbt/.credentials .ivy2/.credentials
    .cache/huggingface/token .cache/huggingface/stored_tokens .huggingface/token .kaggle
    .codex/auth.json .codex/.credentials.json .claude/.credentials.json .claude.json .config/turnstep
    .gemini/oauth_creds.json .gemini/.env .local/share/opencode/auth.json .pi/agent/auth.json
    .config/github-copilot .cursor/mcp.json .mcp-auth
    .mozilla .config/google-chrome .config/chromium
    .secrets .viminfo .bash_history .zsh_history .local/share/fish/fish_history .psql_history .mysql_history";

/// The stores of secrets that are specific to macOS. This is an array because some names contain
/// spaces.
const MACOS_SECRETS: [&str; 17] = [
    ".bash_sessions",
    ".zsh_sessions",
    "Library/Application Support/Arc",
    "Library/Application Support/BraveSoftware",
    "Library/Application Support/Chromium",
    "Library/Application Support/Claude/claude_desktop_config.json",
    "Library/Application Support/doctl",
    "Library/Application Support/Firefox",
    "Library/Application Support/Google/Chrome",
    "Library/Application Support/Microsoft Edge",
    "Library/Application Support/pypoetry/auth.toml",
    "Library/Application Support/sops",
    "Library/Containers/com.apple.Safari",
    "Library/Cookies",
    "Library/Keychains",
    "Library/Preferences/.wrangler",
    "Library/Preferences/helm/registry",
];

/// The settings files that are specific to macOS.
const MACOS_SETTINGS: [&str; 4] = [
    "Library/Application Support/Code/User/settings.json",
    "Library/Application Support/go/env",
    "Library/Application Support/pip/pip.conf",
    "Library/Preferences/pnpm/rc",
];

/// The settings files that may contain secrets, relative to the user's home.
const SETTINGS: &str = "
    .gitconfig .config/git/config .npmrc .yarnrc .yarnrc.yml .config/pnpm/rc .bunfig.toml
    .config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml .condarc .cargo/config .cargo/config.toml
    .m2/settings.xml .gradle/gradle.properties .nuget/NuGet/NuGet.Config .bundle/config .gemrc
    .config/go/env .terraformrc .curlrc .wgetrc .codex/config.toml .claude/settings.json .aider.conf.yml
    .config/Code/User/settings.json .config/fish/fish_variables";

/// The shell startup files that may contain secrets, relative to the user's home.
const SCRIPTS: &str = "
    .profile .env .envrc .aliases .exports .bashrc .bashrc.local .bash_aliases .bash_login .bash_profile
    .zshenv .zshrc .zshrc.local .zlogin .zprofile .config/fish/config.fish";

/// The environment variables that relocate stores, each with the default path that it replaces.
const MOVED_BY: [(&str, &str); 22] = [
    ("AWS_CONFIG_FILE", ".aws"),
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws"),
    ("AZURE_CONFIG_DIR", ".azure"),
    ("CARGO_HOME", ".cargo"),
    ("CLAUDE_CONFIG_DIR", ".claude"),
    ("CLOUDSDK_CONFIG", ".config/gcloud"),
    ("CODEX_HOME", ".codex"),
    ("DOCKER_CONFIG", ".docker"),
    ("GH_CONFIG_DIR", ".config/gh"),
    ("GIT_CONFIG_GLOBAL", ".gitconfig"),
    ("GNUPGHOME", ".gnupg"),
    ("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("HF_HOME", ".cache/huggingface"),
    ("KUBECONFIG", ".kube"),
    ("NETRC", ".netrc"),
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("PGPASSFILE", ".pgpass"),
    ("PIP_CONFIG_FILE", ".pip/pip.conf"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
];

/// Returns the stores in the home of a remote machine.
pub(crate) fn in_home(home: &Path) -> Vec<Store> {
    relocated("", home).map(|store| Store { is_remote: true, ..store }).collect()
}

/// Returns the stores in `home`, in this process's own home, and where variables have moved them.
pub(super) fn on_this_machine(home: Option<&Path>) -> Vec<Store> {
    let own_home = env::home_dir().filter(|own| Some(own.as_path()) != home);
    let homes = home.into_iter().chain(own_home.as_deref());
    let mut stores: Vec<Store> = homes.flat_map(|home| relocated("", home)).collect();
    for (variable, default_path) in MOVED_BY {
        let paths = env::var_os(variable).unwrap_or_default();
        for path in env::split_paths(&paths) {
            stores.extend(relocated(default_path, &path));
        }
    }
    stores.retain(|store| store.path.is_absolute());
    stores
}

/// Returns the stores at or under `default_path`, with that part of their paths replaced by
/// `location`. An empty `default_path` selects all stores.
fn relocated<'a>(default_path: &'a str, location: &'a Path) -> impl Iterator<Item = Store> + 'a {
    let named = |names: &'static str, kind| names.split_whitespace().map(move |name| (name, kind));
    let all = named(SECRETS, Kind::Secrets)
        .chain(MACOS_SECRETS.map(|name| (name, Kind::Secrets)))
        .chain(MACOS_SETTINGS.map(|name| (name, Kind::Settings)))
        .chain(named(SETTINGS, Kind::Settings))
        .chain(named(SCRIPTS, Kind::Script));
    all.filter_map(move |(name, kind)| {
        let rest = Path::new(name).strip_prefix(default_path).ok()?;
        Some(Store::new(location.components().chain(rest.components()).collect(), kind))
    })
}
