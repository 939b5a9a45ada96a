//! Shows that an approval for the turn creates a successor Turn and leaves the original unchanged.
#![allow(clippy::print_stdout)]

use turn_core::{ApprovalRequest, Approver, CallScope, Decision, Refusal, Turn, async_trait};

struct AlwaysAllow;

#[async_trait]
impl Approver for AlwaysAllow {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        println!("asked about {} {}", request.tool, request.detail);
        Decision::AllowForTurn
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Refusal> {
    let turn = Turn::builder().approver(AlwaysAllow).build();
    let scope = CallScope::new(turn.clone());
    let request = ApprovalRequest::new("deploy", r#"{"to":"staging"}"#);

    scope.context("call_1").approve(&request).await?;
    scope.context("call_2").approve(&request).await?;

    println!("grants in the first Turn: {}", turn.grants().count());
    println!("grants in its successor: {}", scope.successor().await.grants().count());
    Ok(())
}
