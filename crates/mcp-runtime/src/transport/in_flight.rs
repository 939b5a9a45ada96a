//! Tracks one connection's calls in flight, so that progress and questions reach the right call.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use rmcp::model::{
    ClientRequest, ElicitRequestParams, ElicitResult, GetExtensions, GetMeta,
    ProgressNotificationParam, ProgressToken, RequestId,
};
use tokio::sync::{Notify, mpsc, oneshot};
use turn_core::{CallContext, Progress};

use crate::error::truncate_message;

/// A server's question, and the channel for its answer. Boxing keeps each call's queue small.
pub(crate) type PendingQuestion = (Box<ElicitRequestParams>, oneshot::Sender<ElicitResult>);

/// The maximum number of questions that may wait for one call's user. Any more are declined.
const MAX_QUESTIONS: usize = 8;

/// The calls that are waiting for a response on one connection.
#[derive(Default)]
pub(crate) struct InFlightCalls(Mutex<Table>);

#[derive(Default)]
struct Table {
    last_key: u64,
    entries: HashMap<u64, Entry>,
}

struct Entry {
    context: CallContext,
    /// The id of the call's request, once `rmcp` has assigned one.
    request_id: Option<RequestId>,
    progress_token: Option<ProgressToken>,
    progress_reported: Arc<Notify>,
    questions: mpsc::Sender<PendingQuestion>,
}

impl InFlightCalls {
    /// Registers a call until the returned [`InFlightCall`] is dropped. The receiver yields the
    /// server's questions about that call.
    pub(crate) fn register(
        self: &Arc<Self>,
        context: CallContext,
    ) -> (InFlightCall, mpsc::Receiver<PendingQuestion>) {
        let (questions, receiver) = mpsc::channel(MAX_QUESTIONS);
        let progress_reported = Arc::<Notify>::default();
        let entry = Entry {
            context,
            request_id: None,
            progress_token: None,
            progress_reported: progress_reported.clone(),
            questions,
        };
        let mut table = self.0.lock();
        table.last_key += 1;
        let key = table.last_key;
        table.entries.insert(key, entry);
        (InFlightCall { key, progress_reported, calls: self.clone() }, receiver)
    }

    /// Associates a request with the call that [tagged](InFlightCall::tag) it. This must happen
    /// before the request is written, because another thread may read its progress immediately.
    pub(crate) fn record_request(&self, id: &RequestId, request: &ClientRequest) {
        if let Some(CallTag(key)) = request.extensions().get()
            && let Some(entry) = self.0.lock().entries.get_mut(key)
        {
            entry.request_id = Some(id.clone());
            entry.progress_token = request.get_meta().get_progress_token();
        }
    }

    /// Passes a progress notification to the call that it is about.
    pub(crate) fn report_progress(&self, progress: &ProgressNotificationParam) {
        let table = self.0.lock();
        let token = Some(&progress.progress_token);
        let mut entries = table.entries.values();
        let Some(entry) = entries.find(|entry| entry.progress_token.as_ref() == token) else {
            return;
        };
        entry.progress_reported.notify_one();
        let context = entry.context.clone();
        // The embedder's callback must not run while the lock is held.
        drop(table);
        let mut report = Progress::count(progress.progress, progress.total);
        report.message = progress.message.as_deref().map(truncate_message);
        context.report(report);
    }

    /// Returns the channel of the call that a question is about.
    ///
    /// Before 2026-07-28, only HTTP says which request that is. Without a `request_id`, there is a
    /// recipient only if all calls in flight come from one reply of the model, because a guess
    /// could show one user's question to another.
    pub(crate) fn question_recipient(
        &self,
        request_id: Option<&RequestId>,
    ) -> Option<mpsc::Sender<PendingQuestion>> {
        let table = self.0.lock();
        let mut entries = table.entries.values();
        let recipient = if request_id.is_some() {
            entries.find(|entry| entry.request_id.as_ref() == request_id)
        } else {
            let first = entries.next()?;
            entries.all(|entry| entry.context.shares_reply_with(&first.context)).then_some(first)
        };
        recipient.map(|entry| entry.questions.clone())
    }
}

/// The registration of one call in [`InFlightCalls`]. Dropping it removes the call.
pub(crate) struct InFlightCall {
    key: u64,
    progress_reported: Arc<Notify>,
    calls: Arc<InFlightCalls>,
}

impl InFlightCall {
    /// Marks `request` as belonging to this call.
    pub(crate) fn tag(&self, request: &mut ClientRequest) {
        request.extensions_mut().insert(CallTag(self.key));
    }

    /// Waits until the server has reported progress since the last such wait ended.
    pub(crate) async fn progress_reported(&self) {
        self.progress_reported.notified().await;
    }
}

/// The key of a call. It accompanies a request as far as the transport, and is not sent.
#[derive(Clone)]
struct CallTag(u64);

impl Drop for InFlightCall {
    fn drop(&mut self) {
        self.calls.0.lock().entries.remove(&self.key);
    }
}
