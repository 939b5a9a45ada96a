//! The well-known places of credentials.

use std::{
    env,
    path::{Path, PathBuf},
};

#[derive(Debug, Clone)]
pub(crate) struct Store {
    /// A file or a folder.
    pub(crate) path: PathBuf,
    pub(crate) kind: Kind,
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

pub(crate) fn in_home(home: &Path) -> Vec<Store> {
    moved("", home).collect()
}

/// Those in `home`, in this process's own home, and where its variables have moved them.
pub(crate) fn on_this_machine(home: Option<PathBuf>) -> Vec<Store> {
    let own = env::home_dir().filter(|own| Some(own) != home.as_ref());
    let mut stores: Vec<Store> = home.iter().chain(&own).flat_map(|home| in_home(home)).collect();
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
        .chain(named(SETTINGS, Kind::Settings))
        .chain(named(SCRIPTS, Kind::Script));
    all.filter_map(move |(name, kind)| {
        let rest = Path::new(name).strip_prefix(usual).ok()?;
        Some(Store { path: place.components().chain(rest.components()).collect(), kind })
    })
}
