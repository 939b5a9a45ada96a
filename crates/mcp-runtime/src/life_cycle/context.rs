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

/// What one server's tasks know of their runtime. It does not keep the runtime alive.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) definition: Arc<Definition>,
    pub(crate) tasks: Tasks,
    pub(crate) elicitor: Option<Arc<dyn Elicitor>>,
    pub(crate) grace: Duration,
    pub(crate) revisions: Weak<Revisions>,
    pub(crate) poll_source: Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
}

impl Context {
    pub(super) fn config(&self) -> &ServerConfig {
        &self.definition.config
    }

    pub(super) fn update(&self, edit: impl FnOnce(&mut Server)) {
        if let Some(revisions) = self.revisions.upgrade() {
            revisions.update(&self.definition, edit);
        }
    }

    /// Publishes what a listing has changed, and only then counts it as done, so that a waiter finds
    /// it. Nothing is published once the supervisor has moved on from this connection.
    pub(crate) fn end_listing(
        &self,
        freshness: &Freshness,
        (change_count, last_listing): (u64, LastListing),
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

    /// Asks the config's source first, which may no longer allow this program: a restart can come
    /// between two bindings.
    pub(super) async fn is_still_configured(&self) -> bool {
        (self.poll_source)().await;
        self.revisions.upgrade().is_some_and(|revisions| revisions.contains(&self.definition))
    }
}
