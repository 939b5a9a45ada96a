//! Tests revision swaps and change counts under the thread interleavings that `shuttle` chooses.
//!
//! This file is part of the library's unit tests, in which the atomics, locks and `ArcSwap` all
//! come from `shuttle` or from here.

use std::{ops::Deref, sync::Arc, time::Duration};

use futures::FutureExt;
use shuttle::{Config, Runner, future, scheduler::RandomScheduler, sync::Mutex, thread};
use tokio::time::Instant;

use crate::{
    config::ServerConfig,
    life_cycle::{Context, Definition, Revisions, Server},
    transport::{Freshness, LastListing, ListingLimit},
};

/// An `ArcSwap` whose operations are each one atomic step, before which another thread may run.
#[derive(Default)]
pub(crate) struct ArcSwap<T>(Mutex<Arc<T>>);

impl<T> ArcSwap<T> {
    pub(crate) fn load(&self) -> impl Deref<Target = Arc<T>> + use<T> {
        Box::new(self.load_full())
    }

    pub(crate) fn load_full(&self) -> Arc<T> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn swap(&self, new: Arc<T>) -> Arc<T> {
        std::mem::replace(&mut self.0.lock().unwrap(), new)
    }

    pub(crate) fn store(&self, new: Arc<T>) {
        self.swap(new);
    }
}

fn check(test: fn()) {
    Runner::new(RandomScheduler::new_from_seed(6, 5_000), Config::new()).run(test);
}

/// Publishes a new definition of the server `name`, as a reload does.
fn define(revisions: &Arc<Revisions>, id: u64, name: &str) -> Context {
    let definition = Arc::new(Definition::new(id, name.into(), ServerConfig::stdio("none", [""])));
    let server = Server::starting(definition.clone(), Instant::now());
    revisions.publish(|next| drop(next.servers.insert(name.into(), server.into())));
    let (tasks, revisions) = (Default::default(), Arc::downgrade(revisions));
    let poll_source = Arc::new(|| async {}.boxed());
    Context { definition, tasks, elicitor: None, grace: Duration::ZERO, revisions, poll_source }
}

fn server(revisions: &Revisions, name: &str) -> Arc<Server> {
    revisions.current.load().servers[name].clone()
}

/// Simulates a listing, which stores the number of changes that it includes in the server's
/// `last_error`.
fn list(context: &Context, freshness: &Freshness) {
    let change_count = freshness.change_count();
    let edit = |server: &mut Server| server.last_error = Some(change_count.to_string());
    context.end_listing(freshness, change_count, LastListing::default(), Some(edit));
}

fn listed(server: &Server) -> u64 {
    server.last_error().map_or(0, |change_count| change_count.parse().unwrap())
}

#[test]
fn no_edit_is_lost_and_no_reader_sees_half_of_a_revision() {
    check(|| {
        let revisions = Arc::<Revisions>::default();
        let contexts = ["a", "b"].map(|name| (name, define(&revisions, 1, name)));
        let writers = contexts.map(|(name, context)| {
            let revisions = revisions.clone();
            thread::spawn(move || {
                revisions.update(&context.definition, |server| server.has_given_up = true);
                revisions.publish(|next| {
                    let servers = next.servers.values_mut().map(Arc::make_mut);
                    servers.for_each(|server| server.last_error = Some(name.to_owned()));
                });
            })
        });
        let seen = revisions.current.load();
        assert_eq!(seen.servers["a"].last_error(), seen.servers["b"].last_error());
        for writer in writers {
            writer.join().unwrap();
        }
        assert!(server(&revisions, "a").has_given_up && server(&revisions, "b").has_given_up);
    });
}

#[test]
fn an_edit_of_a_replaced_server_outdates_its_old_copy_and_spares_the_new_one() {
    check(|| {
        let revisions = Arc::<Revisions>::default();
        let (old, shared) = (define(&revisions, 1, "a"), revisions.clone());
        let loaded = server(&revisions, "a");
        assert!(loaded.is_current());
        let edit =
            thread::spawn(move || shared.update(&old.definition, |it| it.has_given_up = true));
        define(&revisions, 2, "a");
        edit.join().unwrap();
        let new = server(&revisions, "a");
        assert!(!new.has_given_up && new.is_current() && !loaded.is_current());
    });
}

#[test]
fn a_reader_gets_every_change_that_was_announced_before_it_began() {
    check(|| {
        let (revisions, freshness) = (Arc::<Revisions>::default(), Arc::<Freshness>::default());
        let context = define(&revisions, 1, "a");
        revisions.update(&context.definition, |server| server.freshness = freshness.clone());

        let lister_freshness = freshness.clone();
        let lister = future::spawn(async move {
            while lister_freshness.change_count() < 2 || lister_freshness.needs_listing() {
                lister_freshness.wait_until_outdated().await;
                list(&context, &lister_freshness);
            }
        });
        // Each task is a session whose call has caused a change notification, and which then takes
        // a binding.
        let sessions = [(); 2].map(|()| {
            let (revisions, freshness) = (revisions.clone(), freshness.clone());
            future::spawn(async move {
                freshness.invalidate();
                let (announced, mut bound) = (freshness.change_count(), server(&revisions, "a"));
                if !bound.is_current() {
                    freshness.catch_up(ListingLimit::BINDING).await;
                    bound = server(&revisions, "a");
                }
                assert!(listed(&bound) >= announced, "{} of {announced}", listed(&bound));
            })
        });
        for task in sessions.into_iter().chain([lister]) {
            future::block_on(task).unwrap();
        }
    });
}

#[test]
fn a_lost_connection_wakes_whoever_waits_for_its_listing() {
    check(|| {
        let freshness = Arc::<Freshness>::default();
        freshness.invalidate();
        let shared = freshness.clone();
        thread::spawn(move || shared.mark_lost());
        future::block_on(freshness.catch_up(ListingLimit::BINDING));
        assert!(freshness.is_lost());
    });
}
