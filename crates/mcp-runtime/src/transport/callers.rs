//! The calls in flight on one connection, so that progress and questions reach the right one.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use rmcp::model::{
    ClientRequest, ElicitRequestParams, ElicitResult, GetExtensions, GetMeta,
    ProgressNotificationParam, ProgressToken, RequestId,
};
use tokio::sync::{mpsc, oneshot};
use turn_core::{CallContext, Progress};

use crate::error::clip;

/// A server's question, and where its answer goes. The box keeps each call's channel small.
pub(crate) type Asked = (Box<ElicitRequestParams>, oneshot::Sender<ElicitResult>);

/// Questions past this many, waiting for one call's user, are declined.
const MOST_QUESTIONS: usize = 8;

#[derive(Default)]
pub(crate) struct Callers(Mutex<Table>);

#[derive(Default)]
struct Table {
    entered: u64,
    entries: HashMap<u64, Entry>,
}

struct Entry {
    context: CallContext,
    request: Option<(RequestId, ProgressToken)>,
    questions: mpsc::Sender<Asked>,
}

impl Callers {
    /// Lists a call as in flight until the [`Caller`] is dropped.
    pub(crate) fn enter(self: &Arc<Self>, context: CallContext) -> (Caller, mpsc::Receiver<Asked>) {
        let (questions, asked) = mpsc::channel(MOST_QUESTIONS);
        let mut table = self.0.lock();
        table.entered += 1;
        let key = table.entered;
        table.entries.insert(key, Entry { context, request: None, questions });
        (Caller { key, callers: self.clone() }, asked)
    }

    /// Ties a request to the call that signed it. This comes before the request is written, since
    /// on another thread its progress or question could overtake whatever came after.
    pub(crate) fn sending(&self, id: &RequestId, request: &ClientRequest) {
        if let Some(Signature(key)) = request.extensions().get()
            && let Some(entry) = self.0.lock().entries.get_mut(key)
        {
            entry.request = request.get_meta().get_progress_token().map(|it| (id.clone(), it));
        }
    }

    pub(crate) fn report(&self, progress: &ProgressNotificationParam) {
        let is_its = |entry: &&Entry| {
            entry.request.as_ref().is_some_and(|(_, token)| *token == progress.progress_token)
        };
        let context = self.0.lock().entries.values().find(is_its).map(|it| it.context.clone());
        if let Some(context) = context {
            let mut report = Progress::count(progress.progress, progress.total);
            report.message = progress.message.as_deref().map(clip);
            context.report(report);
        }
    }

    /// Where a question should go. Before 2026-07-28 only HTTP says which request it is about.
    /// Otherwise it has an owner only if all calls in flight are from one reply, since a guess
    /// could show one user's question to another.
    pub(crate) fn owner(&self, about: Option<&RequestId>) -> Option<mpsc::Sender<Asked>> {
        let table = self.0.lock();
        let mut entries = table.entries.values();
        let owner = match about {
            Some(id) => entries.find(|it| it.request.as_ref().is_some_and(|(its, _)| its == id)),
            None => entries
                .next()
                .filter(|first| entries.all(|it| it.context.shares_reply_with(&first.context))),
        };
        owner.map(|entry| entry.questions.clone())
    }
}

/// One call's place among the [`Callers`].
pub(crate) struct Caller {
    key: u64,
    callers: Arc<Callers>,
}

impl Caller {
    pub(crate) fn sign(&self, request: &mut ClientRequest) {
        request.extensions_mut().insert(Signature(self.key));
    }
}

/// Travels with a request as far as the transport, and is not sent.
#[derive(Clone)]
struct Signature(u64);

impl Drop for Caller {
    fn drop(&mut self) {
        self.callers.0.lock().entries.remove(&self.key);
    }
}
