//! The shop's agent: its tools, and each tenant's budget.

use std::collections::HashMap;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use turnstep::{
    CallContext, Session, SessionBuilder, SharedBudget, Tool, ToolOutput, tools::Approval,
};

use crate::offline_model::OfflineModel;

const DOLLARS_PER_TENANT: f64 = 1.0;

#[derive(Default)]
pub(crate) struct Shop {
    budgets: Mutex<HashMap<String, SharedBudget>>,
}

impl Shop {
    pub(crate) fn agent(&self, tenant: &str) -> SessionBuilder {
        let new_budget = || SharedBudget::dollars(DOLLARS_PER_TENANT);
        let budget =
            self.budgets.lock().entry(tenant.to_owned()).or_insert_with(new_budget).clone();
        // For a real one, use `Provider::builtin("anthropic")` with a key and `.web_search(true)`.
        Session::builder(OfflineModel)
            .system("You help the customers of a shop that sells vases.")
            .shared_budget(budget)
            .tool(Tool::typed("sales", "Shows this year's sales as a chart.", sales))
            .tool(
                Tool::typed("refund", "Refunds an order.", refund).needs_approval(Approval::new()),
            )
            .tool(Tool::external::<()>("time_zone", "Reads the time zone of the user's browser."))
    }
}

async fn sales((): (), _: CallContext) -> ToolOutput {
    let bars = json!([["Jan", 12], ["Feb", 19], ["Mar", 31]]);
    ToolOutput::text("March was the best month.").with_ui_data("chart", bars)
}

#[derive(Deserialize, JsonSchema)]
struct Refund {
    /// The order's number.
    order: u32,
    /// Why the customer wants their money back.
    reason: String,
}

async fn refund(Refund { order, reason }: Refund, _: CallContext) -> String {
    println!("Refunded order {order}: {reason}");
    format!("Order {order} is refunded.")
}
