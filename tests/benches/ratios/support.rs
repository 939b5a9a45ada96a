use std::{process::Command, time::Instant};

use serde_json::json;
use turnstep::{
    Capabilities, Delta, HttpModel, McpRuntime, Model, ModelError, Part, Piece, Provider, Reply,
    Request, ToolCall, Wire, async_trait,
    testing::{TestServer, TestTool},
};

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

pub(crate) fn row(what: &str, unit: &str, [small, large]: [f64; 2]) {
    println!(
        "{:58} {small:>12.2} {large:>12.2} {:>7.2}",
        format!("{what} ({unit})"),
        large / small
    );
}

/// The two cases take turns, so that noise hits both. Gives the median of each figure.
pub(crate) async fn medians<const N: usize>(
    rounds: usize,
    mut measure: impl AsyncFnMut(usize) -> [f64; N],
) -> [[f64; 2]; N] {
    let mut runs = [Vec::new(), Vec::new()];
    for case in (0..2 * rounds).map(|round| round % 2) {
        runs[case].push(measure(case).await);
    }
    std::array::from_fn(|figure| {
        runs.each_mut().map(|runs| {
            runs.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
            runs[runs.len() / 2][figure]
        })
    })
}

pub(crate) async fn micros_each(times: u32, mut work: impl AsyncFnMut()) -> f64 {
    let started = Instant::now();
    for _ in 0..times {
        work().await;
    }
    started.elapsed().as_secs_f64() * 1e6 / f64::from(times)
}

/// Runs this program again, and reads the figures that it prints.
pub(crate) fn child<const N: usize>(arguments: &[&str]) -> [f64; N] {
    let output =
        Command::new(std::env::current_exe().unwrap()).arg("child").args(arguments).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.split_whitespace().map(|it| it.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

/// A field of `/proc/self/status`, in KiB.
pub(crate) fn memory(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

pub(crate) const RESULT_BYTES: usize = 2_000;

pub(crate) async fn store(tools: usize) -> (TestServer, McpRuntime) {
    let about = "Looks up a record in the store and returns its fields, newest first. ".repeat(6);
    let tools = (0..tools)
        .map(|n| TestTool::new(&format!("lookup_{n:04}"), &about).argument("query", "string"));
    let server = TestServer::new(tools).modern(true);
    let runtime = McpRuntime::builder().server("store", server.config()).start().await;
    runtime.bind().await.unwrap();
    (server, runtime)
}

/// Encodes as Responses does, and answers at once: with a call, until it has made `calls`.
pub(crate) struct Instantly {
    wire: HttpModel,
    tool: &'static str,
    calls: std::sync::atomic::AtomicIsize,
}

impl Instantly {
    pub(crate) fn wire() -> HttpModel {
        Provider::new(Wire::Responses, "http://127.0.0.1:1").model("bench").unwrap()
    }

    pub(crate) fn calling(wire: &HttpModel, tool: &'static str, calls: usize) -> Self {
        Self { wire: wire.clone(), tool, calls: (calls as isize).into() }
    }
}

#[async_trait]
impl Model for Instantly {
    fn name(&self) -> &str {
        self.wire.name()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.context_window = 100_000_000;
        capabilities
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.wire.encode(piece, out);
    }

    async fn send(
        &self,
        _: &Request,
        _: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        tokio::task::yield_now().await;
        let left = self.calls.fetch_sub(1, std::sync::atomic::Ordering::Relaxed);
        // The arguments differ, since a turn ends if one call keeps giving the same result.
        let call = Part::call(ToolCall::new("", self.tool, json!({ "query": left.to_string() })));
        Ok(if left > 0 { [call].into_iter().collect() } else { Reply::text("Done.") })
    }
}
