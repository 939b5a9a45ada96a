use std::{future::ready, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tool_router::{CallObserver, IntoOutput, Router, Tool};
use tool_script::Limits;
use turn_core::{CallContext, CallScope, Capabilities, ToolCall, ToolOutput, ToolSpec, Turn};

/// A tool that takes any arguments.
pub(crate) fn tool<F>(
    name: &str,
    run: impl Fn(Value, CallContext) -> F + Send + Sync + 'static,
) -> Tool
where
    F: Future<Output: IntoOutput> + Send + 'static,
{
    let spec = ToolSpec::new(name, "A tool.", json!({}));
    Tool::dynamic(spec, move |arguments, context| run(arguments.into(), context))
}

/// Runs scripts with the tools `echo`, which returns its arguments, and `fail`.
#[derive(Default)]
pub(crate) struct Bench {
    pub(crate) limits: Limits,
    pub(crate) tools: Vec<Tool>,
    /// The arguments of each call of `echo`.
    pub(crate) echoed: Arc<Mutex<Vec<String>>>,
}

impl Bench {
    pub(crate) fn with(tools: impl IntoIterator<Item = Tool>) -> Self {
        Self { tools: tools.into_iter().collect(), ..Self::default() }
    }

    pub(crate) async fn run(&self, code: &str) -> String {
        self.run_in(Turn::builder().build(), &(), code).await.to_text()
    }

    pub(crate) async fn run_in(
        &self,
        turn: Turn,
        observer: &dyn CallObserver,
        code: &str,
    ) -> ToolOutput {
        let echoed = self.echoed.clone();
        let echo = tool("echo", move |mut arguments, _| {
            arguments.sort_all_objects();
            echoed.lock().push(arguments.to_string());
            ready(arguments)
        });
        let fail = tool("fail", |_, _| ready(ToolOutput::error("It broke.")));
        let own = [echo, fail, tool_script::exec_with(self.limits)];
        let router = Router::new(self.tools.iter().cloned().chain(own), &Capabilities::default());
        let call = ToolCall::free_form("s", "exec", code);
        router.run([&call], &CallScope::new(turn), observer).await.remove(0).output
    }
}

pub(crate) async fn run(code: &str) -> String {
    Bench::default().run(code).await
}
