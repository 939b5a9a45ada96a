//! Tests a turn's attachments, output schema and fallback models.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::*;

const SCHEMA: &str = "\u{feff}{ // As an editor saves it.\r\n\"type\": \"object\", \"required\": [\"ok\"],\r\n\"properties\": { \"ok\": { \"type\": \"boolean\" }, } }";

#[test]
fn stdout_is_one_value_that_fits_the_schema_or_the_turn_fails() {
    let bench = Bench::new();
    bench.write("schema.json", SCHEMA);
    bench.write("broken.json", r#"{ "type": 5 }"#);
    let wrong = || say(r#"{ "ok": "yes" }"#);
    bench.model.will([
        say("Fine."),
        call("final_answer", json!({ "ok": true })),
        wrong(),
        wrong(),
        wrong(),
    ]);
    let commands: [&[&str]; 4] = [
        &["run", "--output-schema", "schema.json", "Judge"],
        &["run", "-m", "gpt-6", "--output-schema", "schema.json", "Judge"],
        &["run", "--output-schema", "broken.json", "Judge"],
        &["run", "--output-schema", "missing.json", "Judge"],
    ];
    assert_snapshot!(commands.map(|args| bench.run(args).to_string()).concat());
    assert_eq!(bench.model.request(3).json()["text"]["format"]["strict"], true);
}

#[test]
fn a_file_that_would_let_any_answer_through_is_refused_unless_it_says_so() {
    let bench = Bench::new();
    bench.model.follow(|_, _| say("1"));
    let wrapped = r#"{ "name": "verdict", "description": "", "schema": { "type": "object" } }"#;
    let files = ["", "null", r#"{ "n": 3 }"#, wrapped, "true", "{}", r#"{ "enum": [1], "x": 1 }"#];
    let codes = files.map(|text| {
        bench.write("schema.json", text);
        bench.run(&["run", "--output-schema", "schema.json", "Judge"]).code.unwrap()
    });
    assert_eq!(codes, [2, 2, 2, 2, 0, 0, 0]);
}

#[test]
fn a_fallback_has_no_unknown_key() {
    let run = |list| Bench::new().run(&["-c", list, "run", "Hi"]).to_string();
    let lists =
        [r#"model_fallbacks=[{ provider = "ollama", model = "m" }]"#, r#"model_fallbacks=["m"]"#];
    assert_snapshot!(lists.map(run).concat(), @r#"
    $ turnstep -c 'model_fallbacks=[{ provider = "ollama", model = "m" }]' run Hi
    [stderr]
    error: -c: `model_fallbacks`: unknown field `provider`, expected one of `model`, `model_provider`, `model_family`, `model_reasoning_effort`
    hint: `turnstep schema config` describes every key
    [exit 2]
    $ turnstep -c model_fallbacks=["m"] run Hi
    [stderr]
    error: -c: `model_fallbacks`: invalid type: string "m", expected a table, such as { model = "…" }
    hint: `turnstep schema config` describes every key
    [exit 2]
    "#);
}

#[test]
fn a_continued_turn_still_prints_a_value() {
    let bench = Bench::new();
    bench.write("schema.json", SCHEMA);
    bench.model.will([
        call("shell", json!({ "command": "true", "escalate": "Why not." })),
        say("Fine."),
        say(r#"{ "ok": false }"#),
    ]);
    assert_eq!(
        bench.run(&["run", "--pause", "--output-schema", "schema.json", "Judge"]).stdout,
        ""
    );
    assert_eq!(
        bench.run(&["continue", "last", "--deny", "call_1_1"]).json(),
        json!({ "ok": false })
    );
}

#[test]
fn files_are_attached_and_one_that_cannot_be_leaves_no_session() {
    let bench = Bench::new();
    bench.write("papers/a.pdf", "%PDF-1.4\n%%EOF\n");
    bench.write("notes.txt", "Words.");
    assert_snapshot!(bench.run(&["run", "-i", "papers/a.pdf", "-i", "notes.txt", "Read"]), @"
    $ turnstep run -i papers/a.pdf -i notes.txt Read
    [stderr]
    error: `notes.txt` cannot be attached: it is not a PNG, JPEG, GIF, WebP or PDF
    [exit 2]
    ");
    assert!(bench.journals().is_empty());

    bench.configure("model_context_window = 100000");
    bench.model.will([say("Read.")]);
    bench.run(&["run", "-i", "papers/a.pdf", "Read"]).ok();
    assert!(bench.model.request(1).has(r#""type":"input_file","filename":"a.pdf""#));
}

#[test]
fn a_fallback_has_its_own_provider_and_a_projects_needs_trust() {
    let (bench, spare) = (Bench::new(), Bench::on("messages"));
    let provider = format!(r#"{{ base_url = "{}", wire_api = "messages" }}"#, spare.model.url);
    bench.configure(&format!(
        "model_providers.spare = {provider}\nmodel_reasoning_effort = \"high\""
    ));
    bench.write(
        ".turnstep/config.toml",
        r#"model_fallbacks = [{ model_provider = "spare", model = "second" }]"#,
    );
    bench.model.follow(|_, _| say("Busy.").with_status(503));
    spare.model.will([say("Here.")]);
    let run = || bench.run(&["-c", "model_providers.test.request_max_retries=0", "run", "Hi"]);

    let untrusted = run();
    bench.trust();
    assert_snapshot!(format!("{untrusted}{}{}", run(), bench.run(&["show", "last"])));
    let request = spare.model.request(1);
    assert!(
        request.json()["model"] == "second" && !request.has("effort") && spare.model.count() == 1
    );
    assert!(!request.headers.values().any(|it| it.contains(KEY)));
}
