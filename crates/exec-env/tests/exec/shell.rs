//! The shell tool's contract.

use serde_json::json;
use turn_core::CancellationToken;

use crate::bench::{Bench, Tether, assert_fails};

contract! {
    [local, unconfined, remote, banner]:
    a_command_gives_its_status_and_both_streams,
    each_command_starts_afresh_with_no_input,
    long_output_keeps_both_ends,
    output_is_what_a_terminal_would_show,
    endless_output_times_out,
    a_command_that_kills_its_group_kills_only_its_own,
    a_time_out_kills_what_the_command_started,
    cancelling_kills_the_command_and_keeps_its_output,
    a_background_job_neither_holds_the_call_nor_joins_the_next,
}

async fn a_command_gives_its_status_and_both_streams(bench: Bench) {
    let output = bench.shell(r"echo out; echo err >&2; printf 'it'\''s \377é'; exit 3").await;
    assert_eq!(output.unwrap_err(), "Exit status: 3\nout\nerr\nit's \u{fffd}é");
    assert_eq!(bench.progress.borrow().concat(), "out\nerr\nit's \u{fffd}é");
    assert_eq!(bench.shell("kill -s TERM $$").await.unwrap_err(), "Exit status: 143\n");
    assert_fails(bench.shell("echo 'open").await, "Exit status: 2");
    assert_fails(bench.shell("-x").await, "Exit status: 127");
    assert_fails(bench.shell("a\0").await, "none of them NUL");
    assert_fails(bench.shell(&" ".repeat(120 * 1024 + 1)).await, "122880 bytes at most");
    assert_eq!(bench.shell(&(" ".repeat(120 * 1024 - 9) + "echo fits")).await.unwrap(), "fits\n");
}

async fn each_command_starts_afresh_with_no_input(bench: Bench) {
    bench.shell("cd /; export LEFT=over").await.unwrap();
    let output = bench.shell("cat; pwd; echo \"[$LEFT]\"; yes | head -n 1").await.unwrap();
    assert_eq!(output, "/the 'work' space\n[]\ny\n");
}

async fn long_output_keeps_both_ends(bench: Bench) {
    let script = json!({ "command": "echo first; yes é | head -n 1000000; echo last" });
    let output = bench.call("shell", script).await.unwrap();
    let (head, rest) = output.split_once("\n[... ").unwrap();
    let (cut, tail) = rest.split_once(" bytes cut ...]\n").unwrap();
    assert!(head.starts_with("Exit status: 0\nfirst\né\n") && tail.ends_with("é\nlast\n"));
    assert_eq!(head.len() + cut.parse::<usize>().unwrap() + tail.len(), 3_000_026);

    let reported = bench.progress.borrow().concat();
    assert!(reported.ends_with("not shown as it comes ...]\n") && reported.len() < (1 << 20) + 99);
}

async fn output_is_what_a_terminal_would_show(bench: Bench) {
    let script =
        r"for n in $(seq 1500); do printf '\r%d/1500' $n; done; printf '\n\033[31mred\033[0m\n'";
    let note = "[Redrawn lines show only their last state. `| cat -v` shows all.]";
    assert_eq!(bench.shell(script).await.unwrap(), format!("1500/1500\nred\n\n{note}\n"));
    let reported = bench.progress.borrow().concat();
    assert!(reported.ends_with("1500/1500\nred\n") && reported.len() < 30, "{reported:?}");
}

async fn endless_output_times_out(bench: Bench) {
    let output = bench.call("shell", json!({ "command": "yes", "timeout_ms": 100 })).await;
    assert_fails(output.clone(), "Timed out after 0.1 s, and was killed.");
    assert_fails(output, "pass a larger timeout_ms");
    assert_eq!(bench.shell("echo next").await.unwrap(), "next\n");
}

const HANG: &str = "exec 3>tether; (sleep 600 &); env -i sleep 600 & echo up; sleep 600";

async fn a_time_out_kills_what_the_command_started(bench: Bench) {
    let tether = Tether::new(&bench.path("tether"));
    // On a slow machine, the time may be up before the command has got far enough.
    for timeout in (0..).map(|round| 50 << round) {
        let output = bench.call("shell", json!({ "command": HANG, "timeout_ms": timeout })).await;
        if output.unwrap_err().contains("and was killed.\nup\n") {
            break;
        }
        assert!(timeout < 60_000);
    }
    assert_eq!(tether.released().await, "");
}

async fn cancelling_kills_the_command_and_keeps_its_output(mut bench: Bench) {
    let (tether, token) = (Tether::new(&bench.path("tether")), CancellationToken::new());
    bench.turn = bench.turn.cancellation(token.clone());
    let (output, ()) = tokio::join!(bench.shell(HANG), async {
        bench.reported("up").await;
        assert!(tether.is_held());
        token.cancel();
    });
    assert_eq!(output.unwrap_err(), "Killed, because the turn was cancelled.\nup\n");
    tether.released().await;
}

async fn a_background_job_neither_holds_the_call_nor_joins_the_next(bench: Bench) {
    let (_gate, tether) = (Tether::new(&bench.path("gate")), Tether::new(&bench.path("tether")));
    let job = "exec 3>tether 4<>gate; { read -r _ <&4; yes | head -n 99999 && echo alive >&3; } &";
    bench.shell(job).await.unwrap();
    assert_eq!(bench.shell("exec <tether; echo >gate; cat").await.unwrap(), "alive\n");
    tether.released().await;
}

async fn a_command_that_kills_its_group_kills_only_its_own(bench: Bench) {
    let output = bench.shell("trap 'trap \"\" TERM; kill 0' EXIT; echo done").await;
    assert_eq!(output.unwrap(), "done\n");
}
