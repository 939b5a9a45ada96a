//! What one command leaves running, a later one can reach, read and stop.

use serde_json::json;
use turn_core::Decision;

use crate::{
    bench::{Bench, Tether, assert_fails, confined},
    sandbox::{connect, plain},
};

/// The sandbox's loopback is its own, so no other test has this.
const ADDRESS: &str = "127.0.0.1:47317";

/// Starts a server that holds `tether`, and gives what the model is told.
async fn serve(bench: &Bench) -> String {
    let server = connect(&format!("serve {ADDRESS}"));
    bench.shell(&format!("mkfifo ready; {server} 3>tether & read -r _ <ready")).await.unwrap()
}

#[tokio::test]
async fn a_server_can_be_reached_read_and_stopped() {
    let Some(bench) = confined(plain(&[])).await else { return };
    let (tether, client) = (Tether::new(&bench.path("tether")), connect(&format!("tcp {ADDRESS}")));
    assert!(serve(&bench).await.contains("only your other commands can reach its ports"));
    bench.shell(&client).await.unwrap();

    assert!(bench.call("job", json!({ "id": 1 })).await.unwrap().contains("served"));
    bench.call("job", json!({ "id": 1, "stop": true })).await.unwrap();
    tether.released().await;
    bench.shell(&client).await.unwrap_err();
}

#[tokio::test]
async fn a_later_time_out_leaves_it_running_and_another_sandbox_cannot_reach_it() {
    let Some(bench) = confined(plain(&[])).await else { return };
    let (tether, client) = (Tether::new(&bench.path("tether")), connect(&format!("tcp {ADDRESS}")));
    serve(&bench).await;
    let slow = json!({ "command": "sleep 600", "timeout_ms": 50 });
    assert_fails(bench.call("shell", slow).await, "Timed out");
    bench.shell(&client).await.unwrap();
    assert!(tether.is_held());
    plain(&[]).shell(&client).await.unwrap_err();

    bench.user.answers(|| Decision::AllowOnce);
    let online = bench.call("shell", json!({ "command": client + " >out", "network": true })).await;
    assert_fails(online, "Port 47317 is served by a job with no network");
}

#[tokio::test]
async fn a_job_does_not_go_on_once_its_reaper_is_killed_or_stopped() {
    for signal in ["KILL", "STOP"] {
        let Some(bench) = confined(plain(&[])).await else { return };
        let tether = Tether::new(&bench.path("tether"));
        bench.shell("exec 3>tether; sleep 600 & echo $PPID >reaper").await.unwrap();
        bench.shell(&format!("kill -s {signal} $(cat reaper); sleep 600")).await.unwrap_err();
        tether.released().await;
        assert!(bench.shell("echo again").await.unwrap().starts_with("again\n\n[All jobs"));
        assert_eq!(bench.shell("echo again").await.unwrap(), "again\n");
    }
}

#[tokio::test]
async fn commands_learn_nothing_of_us_or_of_each_others_memory() {
    let Some(bench) = confined(plain(&[])).await else { return };
    let ours = bench.shell("tr -d '\\0' </proc/$PPID/cmdline; cat /proc/$PPID/comm").await;
    assert_eq!(ours.unwrap(), "reaper\n");
    bench.shell("sleep 600 & echo $! >job").await.unwrap();
    for closed in ["$(cat job)/environ", "$(cat job)/root/etc/passwd", "1/root/etc/passwd"] {
        assert_fails(bench.shell(&format!("cat /proc/{closed}")).await, "Permission denied");
    }
}
