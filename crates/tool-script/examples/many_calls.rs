//! Runs one script that makes 100 calls, and a second that fails halfway.
#![allow(clippy::print_stdout)]

use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::{Router, Tool};
use turn_core::{CallScope, Capabilities, ToolCall, Turn};

#[derive(Deserialize, JsonSchema)]
struct Order {
    id: u32,
}

const TOTAL: &str = "const ids = Array.from({length: 100}, (_, n) => n);
const amounts = await Promise.all(ids.map(id => tools.amount({id})));
text(`total: ${amounts.map(Number).reduce((a, b) => a + b)}`);";

const MISTAKE: &str = "text(await tools.amount({id: 1}));
text(await tools.amount({id: 'two'}));";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let amount = async |order: Order, _| (order.id * 10).to_string();
    let amount = Tool::typed("amount", "Returns an order's amount.", amount).concurrent(true);
    let router = Router::new([amount, tool_script::exec()], &Capabilities::default());

    let calls =
        [ToolCall::free_form("1", "exec", TOTAL), ToolCall::free_form("2", "exec", MISTAKE)];
    for result in router.run(&calls, &CallScope::new(Turn::builder().build()), &()).await {
        println!("{}\n", result.output.to_text());
    }
}
