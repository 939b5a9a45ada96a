use std::sync::Arc;

use tool_router::CallObserver;
use turn_core::{CallScope, CapturedAt, Part, Progress, Reply, Secrets, ToolResult, Turn};

use super::Held;
use crate::{Step, tools::Searcher};

/// A model's reply, together with the Step that the model saw.
///
/// Its calls run on that Step, once:
///
/// ```
/// async fn act(sampled: step_capture::Sampled) {
///     sampled.run(&(), |_, _| {}).await;
/// }
/// ```
///
/// They cannot be given another Step:
///
/// ```compile_fail,E0616
/// async fn act(mut sampled: step_capture::Sampled, newer: step_capture::Step) {
///     sampled.step = newer;
///     sampled.run(&(), |_, _| {}).await;
/// }
/// ```
///
/// Nor can a newer Step be given their reply:
///
/// ```compile_fail,E0451
/// async fn act(sampled: step_capture::Sampled, newer: step_capture::Step) {
///     step_capture::Sampled { step: newer, held: None, reply: sampled.reply().clone() }.run(&(), |_, _| {}).await;
/// }
/// ```
///
/// No Step hands out its router, to run them with:
///
/// ```compile_fail,E0599
/// async fn act(sampled: step_capture::Sampled, newer: step_capture::Step) {
///     let scope = turn_core::CallScope::new(newer.turn().clone());
///     newer.router().run(sampled.reply().calls(), &scope, &()).await;
/// }
/// ```
///
/// And they cannot run twice:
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
    /// There is one if the model saw an earlier process's Step.
    pub(super) held: Option<Arc<Held>>,
    pub(super) reply: Reply,
}

impl Sampled {
    /// What the model said.
    pub fn reply(&self) -> &Reply {
        &self.reply
    }

    /// What its Step masks, which a stored copy of the reply should not hold either.
    pub fn secrets(&self) -> &Secrets {
        self.step.secrets()
    }

    /// Lets `edit` change each call's id, which some providers leave empty or repeat.
    pub fn edit_call_ids(&mut self, mut edit: impl FnMut(&mut String)) {
        for part in &mut self.reply.parts {
            if let Part::Call { call, .. } = part {
                edit(&mut call.id);
            }
        }
    }

    /// Runs the reply's calls. It gives one result for each, in order, also when the Turn is
    /// cancelled; and the Turn for later Steps, which has what the user granted meanwhile.
    pub async fn run(
        self,
        observer: &dyn CallObserver,
        on_progress: impl Fn(&str, Progress) + Send + Sync + 'static,
    ) -> (Vec<ToolResult>, Turn) {
        let environments = self.step.environments().iter();
        let marks =
            environments.map(|it| (it.name().to_owned(), it.changes().map_or(0, |it| it.mark)));
        let marks = marks.collect();
        let (router, time) = match self.held.as_deref() {
            Some(Held { router, captured_at }) => (router, *captured_at),
            None => (&self.step.frozen().toolset.router, self.step.frozen().time),
        };
        let mut extensions = self.step.extensions().clone();
        extensions.insert(CapturedAt { time, marks });
        let scope = CallScope::new(self.step.turn().clone())
            .with_extensions(extensions)
            .on_progress(on_progress);
        if let Some(searcher) = self.step.extensions().get::<Searcher>() {
            let offered =
                self.reply.calls().filter(|call| self.step.world().tool(&call.name).is_some());
            offered.for_each(|call| searcher.note_call(&call.name));
        }
        let results = router.run(self.reply.calls(), &scope, observer).await;
        (results, scope.successor().await)
    }
}
