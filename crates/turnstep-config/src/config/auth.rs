//! Gets a provider's key from the command in its `auth` table.

use std::{io, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    task::spawn_blocking,
};
use turnstep::RotatingKey;

use super::{Config, Loader};
use crate::{Definition, settings::AuthCommand, trust::Program};

const DEFAULT_REFRESH_INTERVAL_MS: u64 = 300_000;
const MAX_OUTPUT_BYTES: u64 = 64 * 1024;

impl Config {
    /// Returns a key that is fetched with the `auth` command of the provider `id`.
    pub(super) fn key_from_command(&self, id: &str, auth: &AuthCommand) -> RotatingKey {
        let config_key = format!("model_providers.{id}");
        let source = Arc::new(KeySource {
            auth: auth.clone(),
            cwd: self.dirs.cwd.join(auth.cwd.clone().unwrap_or_default()),
            loader: self.loader.clone(),
            definitions: self.definitions.clone(),
            program: self.programs.get(&config_key).cloned(),
            config_key,
        });
        let interval_ms = auth.refresh_interval_ms.unwrap_or(DEFAULT_REFRESH_INTERVAL_MS);
        RotatingKey::new(move || source.clone().fetch())
            .reuse_for(Duration::from_millis(interval_ms))
    }
}

struct KeySource {
    auth: AuthCommand,
    cwd: PathBuf,
    /// The name of the provider's table in the config, under which its trust is stored.
    config_key: String,
    loader: Loader,
    definitions: Vec<Definition>,
    program: Option<Program>,
}

impl KeySource {
    async fn fetch(self: Arc<Self>) -> Result<String, String> {
        // The command runs outside the sandbox, so it must not be code that the agent has changed.
        let this = self.clone();
        let check = move || {
            this.loader.clone().still_allows(
                &this.config_key,
                &this.definitions,
                this.program.as_ref(),
            )
        };
        let allowed = spawn_blocking(check).await.map_err(|error| error.to_string())?;
        let name = &self.auth.command;
        allowed
            .map_err(|reason| format!("`{name}` was not run: {reason}; see `turnstep trust`"))?;
        self.run().await.map_err(|error| format!("`{name}` failed: {error}"))
    }

    /// The model gives up on a slow command by dropping this future, which kills the command.
    async fn run(&self) -> io::Result<String> {
        let variables = self.program.iter().flat_map(|program| program.variables.clone());
        let mut child = Command::new(&self.auth.command)
            .args(&self.auth.args)
            .envs(variables)
            .current_dir(&self.cwd)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (key, errors) =
            futures::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
        let status = child.wait().await?;
        if !status.success() {
            return Err(io::Error::other(format!("{status}: {}", errors.trim())));
        }
        // The error does not quote the output, because that may contain the key.
        match key.split_whitespace().collect::<Vec<_>>()[..] {
            [key] => Ok(key.to_owned()),
            _ => Err(io::Error::other("it must print a key and nothing else")),
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 > MAX_OUTPUT_BYTES {
        return Err(io::Error::other("it printed more than 64 KiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
