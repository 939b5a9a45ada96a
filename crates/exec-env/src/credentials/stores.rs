//! The well-known places of credentials.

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
    /// Creates a store on this machine.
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// It is hidden.
    Secrets,
    /// Builds need it, so it is shown without its secrets.
    Settings,
    /// The same, for what a shell reads.
    Script,
}

/// From the user's home, a line for each family: logins and keys, git, clouds, containers,
/// databases, registries, agents, browsers, and what was typed into shells.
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

/// Where macOS keeps the same things. These names contain spaces.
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

const MACOS_SETTINGS: [&str; 4] = [
    "Library/Application Support/Code/User/settings.json",
    "Library/Application Support/go/env",
    "Library/Application Support/pip/pip.conf",
    "Library/Preferences/pnpm/rc",
];

const SETTINGS: &str = "
    .gitconfig .config/git/config .npmrc .yarnrc .yarnrc.yml .config/pnpm/rc .bunfig.toml
    .config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml .condarc .cargo/config .cargo/config.toml
    .m2/settings.xml .gradle/gradle.properties .nuget/NuGet/NuGet.Config .bundle/config .gemrc
    .config/go/env .terraformrc .curlrc .wgetrc .codex/config.toml .claude/settings.json .aider.conf.yml
    .config/Code/User/settings.json .config/fish/fish_variables";

const SCRIPTS: &str = "
    .profile .env .envrc .aliases .exports .bashrc .bashrc.local .bash_aliases .bash_login .bash_profile
    .zshenv .zshrc .zshrc.local .zlogin .zprofile .config/fish/config.fish";

/// Each variable that moves some of the above, and what it stands for.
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
    moved("", home).map(|store| Store { is_remote: true, ..store }).collect()
}

/// Returns the stores in `home`, in this process's own home, and where variables have moved them.
pub(super) fn on_this_machine(home: Option<&Path>) -> Vec<Store> {
    let own_home = env::home_dir().filter(|own| Some(own.as_path()) != home);
    let homes = home.into_iter().chain(own_home.as_deref());
    let mut stores: Vec<Store> = homes.flat_map(|home| moved("", home)).collect();
    for (variable, usual) in MOVED_BY {
        let paths = env::var_os(variable).unwrap_or_default();
        env::split_paths(&paths).for_each(|path| stores.extend(moved(usual, &path)));
    }
    stores.retain(|store| store.path.is_absolute());
    stores
}

/// The stores at or under `usual`, with `place` standing for that.
fn moved<'a>(usual: &'a str, place: &'a Path) -> impl Iterator<Item = Store> + 'a {
    let named = |names: &'static str, kind| names.split_whitespace().map(move |it| (it, kind));
    let all = named(SECRETS, Kind::Secrets)
        .chain(MACOS_SECRETS.map(|name| (name, Kind::Secrets)))
        .chain(MACOS_SETTINGS.map(|name| (name, Kind::Settings)))
        .chain(named(SETTINGS, Kind::Settings))
        .chain(named(SCRIPTS, Kind::Script));
    all.filter_map(move |(name, kind)| {
        let rest = Path::new(name).strip_prefix(usual).ok()?;
        Some(Store::new(place.components().chain(rest.components()).collect(), kind))
    })
}
