//! Ties a model's reply to the Step that it answers, and runs the reply's calls.

use std::sync::Arc;

use tool_router::{CallObserver, CapturedAt};
use turn_core::{CallScope, Part, Progress, Reply, Secrets, ToolResult, Turn};

use super::ResumeOverrides;
use crate::{Step, tools::SearchContext};

/// A model's reply, together with the Step that the model saw.
///
/// The reply's calls run once, on that Step:
///
/// ```
/// async fn act(sampled: step_capture::Sampled) {
///     sampled.run(&(), |_, _| {}).await;
/// }
/// ```
///
/// The Step cannot be replaced with another:
///
/// ```compile_fail,E0616
/// async fn act(mut sampled: step_capture::Sampled, newer: step_capture::Step) {
///     sampled.step = newer;
///     sampled.run(&(), |_, _| {}).await;
/// }
/// ```
///
/// The reply cannot be paired with a newer Step:
///
/// ```compile_fail,E0451
/// async fn act(sampled: step_capture::Sampled, newer: step_capture::Step) {
///     step_capture::Sampled { step: newer, resumed: None, reply: sampled.reply().clone() }.run(&(), |_, _| {}).await;
/// }
/// ```
///
/// A Step does not expose its router, so the calls cannot be run on it directly:
///
/// ```compile_fail,E0599
/// async fn act(sampled: step_capture::Sampled, newer: step_capture::Step) {
///     let scope = turn_core::CallScope::new(newer.turn().clone());
///     newer.router().run(sampled.reply().calls(), &scope, &()).await;
/// }
/// ```
///
/// A [resumed](crate::Steps::resume) Step does not accept an arbitrary reply either. Like any other
/// Step, it only provides a request:
///
/// ```compile_fail,E0599
/// async fn act(resumed: step_capture::StepRequest, any_reply: turn_core::Reply) {
///     resumed.reply(any_reply).run(&(), |_, _| {}).await;
/// }
/// ```
///
/// The calls cannot run twice:
///
/// ```compile_fail,E0382
/// async fn act(sampled: step_capture::Sampled) {
///     sampled.run(&(), |_, _| {}).await;
///     sampled.run(&(), |_, _| {}).await;
/// }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Sampled {
    pub(super) step: Step,
    /// This is `Some` if the model saw a Step that an earlier process captured.
    pub(super) resumed: Option<Arc<ResumeOverrides>>,
    pub(super) reply: Reply,
}

impl Sampled {
    /// Returns the model's reply.
    pub fn reply(&self) -> &Reply {
        &self.reply
    }

    /// Returns the secrets that the Step masks. Mask them in any stored copy of the reply too.
    pub fn secrets(&self) -> &Secrets {
        self.step.secrets()
    }

    /// Calls `edit` on the id of each call. Use this to repair ids, which some providers leave
    /// empty or repeat.
    pub fn edit_call_ids(&mut self, mut edit: impl FnMut(&mut String)) {
        for part in &mut self.reply.parts {
            if let Part::Call { call, .. } = part {
                edit(&mut call.id);
            }
        }
    }

    /// Runs the reply's calls, and returns their results and the Turn for later Steps.
    ///
    /// There is one result for each call, in order, even if the Turn is cancelled. The returned
    /// Turn includes what the user granted while the calls ran.
    pub async fn run(
        self,
        observer: &dyn CallObserver,
        on_progress: impl Fn(&str, Progress) + Send + Sync + 'static,
    ) -> (Vec<ToolResult>, Turn) {
        let marks = self
            .step
            .environments()
            .iter()
            .map(|environment| {
                let mark = environment.changes().map_or(0, |changes| changes.mark);
                (environment.name().to_owned(), mark)
            })
            .collect();
        let (router, time) = match self.resumed.as_deref() {
            Some(ResumeOverrides { router, captured_at }) => (router, *captured_at),
            None => (&self.step.inner().toolset.router, self.step.inner().captured_at),
        };
        let mut extensions = self.step.extensions().clone();
        extensions.insert(CapturedAt::new(time, marks));
        let scope = CallScope::new(self.step.turn().clone())
            .with_extensions(extensions)
            .on_progress(on_progress);
        if let Some(search) = self.step.extensions().get::<SearchContext>() {
            for call in self.reply.calls() {
                if self.step.world().tool(&call.name).is_some() {
                    search.record_call(&call.name);
                }
            }
        }
        let results = router.run(self.reply.calls(), &scope, observer).await;
        (results, scope.successor().await)
    }
}
