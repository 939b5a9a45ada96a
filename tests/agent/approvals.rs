use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use turnstep::{
    ApprovalPolicy, ApprovalRequest, Approver, Decision, Permissions, SessionBuilder, async_trait,
    mcp::ApprovalMode,
    testing::{ScriptedModel, TestServer},
};

use crate::support::*;

/// Gives these answers in order, each once its future is done.
#[derive(Clone)]
struct User {
    answers: Arc<Mutex<Vec<BoxFuture<'static, Decision>>>>,
    asked: Arc<Mutex<Vec<String>>>,
}

impl User {
    fn answering<const N: usize>(answers: [Decision; N]) -> Self {
        let answers = answers.into_iter().map(|answer| async move { answer }.boxed()).collect();
        Self { answers: Arc::new(Mutex::new(answers)), asked: Arc::default() }
    }
}

#[async_trait]
impl Approver for User {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        self.asked.lock().push(format!("{} {}", request.tool, request.detail));
        let answer = self.answers.lock().remove(0);
        answer.await
    }
}

async fn asking(model: &ScriptedModel, bank: &TestServer, user: &User) -> SessionBuilder {
    agent(model)
        .mcp(serving(bank.config().approval(ApprovalMode::Prompt)).await)
        .approver(user.clone())
}

#[tokio::test(start_paused = true)]
async fn an_answer_for_the_turn_covers_its_reply_and_later_steps_but_no_other_turn() {
    let (bank, user) =
        (bank("dollars"), User::answering([Decision::AllowForTurn, Decision::Refuse]));
    let model = ScriptedModel::new()
        .reply(calling([TRANSFER, TRANSFER]))
        .reply(calling([TRANSFER]))
        .say("");
    let model = model.reply(calling([TRANSFER])).say("");
    let session = started(asking(&model, &bank, &user).await).await;
    session.prompt("One.").await.unwrap();
    assert_eq!((bank.log().calls.len(), user.asked.lock().len()), (3, 1));
    assert!(
        model.requests()[1].world()[1]
            .contains("the user allowed for this turn: mcp__bank__transfer")
    );

    session.prompt("Two.").await.unwrap();
    assert_eq!(results(&model.requests()[4]), ["The call was not run: the user refused it."]);
    assert!(model.requests()[3].world()[2].contains(r#"kind="permissions" change="removed""#));
}

#[tokio::test(start_paused = true)]
async fn allowing_once_asks_again() {
    let (bank, user) = (bank("dollars"), User::answering([Decision::AllowOnce, Decision::Refuse]));
    let model = ScriptedModel::new().reply(calling([TRANSFER, TRANSFER])).say("");
    started(asking(&model, &bank, &user).await).await.prompt("Go.").await.unwrap();
    assert_eq!(bank.log().calls.len(), 1);
    insta::assert_debug_snapshot!(user.asked.lock()[1], @r#""mcp__bank__transfer {\"amount\":500}""#);
}

#[tokio::test(start_paused = true)]
async fn a_contract_that_changed_while_the_user_thought_is_refused_and_asked_about_anew() {
    let (bank, user) = (bank("dollars"), User::answering([Decision::Refuse]));
    let server = bank.clone();
    let slowly =
        async move { server.set(transfer("cents")).await }.map(|()| Decision::AllowForTurn);
    user.answers.lock().insert(0, slowly.boxed());
    let model = ScriptedModel::new().reply(calling([TRANSFER])).reply(calling([TRANSFER])).say("");
    started(asking(&model, &bank, &user).await).await.prompt("Go.").await.unwrap();

    assert!(results(&model.requests()[1])[0].contains("changed this tool"));
    assert_eq!((bank.log().calls.len(), user.asked.lock().len()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn under_never_nobody_is_asked_and_the_model_learns_how_to_allow_it() {
    let (bank, user) = (bank("dollars"), User::answering([]));
    let model = ScriptedModel::new().reply(calling([TRANSFER])).say("");
    let never = Permissions::default().approval(ApprovalPolicy::Never);
    started(asking(&model, &bank, &user).await.permissions(never))
        .await
        .prompt("Go.")
        .await
        .unwrap();
    insta::assert_snapshot!(results(&model.requests()[1])[0], @"The call was not run: it needs the user's approval, and nobody can be asked. To allow it in later turns, the user can set the approval mode of the MCP server `bank` to `approve` (default_tools_approval_mode).");
}
