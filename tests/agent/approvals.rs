use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use turnstep::{
    ApprovalPolicy, ApprovalRequest, Approver, Decision, Grant, Permissions, SessionBuilder, Tool,
    async_trait,
    journal::{MemoryJournal, Recording},
    mcp::ApprovalMode,
    testing::{InMemory, ScriptedModel, TestServer},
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
async fn an_answer_for_the_session_covers_later_turns_until_the_tool_changes() {
    let bank = bank("dollars");
    let user = User::answering([Decision::AllowForSession, Decision::Refuse]);
    let model =
        (0..3).fold(ScriptedModel::new(), |model, _| model.reply(calling([TRANSFER])).say(""));
    let session = started(asking(&model, &bank, &user).await).await;
    session.prompt("One.").await.unwrap();
    session.prompt("Two.").await.unwrap();
    assert_eq!((bank.log().calls.len(), user.asked.lock().len()), (2, 1));

    bank.set(transfer("cents")).await;
    session.prompt("Three.").await.unwrap();
    assert_eq!((bank.log().calls.len(), user.asked.lock().len()), (2, 2));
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

/// Asks for a folder, unless its Turn has that.
fn needing_a_folder() -> Tool {
    tool("build", |context| async move {
        let (folder, mut request) =
            (Grant::Folder("/target".into()), ApprovalRequest::new("build", ""));
        (request.for_turn, request.for_session) = (vec![folder.clone()], vec![folder.clone()]);
        if !context.turn().is_granted(&folder) {
            let _ = context.approve(&request).await;
        }
        format!("{:?}", context.successor().await.granted_permissions().writable_roots)
    })
}

#[tokio::test(start_paused = true)]
async fn an_answer_for_the_session_covers_later_turns_but_no_other_process() {
    use Decision::{AllowForSession, AllowForTurn, Refuse};
    let (user, journal) =
        (User::answering([AllowForTurn, AllowForSession, Refuse]), MemoryJournal::default());
    let model =
        (0..4).fold(ScriptedModel::new(), |model, _| model.reply(calling(["build"])).say(""));
    let builder =
        || agent(&model).tool(needing_a_folder()).approver(user.clone()).journal(journal.clone());
    let session = started(builder()).await;
    for _ in 0..3 {
        session.prompt("Build.").await.unwrap();
    }
    assert_eq!(user.asked.lock().len(), 2);
    assert!(
        model.requests()[3]
            .world()
            .concat()
            .contains(r#"for this session: write access to "/target""#)
    );
    session.close().await.unwrap();

    started(builder()).await.prompt("Build.").await.unwrap();
    let got = [1, 3, 5, 7].map(|it| results(&model.requests()[it]).pop().unwrap());
    assert_eq!(got, [r#"["/target"]"#, r#"["/target"]"#, r#"["/target"]"#, "[]"]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_for_the_session_does_not_reach_a_read_only_turn() {
    let download = tool("download", |context| async move {
        let had_the_network = context.turn().is_granted(&Grant::Network);
        let mut request = ApprovalRequest::new("download", "");
        request.for_session = vec![Grant::Network];
        if context.turn().id() == 1 {
            context.approve(&request).await.unwrap();
        }
        had_the_network.to_string()
    });
    let model = (0..3).fold(ScriptedModel::new(), |it, _| it.reply(calling(["download"])).say(""));
    let session = started(agent(&model).tool(download).approver(Decision::AllowForSession)).await;
    let read_only = turnstep::Permissions::default().sandbox(turnstep::SandboxMode::ReadOnly);
    let looking = turnstep::Prompt::new("Only look.").permissions(read_only);
    let mut granted = Vec::new();
    for prompt in ["Fetch.".into(), looking, "Fetch.".into()] {
        session.prompt(prompt).await.unwrap();
        granted.extend(last_results(&model));
    }
    assert_eq!(granted, ["false", "false", "true"]);
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_an_answer_is_no_part_of_a_calls_time() {
    let (model, journal) =
        (ScriptedModel::new().reply(calling(["build"])).say(""), MemoryJournal::default());
    let builder = agent(&model).tool(needing_a_folder()).approver(Decision::AllowOnce);
    started(builder.journal(journal.clone())).await.prompt("Build.").await.unwrap();

    let mut records = journal.recording().records().to_vec();
    for record in &mut records {
        let at = match &*kind(record) {
            "call" => 1_000,
            "asked" => 1_001,
            "decided" => 61_001,
            "result" => 61_005,
            _ => continue,
        };
        let mut json = serde_json::json!(record);
        json[kind(record)]["at"] = at.into();
        *record = serde_json::from_value(json).unwrap();
    }
    let call = &Recording::new(records).timeline()[0].steps[0].calls[0];
    let [approval] = &call.approvals[..] else { panic!("{call:?}") };
    assert_eq!(
        (call.duration_ms, approval.waited_ms, approval.is_allowed),
        (Some(5), Some(60_000), Some(true))
    );
}

#[tokio::test(start_paused = true)]
async fn the_model_is_told_whether_anybody_can_answer() {
    for (approver, told) in
        [(Decision::Pause, "the user can be asked"), (Decision::NobodyToAsk, "nobody to ask")]
    {
        let model = ScriptedModel::new().say("");
        let session = started(agent(&model).environment(InMemory::new()).approver(approver)).await;
        session.prompt("Go.").await.unwrap();
        assert!(model.requests()[0].world()[0].contains(&format!("approval: {told}")));
        assert_eq!(session.news().await.unwrap(), []);
    }
}
