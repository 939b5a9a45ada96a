//! Commands that outlive their calls: terminals, background processes and slow commands.

use std::{env, process::Command, time::Duration};

use serde_json::{Value, json};
use turn_core::{CancellationToken, Decision, Exit, JobState, Jobs, Permissions, SandboxMode};

use crate::bench::{Bench, Tether, assert_fails, confined};

contract! {
    [local, unconfined, remote]:
    a_prompt_can_be_answered,
    a_wait_returns_with_the_answer_and_not_with_the_echo,
    a_terminal_is_a_real_one,
    the_answer_to_hidden_input_is_not_taken_for_its_echo,
    a_wait_can_last_until_the_exit,
    a_job_can_be_stopped,
    a_background_job_can_be_read_until_it_ends,
    a_job_with_no_terminal_takes_no_input,
    dropping_the_list_kills_a_command_that_still_runs,
}

impl Bench {
    async fn in_terminal(&self, command: &str) -> String {
        self.call("shell", json!({ "command": command, "tty": true })).await.unwrap()
    }

    /// Calls `job` for job 1, with a wait that only a fault would use up.
    async fn job(&self, mut arguments: Value) -> Result<String, String> {
        arguments["id"] = 1.into();
        arguments["wait_ms"] = 60_000.into();
        self.call("job", arguments).await
    }

    async fn type_line(&self, line: &str) -> Result<String, String> {
        self.job(json!({ "input": format!("{line}\n") })).await
    }

    /// Reads job 1 until it has ended, and returns its last headline and all of its output.
    async fn read_to_end(&self, mut result: Result<String, String>) -> (String, String) {
        let mut all_output = String::new();
        loop {
            let text = result.unwrap_or_else(|error| error);
            let (headline, output) = text.split_once('\n').unwrap();
            all_output += output;
            if !headline.starts_with("Still running") {
                return (headline.to_owned(), all_output);
            }
            result = self.job(json!({})).await;
        }
    }

    fn job_states(&self) -> Vec<JobState> {
        self.turn.clone().build().jobs().list().iter().map(|job| job.state).collect()
    }
}

async fn a_prompt_can_be_answered(bench: Bench) {
    let asked = bench.in_terminal("read -rp 'Name? ' name; echo \"Hello, $name\"; exit 4").await;
    assert!(asked.starts_with("Still running as job 1.\nName? "), "{asked}");
    assert_eq!(bench.job_states(), [JobState::Running]);

    let (headline, output) = bench.read_to_end(bench.type_line(r"-é 100% \n'").await).await;
    assert_eq!(headline, "Exit status: 4");
    assert_eq!(output, "Name? -é 100% \\n'\nHello, -é 100% \\n'\n");
    assert_eq!(bench.job_states(), [JobState::Ended(Exit::Status(4))]);
    assert_fails(bench.type_line("late").await, "your input was not typed");
}

async fn a_wait_returns_with_the_answer_and_not_with_the_echo(bench: Bench) {
    bench.in_terminal("while read -rp '> ' line; do sleep 1.5; echo \"got $line\"; done").await;
    assert_eq!(bench.type_line("a").await.unwrap(), "Still running as job 1.\n> a\ngot a\n> ");

    let unchanged = bench.call("job", json!({ "id": 1, "wait_ms": 0 })).await.unwrap();
    assert!(unchanged.starts_with("Still running as job 1.\n\n[There is no new output."));
}

async fn the_answer_to_hidden_input_is_not_taken_for_its_echo(bench: Bench) {
    bench
        .in_terminal("stty -echo; printf 'Password: '; read -r _; printf '\\nok> '; sleep 600")
        .await;
    let arguments = json!({ "id": 1, "input": "a long password\n", "wait_ms": 3_600_000 });
    assert_eq!(
        bench.call("job", arguments).await.unwrap(),
        "Still running as job 1.\nPassword: \nok> "
    );
}

async fn a_wait_can_last_until_the_exit(bench: Bench) {
    bench.in_terminal("read -rp 'Go? ' _; printf 'one: '; sleep 1; echo two").await;
    let output = bench.job(json!({ "input": "\n", "until_exit": true })).await;
    assert_eq!(output.unwrap(), "Exit status: 0\nGo? \none: two\n");
}

async fn a_terminal_is_a_real_one(bench: Bench) {
    let script = "trap 'echo interrupted; exit' INT; stty size >/dev/tty; echo $TERM >/dev/stderr; \
                  read -rp 'ready: ' _";
    let started = bench.in_terminal(script).await;
    assert!(started.starts_with("Still running as job 1.\n50 160\ndumb\nready"), "{started}");
    let (_, output) = bench.read_to_end(bench.job(json!({ "input": "\u{3}" })).await).await;
    assert!(output.ends_with("interrupted\n"), "{output}");
}

