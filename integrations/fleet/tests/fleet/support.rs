use std::{convert::Infallible, future::ready, sync::Arc};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Semaphore, task::JoinHandle};
use turnstep::{
    CancellationToken, Event, Item, Part, Reply, Session, SessionBuilder, Tool, ToolCall, ToolSpec,
    testing::ScriptedModel, tools::Approval,
};
use turnstep_fleet::{Events, Fleet, FleetError, Followed, Sending, Worker};

/// An agent with code mode and four tools. `pay` needs approval, `slow` waits until it is let go, and `list` has a
/// long result.
#[derive(Clone)]
pub(crate) struct Desk {
    pub(crate) model: ScriptedModel,
    effects: Arc<Mutex<Vec<&'static str>>>,
    entered: Arc<Semaphore>,
    let_go: Arc<Semaphore>,
}

impl Desk {
    pub(crate) fn new(model: ScriptedModel) -> Self {
        let [entered, let_go] = [0, 0].map(|it| Arc::new(Semaphore::new(it)));
        Self { model, effects: Arc::default(), entered, let_go }
    }

    pub(crate) fn agent(&self) -> SessionBuilder {
        let tool = |name: &'static str| {
            let desk = self.clone();
            Tool::dynamic(ToolSpec::new(name, "A tool.", json!({})), move |_, _| {
                let desk = desk.clone();
                async move {
                    desk.effects.lock().push(name);
                    if name == "slow" {
                        desk.entered.add_permits(1);
                        desk.let_go.acquire().await.unwrap().forget();
                    }
                    "Done."
                }
            })
        };
        let pay = tool("pay").needs_approval(Approval::new());
        let rows = || (0..9000).map(|number| format!("row {number}\n")).collect::<String>();
        let list = Tool::typed("list", "Lists the rows.", move |(), _| ready(rows()));
        let builder = Session::builder(self.model.clone()).tool(tool("look")).tool(tool("slow"));
        builder.tool(pay).tool(list).tool(turnstep::script::exec())
    }

    pub(crate) fn worker(&self, fleet: &Fleet) -> Worker {
        let desk = self.clone();
        Worker::new(fleet.clone(), move |_| ready(Ok::<_, Infallible>(desk.agent())))
    }

    pub(crate) fn serve(&self, fleet: &Fleet) -> Serving {
        Serving::new(self.worker(fleet))
    }

    pub(crate) async fn is_in_slow(&self) {
        self.entered.acquire().await.unwrap().forget();
    }

    pub(crate) fn let_go(&self) {
        self.let_go.add_permits(1);
    }

    pub(crate) fn effects(&self) -> String {
        self.effects.lock().join(" ")
    }

    /// All that the user had said in the last request.
    pub(crate) fn heard(&self) -> Vec<String> {
        let items = self.model.requests().pop().unwrap().items.into_iter();
        items.filter_map(|it| if let Item::User(text) = it { Some(text) } else { None }).collect()
    }
}

/// A worker that stops when it is told to, or dropped.
pub(crate) struct Serving {
    pub(crate) stop: CancellationToken,
    task: JoinHandle<Result<(), FleetError>>,
}

impl Serving {
    pub(crate) fn new(worker: Worker) -> Self {
        let stop = CancellationToken::new();
        Self { task: tokio::spawn(worker.run(stop.clone().cancelled_owned())), stop }
    }

    pub(crate) async fn stopped(self) {
        self.stop.cancel();
        self.task.await.unwrap().unwrap();
    }
}

pub(crate) fn calling<const N: usize>(tools: [&str; N]) -> Reply {
    tools.into_iter().map(|name| Part::call(ToolCall::new(name, name, json!({})))).collect()
}

pub(crate) async fn all(mut events: Events) -> Vec<Followed> {
    let mut all = Vec::new();
    while let Some(followed) = events.next().await.unwrap() {
        all.push(followed);
    }
    all
}

/// The kind of each event, with its words if it ends a turn.
pub(crate) fn outline(events: &[Followed]) -> String {
    let word = |Followed { event, .. }: &Followed| match event {
        Event::TurnCompleted { answer, .. } => format!("completed: {answer}"),
        Event::TurnFailed { error, .. } => format!("failed: {error}"),
        Event::TurnPaused { calls, .. } => format!("paused: {}", calls[0].id),
        other => json!(other)["type"].as_str().unwrap().to_owned(),
    };
    events.iter().map(word).collect::<Vec<_>>().join(" ")
}

pub(crate) async fn ending_of(events: Events) -> String {
    outline(all(events).await.pop().as_slice())
}

pub(crate) async fn ending(request: Sending) -> String {
    ending_of(request.await.unwrap()).await
}

/// Waits for the first event that is `wanted`.
pub(crate) async fn until(events: &mut Events, wanted: impl Fn(&Event) -> bool) {
    while !wanted(&events.next().await.unwrap().unwrap().event) {}
}

/// Waits until a query gives a row.
pub(crate) async fn until_there_is(fleet: &Fleet, query: &str) {
    while fleet.store().query(query, &[]).await.unwrap().is_empty() {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}
