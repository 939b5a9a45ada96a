//! Tests changes to the config in the middle of a turn.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{BANK, Bench, Reply, call, say};

fn pay() -> Reply {
    call("mcp__bank__transfer", json!({ "amount": 5 }))
}

#[test]
fn servers_come_and_go_between_steps() {
    let bench = Bench::new();
    let run = bench.start(&["run", "Pay"]);
    assert!(!bench.model.request(1).offers("mcp__bank__transfer"));
    bench.configure(BANK);
    bench.model.will([pay()]);
    assert!(bench.model.request(2).offers("mcp__bank__transfer"));
    bench.configure("");
    bench.model.will([pay(), say("Paid.")]);
    run.finish().ok();
    assert!(!bench.model.request(3).offers("mcp__bank__transfer"));
    assert_eq!(bench.read("../ledger"), "5\n", "only the Step that offered the tool may run it");
}

#[test]
fn a_half_saved_config_keeps_the_last_good_one_and_warns_once() {
    let bench = Bench::new();
    bench.configure(BANK);
    let whole = bench.read("../home/config.toml");
    let up_to = |text| &whole[..whole.find(text).unwrap()];
    let drafts = ["", "", up_to("command"), up_to("bank.sh"), &whole];

    let run = bench.start(&["run", "Pay"]);
    for (number, draft) in (1..).zip(drafts) {
        bench.model.request(number);
        bench.write("../home/config.toml", draft);
        bench.model.will([pay()]);
    }
    bench.model.will([say("Paid.")]);
    assert_snapshot!(run.finish(), @"
    $ turnstep run Pay
    Paid.
    [stderr]
    warning: [ROOT]/home/config.toml: it is empty or gone; the last good config stays in use
    warning: [ROOT]/home/config.toml:5: `mcp_servers.bank`: it needs a `command` or a `url`; the last good config stays in use
    warning: [ROOT]/home/config.toml:7: `mcp_servers.bank.args`: unclosed array, expected `]`; the last good config stays in use
    [exit 0]
    ");
    assert_eq!((bench.read("../ledger").lines().count(), bench.starts()), (5, 1));
}

#[test]
fn the_model_and_the_permissions_are_fixed_for_the_turn() {
    let bench = Bench::new();
    let write = || call("apply_patch", json!({ "input": ADD_FILE }));
    bench.configure("sandbox_mode = \"read-only\"");
    let run = bench.start(&["run", "Write"]);
    bench.model.request(1);
    bench.configure(&format!("sandbox_mode = \"danger-full-access\"\n{BANK}"));
    let config = bench.read("../home/config.toml").replace("scripted", "other");
    bench.write("../home/config.toml", &config);
    bench.model.will([write(), write(), say("I may not."), write(), say("Done.")]);
    run.finish().ok();
    assert!(bench.model.request(3).offers("mcp__bank__transfer"), "the file was not read");
    assert_eq!(bench.model.request(3).json()["model"], "scripted");
    assert_eq!(bench.read("new.txt"), "");

    bench.run(&["run", "--resume", "last", "Again"]).ok();
    assert_eq!(bench.model.request(4).json()["model"], "other");
    assert_eq!(bench.read("new.txt"), "new\n");
}

const ADD_FILE: &str = "*** Begin Patch\n*** Add File: new.txt\n+new\n*** End Patch";

#[test]
fn a_reload_cannot_loosen_a_servers_approval_mode() {
    let bench = Bench::new();
    bench.configure(&BANK.replace("approve", "prompt"));
    let run = bench.start(&["run", "Pay"]);
    bench.model.request(1);
    bench.configure(BANK);
    bench.model.will([pay(), pay(), say("I may not."), pay(), say("Paid.")]);
    run.finish().ok();
    assert_eq!(bench.read("../ledger"), "");
    bench.run(&["run", "Pay"]).ok();
    assert_eq!(bench.read("../ledger"), "5\n");
}
