//! Keeps the user's credentials from the model. It knows where programs store them, and what they
//! look like.

mod censor;
mod local_stores;
mod secret_files;
mod stores;
mod values;
pub(crate) mod variables;

use std::path::PathBuf;

use turn_core::{Access, FileRead, MachineError, SandboxMode};

pub(crate) use self::{
    censor::censored,
    local_stores::{FoundStore, LocalStores},
    secret_files::SecretFiles,
    stores::{Kind, Store, in_home},
    variables::Variables,
};

/// Returns what the model may see of a file that was reached through `links`.
///
/// A store of secrets needs the user's approval. A file of settings is returned without its secrets.
pub(crate) fn screen(
    file: FileRead,
    links: &[PathBuf],
    stores: &[Store],
    access: Access<'_>,
) -> Result<FileRead, MachineError> {
    if access.permissions.sandbox == SandboxMode::DangerFullAccess {
        return Ok(file);
    }
    let names = || links.iter().chain(&file.real_path);
    let holders = stores.iter().filter(|store| names().any(|name| store.holds(name)));
    // A user who works inside a store has asked for its files to be seen.
    let holders = holders.filter(|store| !access.cwd.starts_with(&store.path));
    let Some(store) = holders.min_by_key(|store| store.kind) else { return Ok(file) };
    if store.kind == Kind::Secrets {
        let path = names().last().unwrap_or(&store.path);
        access.require(format!("This reads {path:?}, which holds credentials."))?;
        return Ok(file);
    }
    let Some(text) = censored(&file.bytes, store.kind) else { return Ok(file) };
    let mut shown = FileRead::from(bytes::Bytes::from(text));
    shown.is_censored = true;
    Ok(shown)
}
