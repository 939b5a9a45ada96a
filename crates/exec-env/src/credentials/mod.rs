//! Keeps the user's credentials from the model: where programs store them, and how they look.

mod censor;
mod stores;
pub(crate) mod variables;

use std::path::PathBuf;

use turn_core::{Access, FileRead, MachineError, SandboxMode};

pub(crate) use self::{
    censor::{censored, holds_a_secret, without_logins},
    stores::{Kind, Store, in_home, on_this_machine},
    variables::Variables,
};

/// Gives what the model may see of a file that was reached by way of `links`.
pub(crate) fn screen(
    file: FileRead,
    links: &[PathBuf],
    stores: &[Store],
    access: Access<'_>,
) -> Result<FileRead, MachineError> {
    let names = || links.iter().chain(&file.real_path);
    let is_in = |store: &&Store| match store.kind {
        Kind::Secrets => names().any(|name| name.starts_with(&store.path)),
        _ => names().any(|name| *name == store.path),
    };
    let applies = |store: &&Store| {
        access.permissions.sandbox != SandboxMode::DangerFullAccess
            && !access.cwd.starts_with(&store.path)
    };
    let Some(store) = stores.iter().filter(is_in).filter(applies).min_by_key(|it| it.kind) else {
        return Ok(file);
    };
    if store.kind == Kind::Secrets {
        let path = names().last().unwrap_or(&store.path);
        return access
            .require(format!("This reads {path:?}, which holds credentials."))
            .map(|()| file);
    }
    Ok(censored(&file.bytes, store.kind).map_or(file, |text| {
        let mut shown = FileRead::from(bytes::Bytes::from(text));
        shown.is_censored = true;
        shown
    }))
}
