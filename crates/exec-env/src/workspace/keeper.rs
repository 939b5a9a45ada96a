//! Decides what happens to the contents of each file that the snapshot reads.

use std::{cell::OnceCell, io, path::Path};

use super::Settings;
use crate::{
    checkpoints::LockedStore,
    credentials::{LocalStores, SecretFiles},
    watcher::Digest,
};

/// Handles the files of one update of the snapshot.
pub(super) struct Keeper<'a> {
    settings: &'a Settings,
    secrets: &'a SecretFiles,
    store: Option<&'a mut LockedStore>,
    credential_stores: OnceCell<LocalStores>,
    first_error: Option<io::Error>,
}

impl<'a> Keeper<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        secrets: &'a SecretFiles,
        store: Option<&'a mut LockedStore>,
    ) -> Self {
        Self { settings, secrets, store, credential_stores: OnceCell::new(), first_error: None }
    }

    /// Learns a file's secrets, and copies it into the store. Returns false for the user's
    /// credentials, which are never copied.
    pub(super) fn keep(&mut self, path: &Path, digest: Digest, contents: &[u8]) -> bool {
        let Settings { path: workspace, .. } = self.settings;
        let credential_stores = self.credential_stores.get_or_init(|| {
            self.secrets.find_stores(self.settings.users_home().as_deref(), workspace)
        });
        let real = workspace.join(path);
        if credential_stores.hides(&real, contents) {
            return false;
        }
        let has_secrets = SecretFiles::is_usual_name(path) || credential_stores.is_masked(&real);
        if has_secrets {
            self.secrets.add_contents(contents);
        }
        if let Some(store) = self.store.as_mut().filter(|_| self.first_error.is_none()) {
            self.first_error = store.keep(digest, contents, has_secrets).err();
        }
        true
    }

    /// Fails if some contents could not be stored.
    pub(super) fn finish(self) -> io::Result<()> {
        self.first_error.map_or(Ok(()), Err)
    }
}
