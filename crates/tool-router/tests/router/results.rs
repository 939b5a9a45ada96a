//! What the model sees of a long result, and how it reads the rest.

use std::sync::Arc;

use insta::assert_snapshot;
use parking_lot::Mutex;
use proptest::prelude::*;
use serde_json::{Value, json};
use tool_router::{CallObserver, ResultStore, Router, Tool, read_result};
use turn_core::{CallContext, CallScope, Capabilities, ToolCall, Turn, async_trait};

use crate::seeded;

const VIEW_BYTES: usize = 1024;

/// Keeps the last long text.
#[derive(Clone, Default)]
struct Store(Arc<Mutex<Option<Arc<String>>>>);

#[async_trait]
impl CallObserver for Store {
    fn context(&self, _: &ToolCall, context: CallContext) -> CallContext {
        context.with_extension(Arc::new(self.clone()) as Arc<dyn ResultStore>)
    }

    fn keep_whole_text(&self, text: Arc<String>) -> Option<u64> {
        assert!(self.0.lock().replace(text).is_none(), "a page of read_result was cut");
        Some(0)
    }
}

#[async_trait]
impl ResultStore for Store {
    async fn read(&self, _: &str) -> Result<Arc<String>, String> {
        self.0.lock().clone().ok_or_else(|| "It was not cut.".to_owned())
    }
}

/// The result of a tool that has returned some text.
struct Shown {
    view: String,
    router: Router,
    scope: CallScope,
    store: Store,
}

impl Shown {
    fn new(text: &str) -> Self {
        let text = text.to_owned();
        let tool = Tool::typed("list", "", move |(), _| std::future::ready(text.clone()));
        let mut capabilities = Capabilities::default();
        capabilities.tool_output_token_limit = Some(VIEW_BYTES / Capabilities::BYTES_PER_TOKEN);
        let router = Router::new([tool, read_result()], &capabilities);
        let scope = CallScope::new(Turn::builder().model("model", capabilities).build());
        let mut shown = Self { view: String::new(), router, scope, store: Store::default() };
        shown.view = shown.call("list", json!({}));
        shown
    }

    fn call(&self, tool: &str, arguments: Value) -> String {
        let call = ToolCall::new("c1", tool, arguments);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(self.router.run([&call], &self.scope, &self.store))[0].output.to_text()
    }

    fn read(&self, offset: usize, pattern: &str) -> String {
        self.call("read_result", json!({ "call_id": "c1", "offset": offset, "pattern": pattern }))
    }
}

fn next_offset(page: &str) -> Option<usize> {
    page.rsplit_once("Continue with offset ")?.1.strip_suffix(".]")?.parse().ok()
}

fn numbered_lines() -> String {
    (0..1000).map(|number| format!("line {number:03} {}\n", "-".repeat(60))).collect()
}

#[test]
fn the_view_has_whole_lines_and_says_how_to_read_the_rest() {
    let shown = Shown::new(&numbered_lines());
    assert_snapshot!(shown.view.replace('-', ""), @r#"
    line 000 
    line 001 
    line 002 
    line 003 
    line 004 
    line 005 
    [... Bytes 420 to 69580 are not shown. Call read_result with call_id "c1", and offset 420 or a pattern. ...]
    line 994 
    line 995 
    line 996 
    line 997 
    line 998 
    line 999
    "#);
    assert!(shown.read(420, "").starts_with("line 006 "));
}

#[test]
fn a_search_returns_every_matching_line_across_its_pages() {
    let shown = Shown::new(&numbered_lines());
    assert_snapshot!(shown.read(0, r"^line 5[01]0 -+$").replace('-', ""), @"
    35000: line 500 
    35700: line 510 
    [There are no more matches. Each number is an offset.]
    ");
    assert_eq!(shown.read(0, "absent"), "No line matches.");
    assert!(shown.read(0, "(").starts_with("The pattern cannot be used"));
    assert!(shown.read(70_000, "").starts_with("The offset is past the end."));

    let (mut offset, mut found) = (Some(0), 0);
    while let Some(page) = offset.map(|offset| shown.read(offset, "7 ")) {
        found += page.matches(": line ").count();
        offset = next_offset(&page);
    }
    assert_eq!(found, 100);
}

#[test]
fn a_search_in_one_long_line_returns_excerpts() {
    let records: Vec<Value> =
        (0..5000).map(|id| json!({ "id": id, "name": format!("é{id}") })).collect();
    let found = Shown::new(&Value::from(records).to_string()).read(0, r#""id":(1234|4321),"#);
    assert!(
        found.contains("é1234") && found.contains("é4321") && found.lines().count() == 3,
        "{found}"
    );
}

#[test]
fn a_search_can_show_the_lines_around_a_match() {
    let shown = Shown::new(&numbered_lines());
    let search = |pattern| {
        let arguments = json!({ "call_id": "c1", "pattern": pattern, "context": 1 });
        shown.call("read_result", arguments).replace(" -", "").replace('-', "")
    };
    assert_snapshot!(search("line (000|500|999)"), @"
    0: line 000
    line 001
    34930: line 499
    line 500
    line 501
    69860: line 998
    line 999
    [There are no more matches. Each number is an offset.]
    ");
    assert!(search(r"500.*\n").contains("A pattern cannot span lines"));
}

#[test]
fn a_match_is_found_wherever_it_lies_in_a_very_long_line() {
    for offset in [0, 32 * 1024 - 3, 64 * 1024 - 3, 200_000] {
        let line = format!("{}needle{}end\r\nlast", "a".repeat(offset), "é".repeat(100_000));
        let shown = Shown::new(&line);
        assert_eq!(shown.read(0, "needle").matches("needle").count(), 1, "{offset}");
        assert_eq!(shown.read(0, "(é|end)$").lines().count(), 2, "only the line's end is one");
    }
}

#[test]
fn json_that_fits_without_its_indentation_is_not_cut() {
    let item = r#"{"a b": "say \" \\", "n": 123456789012345678901234567890.10}"#;
    let indented = format!("[\n{}\n]", vec![format!("{:200}{item}", ""); 10].join(",\n"));
    let compact = format!(
        "[{}]",
        [r#"{"a b":"say \" \\","n":123456789012345678901234567890.10}"#; 10].join(",")
    );
    assert_eq!(Shown::new(&indented).view, compact);
    let with_text = format!("[resource a]\n[ 1 ] b\n{indented}\n{{\n}}\n[A  note.]\n");
    assert_eq!(
        Shown::new(&with_text).view,
        format!("[resource a]\n[ 1 ] b\n{compact}\n{{}}\n[A  note.]\n")
    );

    let broken = indented.trim_end_matches(']');
    assert!(Shown::new(broken).view.contains("are not shown"));
    assert_eq!(Shown::new("{ \"short\": 1 }").view, "{ \"short\": 1 }");
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn the_pages_add_up_to_the_whole_text(lines in prop::collection::vec("[aé天🦀]{1,600}", 8..20)) {
        let whole = lines.join("\n");
        prop_assume!(whole.len() > VIEW_BYTES);
        let shown = Shown::new(&whole);
        prop_assert!(shown.view.len() <= VIEW_BYTES);

        let (mut offset, mut read) = (Some(0), String::new());
        while let Some(page) = offset.map(|offset| shown.read(offset, "")) {
            read += page.rsplit_once("\n[Bytes ").unwrap().0;
            offset = next_offset(&page);
        }
        prop_assert_eq!(read, whole);
    }
}
