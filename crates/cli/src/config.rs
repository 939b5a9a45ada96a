//! Finds the directories and loads the config that the global flags ask for.

use std::path::Path;

use turnstep_config::{Config, Dirs, Override};

use crate::{
    args::GlobalFlags,
    error::{Error, Result},
    ui,
};

/// Returns turnstep's home and the working directory.
pub(crate) fn dirs(flags: &GlobalFlags) -> Result<Dirs> {
    let cwd = flags.directory.as_deref().unwrap_or(Path::new("."));
    Dirs::new(Dirs::usual_home()?, cwd)
        .map_err(|error| Error::from(error).hint("give -C a directory that exists"))
}

/// Loads the config with the flags' overrides, and masks its secrets in all later output.
pub(crate) fn load(flags: &GlobalFlags) -> Result<Config> {
    let dirs = dirs(flags)?;
    let mut overrides = Vec::new();
    for assignment in &flags.overrides {
        overrides.push(Override::parse("-c", assignment)?);
    }
    if let Some(model) = &flags.model {
        overrides.push(Override::text("--model", "model", model)?);
    }
    if let Some(provider) = &flags.provider {
        overrides.push(Override::text("--provider", "model_provider", provider)?);
    }
    let config = Config::load(dirs, overrides)?;
    ui::mask_secrets(&config.secrets());
    // The turnstep binary may be in the workspace, where the agent can replace it. `/proc/self/exe`
    // always refers to the program that is running.
    Ok(config.confining_with(["/proc/self/exe", "confine"]))
}

/// Loads the config and its plugins. Commands that capture a Step find the plugins that way instead.
pub(crate) async fn load_with_plugins(flags: &GlobalFlags) -> Result<Config> {
    let config = load(flags)?.with_plugins().await?;
    ui::mask_secrets(&config.secrets());
    Ok(config)
}
