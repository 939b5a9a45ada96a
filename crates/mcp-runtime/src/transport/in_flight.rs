//! The calls in flight on one connection, so that progress and questions reach the right one.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use rmcp::model::{
    ClientRequest, ElicitRequestParams, ElicitResult, GetExtensions, GetMeta,
    ProgressNotificationParam, ProgressToken, RequestId,
};
use tokio::sync::{mpsc, oneshot};
use turn_core::{CallContext, Progress};

use crate::error::truncate_message;

/// A server's question, and where its answer goes. The box keeps each call's channel small.
pub(crate) type PendingQuestion = (Box<ElicitRequestParams>, oneshot::Sender<ElicitResult>);

/// Questions past this many, waiting for one call's user, are declined.
const MAX_QUESTIONS: usize = 8;

#[derive(Default)]
pub(crate) struct InFlightCalls(Mutex<Table>);

#[derive(Default)]
struct Table {
    last_key: u64,
    entries: HashMap<u64, Entry>,
}

struct Entry {
    context: CallContext,
    request: Option<(RequestId, ProgressToken)>,
    questions: mpsc::Sender<PendingQuestion>,
}

impl InFlightCalls {
    /// Lists a call as in flight until the [`InFlightCall`] is dropped.
    pub(crate) fn register(
        self: &Arc<Self>,
        context: CallContext,
    ) -> (InFlightCall, mpsc::Receiver<PendingQuestion>) {
        let (questions, receiver) = mpsc::channel(MAX_QUESTIONS);
        let mut table = self.0.lock();
        table.last_key += 1;
        let key = table.last_key;
        table.entries.insert(key, Entry { context, request: None, questions });
        (InFlightCall { key, in_flight: self.clone() }, receiver)
    }

    /// Ties a request to the call that signed it. This comes before the request is written, since
    /// on another thread its progress or question could overtake whatever came after.
    pub(crate) fn record_request(&self, id: &RequestId, request: &ClientRequest) {
        if let Some(CallTag(key)) = request.extensions().get()
            && let Some(entry) = self.0.lock().entries.get_mut(key)
        {
            entry.request = request.get_meta().get_progress_token().map(|it| (id.clone(), it));
        }
    }

    pub(crate) fn report_progress(&self, progress: &ProgressNotificationParam) {
        let is_its = |entry: &&Entry| {
            entry.request.as_ref().is_some_and(|(_, token)| *token == progress.progress_token)
        };
        let context = self.0.lock().entries.values().find(is_its).map(|it| it.context.clone());
        if let Some(context) = context {
            let mut report = Progress::count(progress.progress, progress.total);
            report.message = progress.message.as_deref().map(truncate_message);
            context.report(report);
        }
    }

    /// Where a question should go. Before 2026-07-28 only HTTP says which request it is about.
    /// Otherwise it has an owner only if all calls in flight are from one reply, since a guess
    /// could show one user's question to another.
    pub(crate) fn question_recipient(
        &self,
        request_id: Option<&RequestId>,
    ) -> Option<mpsc::Sender<PendingQuestion>> {
        let table = self.0.lock();
        let mut entries = table.entries.values();
        let recipient = match request_id {
            Some(id) => entries.find(|it| it.request.as_ref().is_some_and(|(its, _)| its == id)),
            None => entries
                .next()
                .filter(|first| entries.all(|it| it.context.shares_reply_with(&first.context))),
        };
        recipient.map(|entry| entry.questions.clone())
    }
}

/// One call's place among the [`InFlightCalls`].
pub(crate) struct InFlightCall {
    key: u64,
    in_flight: Arc<InFlightCalls>,
}

impl InFlightCall {
    pub(crate) fn tag(&self, request: &mut ClientRequest) {
        request.extensions_mut().insert(CallTag(self.key));
    }
}

/// Travels with a request as far as the transport, and is not sent.
#[derive(Clone)]
struct CallTag(u64);

impl Drop for InFlightCall {
    fn drop(&mut self) {
        self.in_flight.0.lock().entries.remove(&self.key);
    }
}
