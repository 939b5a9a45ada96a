//! A scripted model that is served over HTTP on loopback.

use super::{Reply, Request, Response, Watched, say, serve};

/// Request N receives reply N. It waits until the test has supplied that reply.
pub(crate) struct Model {
    pub(crate) url: String,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    replies: Vec<Reply>,
    rule: Option<fn(&Request, usize) -> Reply>,
}

impl Model {
    pub(crate) fn start() -> Self {
        let state = Watched::<State>::default();
        let shared = state.clone();
        let origin = serve(move |request| {
            // A request with no body is a probe for a known local server, such as Ollama.
            if request.body.is_empty() {
                return Response::json(404, serde_json::json!({}));
            }
            let (number, rule) = shared.with(|state| {
                state.requests.push(request.clone());
                (state.requests.len(), state.rule)
            });
            let by_rule = rule.map(|rule| rule(&request, number));
            let reply =
                by_rule.or_else(|| shared.wait(|state| state.replies.get(number - 1).cloned()));
            let unscripted = || say("the script has no more replies").with_status(400);
            reply.unwrap_or_else(unscripted).encode(&request.path, number)
        });
        Self { url: format!("{origin}/v1"), state }
    }

    /// Adds replies to the end of the script.
    pub(crate) fn will(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.with(|state| state.replies.extend(replies));
    }

    /// Replaces the script with a rule, which receives each request and its number.
    pub(crate) fn follow(&self, rule: fn(&Request, usize) -> Reply) {
        self.state.with(|state| state.rule = Some(rule));
    }

    /// Waits for a request, counted from 1.
    #[track_caller]
    pub(crate) fn request(&self, number: usize) -> Request {
        let request = self.state.wait(|state| state.requests.get(number - 1).cloned());
        request.expect("the request never came")
    }

    pub(crate) fn count(&self) -> usize {
        self.state.with(|state| state.requests.len())
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.state.with(|state| state.requests.clone())
    }
}
