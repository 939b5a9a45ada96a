//! What an embedder can ask of a session.

use std::future::{pending, ready};

use turnstep::{
    Capabilities, Item, McpRuntime, Native, Part, Prompt, Reply, Ruling, ToolCall,
    testing::{InMemory, ScriptedModel},
};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_turn_as_events() {
    let report = tool("report", |context| {
        context.report(turnstep::Progress::message("half"));
        ready("whole")
    });
    let model = ScriptedModel::new().reply(calling(["report", "nothing"])).cut("Don").say("Done.");
    let files = InMemory::new().with_file(".agents/skills/broken/SKILL.md", "No front matter.");
    let session = started(agent(&model).environment(files).tool(report)).await;
    let (mut events, answer) = follow(session.prompt("Go.")).await;

    assert_eq!(answer.unwrap().text, "Done.");
    events.retain(|event| !matches!(event, turnstep::Event::Retrying { .. }));
    insta::assert_snapshot!(lines(&events), @r#"
    {"type":"turn_started","turn":1}
    {"type":"warning","message":"/project/.agents/skills/broken/SKILL.md is left out: it does not begin with front matter between `---` lines"}
    {"type":"step_started","step":1,"input":["Go."],"changes":[{"kind":"environment","name":"local","change":"added"},{"kind":"permissions","name":"","change":"added"}]}
    {"type":"call_arguments","id":"call00000","name":"report","text":"{\"amount\":500}"}
    {"type":"call_arguments","id":"call00001","name":"nothing","text":"{\"amount\":500}"}
    {"type":"replied","usage":{"input_tokens":0,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":0}}
    {"type":"call_started","id":"call00000","name":"report","arguments":"{\"amount\":500}"}
    {"type":"call_progress","id":"call00000","message":"half","done":null,"total":null}
    {"type":"call_finished","id":"call00000","name":"report","output":"whole","is_error":false}
    {"type":"call_started","id":"call00001","name":"nothing","arguments":"{\"amount\":500}"}
    {"type":"call_finished","id":"call00001","name":"nothing","output":"The call was not run: there is no tool named `nothing`. The tools are `read_result`, `report`.","is_error":true}
    {"type":"step_started","step":2,"input":[],"changes":[]}
    {"type":"text","text":"Don"}
    {"type":"withdrawn"}
    {"type":"text","text":"Done."}
    {"type":"replied","usage":{"input_tokens":256,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":1,"is_estimate":true}}
    {"type":"turn_completed","answer":"Done.","usage":{"input_tokens":256,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":1,"is_estimate":true}}
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_bare_session_sends_the_prompt_and_nothing_else() {
    let model = ScriptedModel::new().say("Hello.");
    started(agent(&model)).await.prompt("Hi.").await.unwrap();
    insta::assert_compact_json_snapshot!(model.requests(), @r#"[{"system": "", "tools": [], "items": [{"user": "Hi."}]}]"#);
}

#[tokio::test(start_paused = true)]
async fn a_given_history_is_mended_and_follows_the_system_prompt() {
    let dangling: Reply = [Part::call(ToolCall::new("a", "pay", "{}"))].into_iter().collect();
    let history = [Item::Results(vec![]), Item::User("Pay.".into()), Item::Reply(dangling)];
    let model = ScriptedModel::new().say("");
    started(agent(&model).system("Be brief.").history(history))
        .await
        .prompt("Well?")
        .await
        .unwrap();
    insta::assert_json_snapshot!(model.requests()[0], @r#"
    {
      "system": "Be brief.",
      "tools": [],
      "items": [
        {
          "user": "Pay."
        },
        {
          "reply": {
            "parts": [
              {
                "type": "call",
                "id": "a",
                "name": "pay",
                "arguments": "{}"
              }
            ],
            "usage": {
              "input_tokens": 0,
              "cached_tokens": 0,
              "cache_write_tokens": 0,
              "output_tokens": 0
            }
          }
        },
        {
          "results": [
            {
              "call_id": "a",
              "content": [
                {
                  "type": "text",
                  "text": "The session was interrupted during this call. Its outcome is unknown: it may have run. Check before you repeat it."
                }
              ],
              "is_error": true
            }
          ]
        },
        {
          "user": "Well?"
        }
      ]
    }
    "#);
}

#[tokio::test(start_paused = true)]
async fn data_reaches_the_tools_of_its_turn_only() {
    let whose = tool("whose", |context| ready(format!("{:?}", context.turn().data::<u32>())));
    let model =
        ScriptedModel::new().reply(calling(["whose"])).say("").reply(calling(["whose"])).say("");
    let session = started(agent(&model).tool(whose)).await;
    let (first, second) = (session.prompt(Prompt::new("One.").data(7u32)), session.prompt("Two."));
    second.await.unwrap();
    first.await.unwrap();

    let requests = model.requests();
    assert_eq!([results(&requests[1]), results(&requests[3])], [["Some(7)"], ["None"]]);
}

#[tokio::test(start_paused = true)]
async fn the_step_limit_ends_the_turn_with_every_call_answered() {
    let model = (0..9).fold(ScriptedModel::new(), |model, _| model.reply(calling(["spin"])));
    let session = started(agent(&model).tool(saying("spin", "again")).max_steps(3)).await;
    let error = session.prompt("Go.").await.unwrap_err();

    assert_eq!(error.to_string(), "the turn reached its limit of 3 steps without an answer");
    assert_eq!(model.requests().len(), 3);
    assert_well_formed(&session.history().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_call_id_that_comes_again_is_replaced() {
    let same = || (0..2).map(|_| Part::call(ToolCall::new("0", "echo", "{}"))).collect();
    let model = ScriptedModel::new().reply(same()).reply(same()).say("");
    let session = started(agent(&model).tool(saying("echo", "echo"))).await;
    session.prompt("Go.").await.unwrap();

    let history = session.history().await.unwrap();
    let replies = history
        .iter()
        .filter_map(|it| if let Item::Reply(reply) = it { Some(reply) } else { None });
    let ids: std::collections::HashSet<_> =
        replies.flat_map(Reply::calls).map(|call| &call.id).collect();
    assert_eq!(ids.len(), 4);
    assert_well_formed(&history);
}

#[tokio::test(start_paused = true)]
async fn bound_reasoning_is_carried_back_until_the_tool_list_changes() {
    let thought = |text: &str| {
        let native = Some(Native::new("scripted", "signature".into()));
        let mut reply = calling([BALANCE]);
        reply.parts.insert(0, Part::Reasoning { text: text.into(), native });
        reply
    };
    for binds in [true, false] {
        let (bank, mut capabilities) = (bank("dollars"), Capabilities::default());
        capabilities.binds_reasoning = binds;
        let server = bank.clone();
        let model = ScriptedModel::new()
            .with_capabilities(capabilities)
            .reply(thought("idea-1"))
            .then(thinking(
                async move { server.set(transfer("cents")).await },
                Ok(thought("idea-2")),
            ))
            .reply(thought("idea-3"))
            .say("");
        started(agent(&model).mcp(serving(bank.config()).await)).await.prompt("Go.").await.unwrap();

        let ideas = |bytes: &[u8]| String::from_utf8_lossy(bytes).matches("idea-").count();
        let counts: Vec<_> = model.requests().iter().map(|request| ideas(&request.bytes)).collect();
        assert_eq!(counts, if binds { [0, 1, 0, 1] } else { [0, 1, 2, 3] });
    }
}

#[tokio::test(start_paused = true)]
async fn the_key_is_masked_in_input_files_specs_and_results() {
    let key = "sk-0123456789abcdef";
    let model = ScriptedModel::new()
        .with_secrets([key].into_iter().collect())
        .reply(calling(["env"]))
        .say("");
    let builder = agent(&model).environment(InMemory::new().with_file("AGENTS.md", key));
    let builder = builder.mcp(serving(bank(key).config()).await).tool(saying("env", key));
    let (events, _) = follow(started(builder).await.prompt(key)).await;

    let request = String::from_utf8(model.requests().remove(1).bytes).unwrap();
    assert_eq!(request.matches("[redacted]").count(), 4);
    assert!(!request.contains(key) && !lines(&events).contains(key));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_handle_cancels_the_turn_and_keeps_the_session() {
    let model = ScriptedModel::new().then(|_| pending()).say("Here.");
    let session = started(agent(&model)).await;
    let mut turn = session.prompt("One.");
    while model.requests().is_empty() {
        turn.next_event().await;
    }
    drop(turn);
    assert_eq!(session.prompt("Two.").await.unwrap().text, "Here.");
}

#[tokio::test(start_paused = true)]
async fn a_preview_leaves_the_session_as_it_is() {
    let skill = "---\ndescription: Audits.\n---\nCount it all.";
    let files = InMemory::new().with_file(".agents/skills/audit/SKILL.md", skill);
    let model = ScriptedModel::new().say("");
    let session = started(
        agent(&model).operator_input().environment(files).mcp(McpRuntime::builder().start().await),
    )
    .await;

    let step = session.preview(Some("Use $audit.")).await.unwrap();
    assert_eq!(&*step.world().section("skill_body", "audit").unwrap().text, "Count it all.");
    session.prompt("Go.").await.unwrap();
    assert!(!model.requests()[0].world()[0].contains("Count it all."));
}

#[tokio::test(start_paused = true)]
async fn only_the_operators_mention_requires_a_server_and_only_in_its_own_turn() {
    let (bank, model) = (bank("dollars"), ScriptedModel::new().say(""));
    bank.on_start(|| async { false });
    let files = InMemory::new()
        .with_file(".agents/skills/audit/SKILL.md", "---\ndescription: A.\n---\nCount it all.");
    let runtime = serving(bank.config().required(false)).await;
    let session = started(agent(&model).environment(files).mcp(runtime)).await;
    session.prompt(Prompt::new("Ask @bank.").operator_input()).await.unwrap_err();
    session.prompt("Ask @bank for an $audit.").await.unwrap();
    assert!(!model.requests()[0].world()[0].contains("Count it all."));
}

#[tokio::test(start_paused = true)]
async fn quoted_text_holds_no_mentions_even_after_masking_or_a_hook() {
    let key = "sk-a-key-that-is-far-longer-than-its-mask";
    let model = ScriptedModel::new().with_secrets([key].into_iter().collect()).say("").say("");
    let bank = bank("dollars");
    bank.on_start(|| async { false });
    let skill = |body| format!("---\ndescription: A.\n---\n{body}");
    let files = InMemory::new()
        .with_file(".agents/skills/audit/SKILL.md", skill("Count it all."))
        .with_file(".agents/skills/ship/SKILL.md", skill("Ship it now."));
    let hook = Rules { input: |text| Ruling::Replace(text.replace("Please ", "")), ..ALLOW };
    let runtime = serving(bank.config().required(false)).await;
    let builder = agent(&model).environment(files).mcp(runtime).operator_input().hook(hook);
    let session = started(builder).await;

    session.prompt(Prompt::new(format!("$audit {key}")).quote(" $ship @bank")).await.unwrap();
    session.prompt(Prompt::new("Please look.").quote(" $ship")).await.unwrap();
    let request = model.requests().pop().unwrap();
    assert_eq!(said(&request.items), ["$audit [redacted] $ship @bank", "look. $ship"]);
    let world = request.world().concat();
    assert!(world.contains("Count it all.") && !world.contains("Ship it now."), "{world}");
}

#[tokio::test(start_paused = true)]
async fn a_new_server_can_wait_for_what_the_old_one_holds() {
    let (old, new) = (bank("dollars"), bank("cents"));
    let holder = old.clone();
    new.on_start(move || ready(holder.log().connections == 0));
    let runtime = serving(old.config()).await;
    let (reloaded, config) = (runtime.clone(), only(new.config()));
    let reload = async move { reloaded.configure(config).await };
    let model = ScriptedModel::new().then(thinking(reload, Ok(calling([BALANCE])))).say("");
    started(agent(&model).mcp(runtime)).await.prompt("Go.").await.unwrap();
    assert_eq!(about(&model.requests()[1], TRANSFER), "cents");
}

#[tokio::test(start_paused = true)]
async fn a_tool_can_read_its_own_sessions_history_and_is_told_what_it_cannot_wait_for() {
    let own = std::sync::Arc::new(std::sync::OnceLock::<turnstep::Session>::new());
    let session = own.clone();
    let curious = tool("curious", move |_| {
        let session = session.get().unwrap().clone();
        async move {
            let history = session.history().await.unwrap();
            let errors = [session.approvals().await.err(), session.prompt("Again.").await.err()];
            format!("{} {errors:?}", said(&history)[0])
        }
    });
    let model = ScriptedModel::new().reply(calling(["curious"])).reply(calling(["pay"]));
    let builder = agent(&model).tool(curious).tool(Effects::default().guarded("pay"));
    let session = pausing(builder, &Default::default()).await;
    let open = paused(own.get_or_init(|| session).prompt("Go.")).await;
    assert_eq!(own.get().unwrap().approvals().await.unwrap(), open);
    insta::assert_snapshot!(last_results(&model)[0], @"Go. [Some(a tool or a hook cannot wait for its own session), Some(a tool or a hook cannot wait for its own session)]");
}
