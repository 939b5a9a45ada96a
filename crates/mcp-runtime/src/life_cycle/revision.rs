//! Immutable snapshots of a runtime's servers, and their atomic replacement.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use super::server::{Definition, Server};
use crate::sync::{ArcSwap, Mutex};

/// Every server of one runtime at one moment. A change replaces the whole revision.
#[derive(Clone, Default)]
pub(crate) struct Revision {
    pub(crate) servers: BTreeMap<Arc<str>, Arc<Server>>,
    /// The reason that the last reload of the config failed, if it did.
    pub(crate) config_warning: Option<String>,
    /// The servers that the config defines but that are not run, each with the reason.
    pub(crate) left_out: Arc<[(String, String)]>,
}

/// Holds a runtime's current revision.
#[derive(Default)]
pub(crate) struct Revisions {
    pub(crate) current: ArcSwap<Revision>,
    pub(crate) published: Notify,
    /// Serializes the writers. Readers never take this lock.
    writer: Mutex<()>,
}

impl Revisions {
    /// Replaces the revision with an edited copy.
    pub(crate) fn publish(&self, edit: impl FnOnce(&mut Revision)) {
        let writer = self.writer.lock();
        let mut next = Revision::clone(&self.current.load());
        edit(&mut next);
        let previous = self.current.swap(Arc::new(next));
        drop(writer);
        // Freeing the previous revision can be slow, so it happens outside the lock.
        drop(previous);
        self.published.notify_waiters();
    }

    /// Publishes an edited copy of one server, unless a reload has replaced its definition.
    pub(crate) fn update(&self, definition: &Definition, edit: impl FnOnce(&mut Server)) {
        self.publish(|next| {
            // The edit is counted even if it is discarded, because a binder may still hold the
            // replaced server.
            let edits = definition.count_edit();
            let server = next.servers.get_mut(&definition.name);
            if let Some(server) = server.filter(|server| server.definition.id == definition.id) {
                let server = Arc::make_mut(server);
                server.edits = edits;
                edit(server);
            }
        });
    }

    /// Returns whether `definition` is in use. This waits for a revision that is being published.
    pub(super) fn contains(&self, definition: &Definition) -> bool {
        let _writer = self.writer.lock();
        let revision = self.current.load();
        revision.servers.get(&definition.name).is_some_and(|it| it.definition.id == definition.id)
    }
}
