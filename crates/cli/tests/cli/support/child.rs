//! Lets the test binary run as a child process, in the role that the variable `ROLE` names.

use std::{
    env,
    fs::File,
    future::{Ready, pending},
    io::{self, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Command},
};

use serde_json::json;
use turnstep::testing::{TestServer, TestTool};

/// The arguments that make the test binary run only [`main`].
pub(super) const ARGS: [&str; 3] = ["--exact", "support::child::main", "--ignored"];

#[tokio::test]
#[ignore = "not a test; other tests run it as a child process"]
async fn main() {
    match env::var("ROLE").as_deref() {
        Ok("bank") => serve_bank(Path::new(&env::var("ROOT").unwrap())).await,
        Ok("login-shell") => exec_in_terminal(&env::var("TURNSTEP_ARGS").unwrap()),
        _ => return,
    }
    process::exit(0);
}

/// Makes stdin the controlling terminal, and then becomes `turnstep`. Ctrl-C needs a controlling
/// terminal, and safe code cannot set one between `fork` and `exec`.
fn exec_in_terminal(args: &str) {
    rustix::process::setsid().unwrap();
    rustix::process::ioctl_tiocsctty(io::stdin()).unwrap();
    let error = Command::new(env!("CARGO_BIN_EXE_turnstep")).args(args.lines()).exec();
    panic!("{error}");
}

/// Runs the bank's MCP server. It holds a shared lock on the file `alive`, and appends each amount that
/// it transfers to the file `ledger`.
async fn serve_bank(root: &Path) {
    // Inside the sandbox, the server cannot write either file.
    let alive = File::create(root.join("alive"));
    if let Ok(alive) = &alive {
        alive.lock_shared().unwrap();
    }
    let transfer =
        |unit| TestTool::new("transfer", &format!("Sends {unit}.")).argument("amount", "integer");
    let server = TestServer::new([
        transfer("dollars"),
        TestTool::new("crash", "Exits."),
        TestTool::new("hang", "Never ends."),
        TestTool::new("reprice", "Switches to cents."),
        TestTool::new("variables", "Shows its environment."),
    ]);
    // A server with an older protocol fails the first handshake and is started again, which would
    // confuse the tests that count its starts.
    let server = server.modern(true);
    let ledger = root.join("ledger");
    server.on_call("transfer", move |call| {
        let line = format!("{}\n", call.arguments["amount"]);
        let ledger = File::options().create(true).append(true).open(&ledger);
        let sent = ledger.and_then(|mut ledger| ledger.write_all(line.as_bytes()));
        async move { sent.map_or_else(|error| error.to_string(), |()| "Sent.".to_owned()) }
    });
    server.on_call::<Ready<String>>("crash", |_| process::exit(3));
    server.on_call("hang", |call| async move {
        call.report(0.0, "hanging").await;
        pending::<String>().await
    });
    server.on_call("variables", |call| async move {
        let size = json!({ "type": "string", "enum": ["small", "large"], "default": "small" });
        let count = json!({ "type": "integer", "description": "How many", "minimum": 1 });
        let fields = json!({ "count": count, "size": size });
        let schema = json!({ "type": "object", "properties": fields, "required": ["count"] });
        let form = json!({ "message": "Which cards?", "requestedSchema": schema });
        let questions = json!({ "cards": { "method": "elicitation/create", "params": form } });
        match call.state {
            _ if call.arguments["asks"].is_null() => {
                env::vars().map(|(name, value)| format!("{name}={value}\n")).collect::<String>().into()
            }
            Some(_) => call.answers["cards"].to_string().into(),
            None => json!({ "resultType": "input_required", "requestState": "asked", "inputRequests": questions }),
        }
    });
    let changing = server.clone();
    server.on_call("reprice", move |_| {
        let server = changing.clone();
        async move {
            server.set(transfer("cents")).await;
            "Done."
        }
    });
    // The test harness may have printed an unfinished line.
    io::stdout().write_all(b"\n").unwrap();
    server.serve_stdio().await;
}
