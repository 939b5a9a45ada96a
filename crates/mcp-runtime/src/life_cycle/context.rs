//! The part of a runtime that one server's background tasks can reach.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;

use super::{
    revision::Revisions,
    server::{Definition, Server},
};
use crate::{
    call::Elicitor,
    config::ServerConfig,
    sync::Tasks,
    transport::{Freshness, LastListing},
};

/// The shared state of one server's tasks. It does not keep the runtime alive.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) definition: Arc<Definition>,
    pub(crate) tasks: Tasks,
    pub(crate) elicitor: Option<Arc<dyn Elicitor>>,
    /// How long a binding waits for an optional server after each start.
    pub(crate) grace: Duration,
    pub(crate) revisions: Weak<Revisions>,
    /// Reloads the runtime's config from its source.
    pub(crate) poll_source: Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
}

impl Context {
    pub(super) fn config(&self) -> &ServerConfig {
        &self.definition.config
    }

    /// Publishes an edited copy of the server, unless the runtime has been dropped.
    pub(super) fn update(&self, edit: impl FnOnce(&mut Server)) {
        if let Some(revisions) = self.revisions.upgrade() {
            revisions.update(&self.definition, edit);
        }
    }

    /// Publishes the changes from a listing, and then records the listing as done. In this order, a
    /// task that waits for the listing always finds its changes. Nothing is published if the
    /// connection has been lost.
    pub(crate) fn end_listing(
        &self,
        freshness: &Freshness,
        change_count: u64,
        last_listing: LastListing,
        edit: Option<impl FnOnce(&mut Server)>,
    ) {
        if let Some(edit) = edit {
            self.update(|server| {
                if !freshness.is_lost() {
                    edit(server)
                }
            });
        }
        freshness.record_listing(change_count, last_listing);
    }

    /// Returns whether this definition is still in use. The config is reloaded first, because a
    /// restart can happen between two bindings and the config may no longer allow this program.
    pub(super) async fn is_still_configured(&self) -> bool {
        (self.poll_source)().await;
        self.revisions.upgrade().is_some_and(|revisions| revisions.contains(&self.definition))
    }
}
