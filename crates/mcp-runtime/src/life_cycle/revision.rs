use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use super::server::{Definition, Server};
use crate::sync::{ArcSwap, Mutex};

/// Every server of one runtime at one moment. It is replaced whole, never edited.
#[derive(Clone, Default)]
pub(crate) struct Revision {
    pub(crate) servers: BTreeMap<Arc<str>, Arc<Server>>,
    /// Why the config was not reloaded, while that lasts.
    pub(crate) config_warning: Option<String>,
    /// The servers that the config defines and does not run, each with the reason.
    pub(crate) left_out: Arc<[(String, String)]>,
}

/// A runtime's present revision.
#[derive(Default)]
pub(crate) struct Revisions {
    pub(crate) current: ArcSwap<Revision>,
    pub(crate) published: Notify,
    /// Puts writers in order. Readers never take it.
    writer: Mutex<()>,
}

impl Revisions {
    /// Swaps in an edited copy of the revision.
    pub(crate) fn publish(&self, edit: impl FnOnce(&mut Revision)) {
        let writer = self.writer.lock();
        let mut next = Revision::clone(&self.current.load());
        edit(&mut next);
        let previous = self.current.swap(Arc::new(next));
        drop((writer, previous));
        self.published.notify_waiters();
    }

    /// Publishes an edited copy of one server, unless a reload has replaced its definition.
    pub(crate) fn update(&self, definition: &Definition, edit: impl FnOnce(&mut Server)) {
        self.publish(|next| {
            // It counts even if it is dropped, as a binder may still hold the replaced server.
            let edits = definition.count_edit();
            let server = next.servers.get_mut(&definition.name);
            if let Some(server) = server.filter(|server| server.definition.id == definition.id) {
                let server = Arc::make_mut(server);
                server.edits = edits;
                edit(server);
            }
        });
    }

    /// Whether `definition` is in use. It waits for a revision that is just bringing it.
    pub(super) fn contains(&self, definition: &Definition) -> bool {
        let (_writer, revision) = (self.writer.lock(), self.current.load());
        revision.servers.get(&definition.name).is_some_and(|it| it.definition.id == definition.id)
    }
}