/// A program that a script starts in the background inherits an ignored SIGINT.
#[test]
fn ctrl_c_reaches_a_job_even_if_our_own_process_ignores_it() {
    let script = r#"trap '' INT; exec "$0" --exact jobs::a_terminal_is_a_real_one::local"#;
    let output = Command::new("sh").args(["-c", script]).arg(env::current_exe().unwrap()).output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("1 passed"), "{report}");
}

async fn a_job_can_be_stopped(bench: Bench) {
    let tether = Tether::new(&bench.path("tether"));
    bench.in_terminal("exec 3>tether; sleep 600 & printf 'up: '; wait").await;
    assert!(tether.is_held());
    assert_eq!(bench.job(json!({ "stop": true })).await.unwrap(), "The command was stopped.\n");
    tether.released().await;
    assert_eq!(bench.job_states(), [JobState::Ended(Exit::Stopped)]);
    assert_fails(bench.call("job", json!({ "id": 2 })).await, "There is no job 2. The jobs are 1.");
}

async fn a_background_job_can_be_read_until_it_ends(bench: Bench) {
    let _gate = Tether::new(&bench.path("gate"));
    let script = "exec 4<>gate; { read -r _ <&4; echo one; read -r _ <&4; echo two; exit 37; } &";
    let started = bench.shell(script).await.unwrap();
    assert!(started.starts_with("\n[Its background processes continue as job 1.]"), "{started}");

    bench.user_runs("echo >gate");
    assert_eq!(bench.job(json!({})).await.unwrap(), "Still running as job 1.\none\n");
    bench.user_runs("echo >gate");
    let (headline, output) = bench.read_to_end(bench.job(json!({})).await).await;
    assert_eq!(output, "two\n");
    // Only a reaper learns the status of a process that is not our child.
    let has_reaper = bench.local.is_some() && cfg!(all(target_os = "linux", feature = "sandbox"));
    assert_eq!(headline, if has_reaper { "Exit status: 37" } else { "The command has ended." });
}

async fn a_job_with_no_terminal_takes_no_input(bench: Bench) {
    let tether = Tether::new(&bench.path("tether"));
    bench.shell("exec 3>tether; sleep 600 &").await.unwrap();
    assert_fails(bench.type_line("hello").await, "it was not started with tty");
    bench.job(json!({ "stop": true })).await.unwrap();
    tether.released().await;
}

async fn dropping_the_list_kills_a_command_that_still_runs(mut bench: Bench) {
    let tether = Tether::new(&bench.path("tether"));
    bench.in_terminal("exec 3>tether; printf 'up: '; sleep 600").await;
    assert!(tether.is_held());
    bench.turn = bench.turn.jobs(Jobs::default());
    tether.released().await;
}

const REPL: &str = "while read -rp '> ' line; do eval \"$line\"; done";

#[tokio::test]
async fn input_stays_inside_the_jobs_sandbox() {
    let Some(bench) = confined(Bench::guarded().await).await else { return };
    bench.in_terminal(REPL).await;
    let output = bench.type_line("touch inside ../outside/file").await.unwrap();
    assert!(output.contains("Read-only file system"), "{output}");
    assert_eq!([bench.text("inside"), bench.text("../outside/file")], ["", "(missing)"]);
}

#[tokio::test]
async fn input_to_a_job_that_may_do_more_needs_approval() {
    let mut allowing_sh = Permissions::default();
    allowing_sh.allowed_commands = vec!["sh -i".to_owned()];
    let cases = [
        (json!({ "command": REPL, "escalate": "why" }), Permissions::default()),
        (json!({ "command": REPL, "network": true }), Permissions::default()),
        (json!({ "command": REPL, "writable": ["../outside"] }), Permissions::default()),
        (json!({ "command": "sh -i" }), allowing_sh),
    ];
    for (mut arguments, permissions) in cases {
        let Some(mut bench) = confined(Bench::guarded().await).await else { return };
        bench.permit(permissions);
        bench.user.answers(|| Decision::AllowOnce);
        arguments["tty"] = true.into();
        bench.call("shell", arguments).await.unwrap();

        bench.user.answers(|| Decision::Refuse);
        assert_fails(bench.type_line("touch refused").await, "the user refused");
        bench.user.answers(|| Decision::AllowOnce);
        bench.type_line("touch allowed").await.unwrap();
        assert_eq!(bench.names(), ["allowed"]);
    }
}

#[tokio::test]
async fn a_stricter_turn_cannot_type_into_an_earlier_turns_job_but_can_stop_it() {
    let bench = Bench::unconfined().await;
    bench.in_terminal(REPL).await;
    let bench = bench.in_mode(SandboxMode::ReadOnly);
    bench.user.answers(|| Decision::Refuse);
    assert_fails(bench.type_line("touch file").await, "the user refused");
    bench.job(json!({ "stop": true })).await.unwrap();
    assert_eq!(bench.text("file"), "(missing)");
}

