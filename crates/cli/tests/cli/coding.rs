//! Tests a whole coding task with the built-in tools.

use serde_json::json;

use crate::support::{Bench, WIRES, call, say};

const PATCH: &str = "*** Begin Patch
*** Update File: sum.sh
-echo $(($1 - $2))
+echo $(($1 + $2))
*** End Patch";

#[test]
fn the_first_request_is_small() {
    for (wire, model) in [("responses", "gpt-6.1-sol"), ("messages", "claude-opus-5-6")] {
        for (code_mode, limit) in [("code_mode=off", 4_800), ("code_mode=auto", 5_600)] {
            let bench = Bench::on(wire);
            bench.model.will([say("Hello.")]);
            bench.run(&["run", "-m", model, "-c", code_mode, "Hello."]).ok();
            let bytes = bench.model.request(1).body.len();
            assert!(bytes <= limit, "{model} is sent {bytes} bytes with {code_mode}");
        }
    }
}

#[test]
#[ignore = "needs git"]
fn a_model_fixes_a_failing_test() {
    for wire in WIRES {
        let bench = Bench::on(wire);
        // On a kernel with no sandbox, each command would otherwise need approval.
        bench.configure("sandbox_mode = \"danger-full-access\"");
        bench.write("sum.sh", "echo $(($1 - $2))\n");
        bench.write(
            "test.sh",
            "echo ran > test.log\n[ $(sh sum.sh 2 3) = 5 ] && echo ok > report\n",
        );
        bench.write(".gitignore", "*.log\n");
        bench.shell("git init -q -b trunk && git add . && ! sh test.sh").ok();

        let fix = match wire {
            "responses" => call("apply_patch", json!({ "input": PATCH })),
            _ => call(
                "edit_file",
                json!({ "path": "sum.sh", "old_string": "$1 - ", "new_string": "$1 + " }),
            ),
        };
        let shell = |command| call("shell", json!({ "command": command }));
        bench.model.will([call("read_file", json!({ "path": "sum.sh" })), fix]);
        bench.model.will([shell("sh test.sh"), shell("git diff --stat"), say("Fixed.")]);
        assert_eq!(bench.run(&["run", "Fix the test"]).ok().stdout, "Fixed.\n");

        let requests = bench.model.requests();
        let news: Vec<_> = requests.iter().map(|request| request.news()).collect();
        assert!(news[0].contains("trunk"), "{news:#?}");
        assert!(news[2].contains("sum.sh") && news[3].contains("report"), "{news:#?}");
        assert!(!news[3].contains("sum.sh") && !news[3].contains("test.log"), "{news:#?}");
        assert_eq!([&news[1], &news[4]], ["", ""]);
        let results = requests[4].results();
        assert!(results[0].contains("$1 - $2") && results[3].contains("1 file changed"));
        assert_eq!(bench.read("report"), "ok\n");
    }
}