#[tokio::test]
async fn cancelling_a_wait_leaves_an_earlier_job_running() {
    let mut bench = Bench::local().await;
    bench.in_terminal(REPL).await;
    let token = CancellationToken::new();
    bench.turn = bench.turn.cancellation(token.clone());
    let (output, ()) =
        tokio::join!(bench.type_line("while echo tick; do sleep 0.1; done"), async {
            bench.reported("tick\n").await;
            token.cancel();
        });
    assert!(output.unwrap().starts_with("Still running as job 1."));
    assert_eq!(bench.job_states(), [JobState::Running]);
}

#[tokio::test]
async fn a_slow_command_continues_as_a_job_and_holds_back_the_calls_after_it() {
    let bench = Bench::local().await;
    let _gate = Tether::new(&bench.path("gate"));
    let slow = json!({ "command": "echo begun; read -r _ <>gate; echo done" });
    let calls = [("shell", slow), ("shell", json!({ "command": "touch next" }))];
    let (outputs, ()) = tokio::join!(bench.reply(&calls), async {
        bench.reported("begun").await;
        tokio::time::pause();
    });
    tokio::time::resume();
    let first = outputs[0].to_text();
    assert!(first.starts_with("Still running as job 1.\nbegun\n"), "{first}");
    assert!(first.contains("It has run for 120 s. To wait longer, call job with until_exit."));
    assert!(outputs[1].to_text().contains("an earlier call of this reply has not finished"));

    bench.user_runs("echo >gate");
    assert_eq!(bench.job(json!({ "until_exit": true })).await.unwrap(), "Exit status: 0\ndone\n");
    assert_eq!(bench.text("next"), "(missing)");
}

#[tokio::test]
async fn time_during_which_this_process_was_suspended_does_not_count() {
    let bench = Bench::local().await;
    let _gate = Tether::new(&bench.path("gate"));
    let command = "exec 3<>gate; echo begun; read -r _ <&3";
    let call = bench.call("shell", json!({ "command": command, "timeout_ms": 60_000 }));
    let (output, ()) = tokio::join!(call, async {
        bench.reported("begun").await;
        // One jump of the clock is what a process sees when it continues after SIGSTOP.
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(600)).await;
        tokio::time::resume();
        tokio::task::yield_now().await;
        bench.user_runs("echo >gate");
    });
    assert_eq!(output.unwrap(), "Exit status: 0\nbegun\n");
}

#[tokio::test]
async fn a_helper_that_ends_well_does_not_hide_its_commands_failure() {
    let bench = Bench::local().await;
    let _gate = Tether::new(&bench.path("gate"));
    assert_fails(bench.shell("exec 3<>gate; read -r _ <&3 & exit 3").await, "Exit status: 3");
    bench.user_runs("echo >gate");
    for _ in 0..2 {
        assert_eq!(bench.job(json!({})).await.unwrap_err(), "Exit status: 3\n");
    }
}

#[tokio::test]
async fn a_job_whose_end_is_unread_outlasts_newer_jobs() {
    let bench = Bench::unconfined().await;
    bench.in_terminal(REPL).await;
    bench.turn.clone().build().jobs().get(1).unwrap().stop();
    for id in 2..14 {
        bench.in_terminal(REPL).await;
        bench.call("job", json!({ "id": id, "stop": true })).await.unwrap();
    }
    assert_eq!(bench.job_states().len(), 10);
    assert_eq!(bench.job(json!({})).await.unwrap(), "The command was stopped.\n");
}

#[tokio::test]
async fn a_repository_that_the_user_makes_beside_a_job_is_not_opened_to_commands() {
    let Some(bench) = confined(Bench::guarded().await).await else { return };
    let (_, ()) =
        tokio::join!(bench.call("shell", json!({ "command": "echo begun; sleep 600" })), async {
            bench.reported("begun").await;
            tokio::time::pause();
        });
    tokio::time::resume();
    bench.user_runs(
        "mkdir -p mine/.git/objects mine/.git/refs; echo 'ref: refs/heads/main' >mine/.git/HEAD",
    );
    bench.job(json!({ "stop": true })).await.unwrap();
    assert_fails(bench.shell("touch mine/.git/probe").await, "Read-only file system");
}

#[tokio::test]
async fn a_job_past_the_limit_is_killed() {
    let bench = Bench::unconfined().await;
    let arguments = json!({ "command": "printf 'up: '; sleep 600", "tty": true });
    let starts = (0..Jobs::MAX_RUNNING).map(|_| ("shell", arguments.clone()));
    assert!(bench.reply(&starts.collect::<Vec<_>>()).await.iter().all(|output| !output.is_error));
    assert_fails(bench.call("shell", arguments).await, "32 jobs are running");
    assert_eq!(bench.shell("echo still works").await.unwrap(), "still works\n");
}
