//! Renders each tool call as one line, and its result as a line that can be matched to it.

use std::collections::HashMap;

use turnstep::{Event, FileEdit, UiData, exec::Outline};

use super::{
    BAD, DIM, PLAIN, excerpt,
    format::cut_middle,
    one_line,
    output::sanitize,
    style::{StyledLine, diff_style},
};

/// How much of each file's diff is shown. `show --full` prints the rest.
const MAX_DIFF_LINES: usize = 60;
const MAX_DIFF_LINE_BYTES: usize = 320;
const MAX_PATH_CHARS: usize = 160;
/// How much of an unfinished line of progress is kept. No terminal shows more on one row.
const MAX_OPEN_LINE_BYTES: usize = 1024;

/// How many diffs follow the result of a command, which can change any number of files.
const MAX_COMMAND_DIFFS: usize = 5;

/// How much is shown of a text that a tool returns for the user alone.
const MAX_UI_DATA_LINES: usize = 40;

/// How much of a script's code is shown. `show --full` prints the rest.
const MAX_SCRIPT_LINES: usize = 12;
/// How many of a script's first calls are shown. Of its later calls, up to this many that fail are
/// shown too, and up to this many that change files.
const MAX_SCRIPT_CALLS: usize = 10;

/// The tools that run commands. The first line of their result is a headline, and their progress is
/// the command's output. The rest of the result may hold advice for the model, so it is not shown.
const COMMAND_TOOLS: [&str; 2] = ["shell", "job"];

/// The ids of the calls that a call runs inside, outermost first, followed by its own id.
type CallPath = Vec<String>;

/// Tracks the calls of one turn.
#[derive(Default)]
pub(super) struct Calls {
    running: HashMap<CallPath, RunningCall>,
    /// The call that has just started, if no other call has started or finished since.
    newest: Option<CallPath>,
}

struct RunningCall {
    outline: Outline,
    /// The start of the line that its progress has not finished yet.
    open_line: String,
    /// The last line of its progress that was not blank.
    last_line: Option<String>,
    /// The first line of its progress that mentions an error.
    first_error: Option<String>,
    /// The calls of its script, if it runs one.
    script_calls: ScriptCounts,
}

#[derive(Default)]
struct ScriptCounts {
    started: usize,
    failed: usize,
    /// How many calls after the first few have failed, and how many have changed files.
    late_failures: usize,
    late_edits: usize,
}

impl Calls {
    /// Returns the lines to show for `event`, in a terminal that is `width` columns wide.
    pub(super) fn render(&mut self, event: &Event, width: usize) -> Vec<StyledLine> {
        self.render_inside(&[], event, width)
    }

    fn render_inside(
        &mut self,
        parents: &[String],
        event: &Event,
        width: usize,
    ) -> Vec<StyledLine> {
        let path_of = |id: &String| [parents, std::slice::from_ref(id)].concat();
        // This leaves room for the indent, the arrow and an ellipsis.
        let text_width = width.saturating_sub(6);
        match event {
            Event::CallStarted { id, name, arguments } => {
                let outline = Outline::of(name, arguments);
                let lines = opening_lines(&outline, text_width);
                let call = RunningCall {
                    outline,
                    open_line: String::new(),
                    last_line: None,
                    first_error: None,
                    script_calls: ScriptCounts::default(),
                };
                self.running.insert(path_of(id), call);
                self.newest = Some(path_of(id));
                lines
            }
            Event::CallProgress { id, message: Some(message), .. } => {
                if let Some(call) = self.running.get_mut(&path_of(id)) {
                    call.add_progress(message);
                }
                Vec::new()
            }
            Event::CallFinished { id, name, output, whole_bytes, is_error, edits } => {
                let (whole_bytes, is_error) = (*whole_bytes, *is_error);
                let result = CallResult { id, name, output, whole_bytes, is_error, edits };
                self.finish(path_of(id), &result, text_width)
            }
            Event::ProviderCall { name, arguments, .. } => {
                opening_lines(&Outline::of(name, arguments), text_width)
            }
            Event::UiData { kind, data, .. } => {
                let text = UiData::describe(kind, data);
                let lines = excerpt(&sanitize(&text), MAX_UI_DATA_LINES).into_iter();
                lines
                    .map(|line| (PLAIN, format!("  {}", cut_middle(&line, MAX_DIFF_LINE_BYTES))))
                    .collect()
            }
            Event::Child { id, event } => {
                let lines = self.render_inside(&path_of(id), event, width.saturating_sub(2));
                let outer = self.running.get_mut(&path_of(id));
                if outer.is_some_and(|outer| outer.folds(event)) {
                    self.newest = None;
                    return Vec::new();
                }
                lines.into_iter().map(|(style, line)| (style, format!("  {line}"))).collect()
            }
            _ => Vec::new(),
        }
    }

    fn finish(&mut self, path: CallPath, result: &CallResult<'_>, width: usize) -> Vec<StyledLine> {
        let call = self.running.remove(&path);
        let is_newest = self.newest.take().as_ref() == Some(&path);
        let is_alone = self.running.keys().all(|other| path.starts_with(other));

        // The diffs name their files, and say everything that a file tool's result does.
        let is_edit = matches!(call, Some(RunningCall { outline: Outline::Edit(_), .. }));
        if is_edit && !result.is_error && !result.edits.is_empty() {
            return result.edits.iter().flat_map(diff_lines).collect();
        }

        let label = match &call {
            Some(_) if is_newest && is_alone => String::new(),
            Some(RunningCall { outline: Outline::Script(_), .. }) => "script: ".to_owned(),
            Some(call) => cut_middle(&title(&call.outline), width / 2) + ": ",
            // The call was refused or cancelled before it started, so it has no line of its own.
            None => {
                one_line(&sanitize(&format!("{} ({})", result.name, result.id)), width / 2) + ": "
            }
        };
        let summary = result.summary(call.as_ref(), width.saturating_sub(label.chars().count()));
        let (style, mark) = if result.is_error { (BAD, '✗') } else { (DIM, '←') };

        let mut lines = Vec::new();
        if let Some(ScriptCounts { started, failed, .. }) = call.map(|call| call.script_calls)
            && started > MAX_SCRIPT_CALLS
        {
            let (style, failures) = match failed {
                0 => (DIM, String::new()),
                _ => (BAD, format!(", of which {failed} failed")),
            };
            let note =
                format!("  … {started} calls{failures}; `turnstep show last --full` lists them");
            lines.push((style, note));
        }
        lines.push((style, format!("  {mark} {label}{summary}")));
        if let Some(whole_bytes) = result.whole_bytes {
            let [shown, whole] =
                [result.output.len(), whole_bytes].map(|bytes| bytes.div_ceil(1000));
            let note = format!("    the model sees {shown} of {whole} kB, and can read the rest");
            lines.push((DIM, note));
        }
        lines.extend(result.edits.iter().take(MAX_COMMAND_DIFFS).flat_map(diff_lines));
        if result.edits.len() > MAX_COMMAND_DIFFS {
            let note = "  ← and more files; `/diff` or `turnstep changes` shows them all";
            lines.push((DIM, note.to_owned()));
        }
        lines
    }
}

impl RunningCall {
    /// Counts an event from inside this call, and returns whether it is left out because the call is a
    /// script that has made many calls.
    fn folds(&mut self, event: &Event) -> bool {
        if !matches!(self.outline, Outline::Script(_)) {
            return false;
        }
        let calls = &mut self.script_calls;
        // The id of a script's call is its number.
        let is_late = |id: &str| id.parse().is_ok_and(|number: usize| number > MAX_SCRIPT_CALLS);
        match event {
            Event::CallStarted { id, .. } => {
                calls.started += 1;
                is_late(id)
            }
            Event::CallFinished { id, is_error, edits, .. } => {
                calls.failed += usize::from(*is_error);
                let count = match (is_late(id), is_error) {
                    (false, _) => return false,
                    (true, true) => &mut calls.late_failures,
                    (true, false) if edits.is_empty() => return true,
                    (true, false) => &mut calls.late_edits,
                };
                *count += 1;
                *count > MAX_SCRIPT_CALLS
            }
            Event::Child { id, .. } | Event::UiData { id, .. } => is_late(id),
            _ => false,
        }
    }

    fn add_progress(&mut self, message: &str) {
        // A line may arrive in several pieces.
        let message = &(std::mem::take(&mut self.open_line) + message);
        let open_line = message.rsplit('\n').next().unwrap_or_default();
        open_line[..open_line.floor_char_boundary(MAX_OPEN_LINE_BYTES)]
            .clone_into(&mut self.open_line);

        if self.first_error.is_none() {
            let mut finished_lines =
                message.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let error = finished_lines.find(|line| line.to_ascii_lowercase().contains("error"));
            self.first_error = error.map(str::to_owned);
        }
        if let Some(line) = last_line(message) {
            self.last_line = Some(line.to_owned());
        }
    }

    /// Returns the line of the command's output that most likely says how it went.
    fn key_line(&self, has_failed: bool) -> Option<&str> {
        match &self.first_error {
            Some(error) if has_failed => Some(error),
            _ => self.last_line.as_deref(),
        }
    }
}

struct CallResult<'a> {
    id: &'a str,
    name: &'a str,
    /// The text that the model receives.
    output: &'a str,
    /// The size of the whole text, if `output` is only a part of it.
    whole_bytes: Option<usize>,
    is_error: bool,
    edits: &'a [FileEdit],
}

impl CallResult<'_> {
    /// Says what happened in about `width` characters, without the advice that is meant for the model.
    fn summary(&self, call: Option<&RunningCall>, width: usize) -> String {
        let output = sanitize(self.output);
        let line_count = output.lines().count();
        let is_read = matches!(call, Some(RunningCall { outline: Outline::Read(_), .. }));

        if COMMAND_TOOLS.contains(&self.name) {
            let headline = first_sentence(output.lines().next().unwrap_or_default());
            match call.and_then(|call| call.key_line(self.is_error)) {
                Some(line) => one_line(&format!("{headline} · {}", sanitize(line)), width),
                None => one_line(headline, width),
            }
        } else if self.is_error {
            one_line(first_sentence(&output), width)
        } else if is_read && let Some(note) = closing_note(&output) {
            one_line(first_sentence(note), width)
        } else if is_read {
            format!("{line_count} {}", if line_count == 1 { "line" } else { "lines" })
        } else if line_count > 2 {
            let count = format!(" ({line_count} lines)");
            one_line(&output, width.saturating_sub(count.len())) + &count
        } else {
            one_line(&output, width)
        }
    }
}

/// Returns the last line of `text` that is not blank.
pub(super) fn last_line(text: &str) -> Option<&str> {
    text.rsplit(['\r', '\n']).find(|line| !line.trim().is_empty())
}

/// Returns the lines that announce a call. A script's code keeps its own lines.
fn opening_lines(outline: &Outline, width: usize) -> Vec<StyledLine> {
    let Outline::Script(code) = outline else {
        return vec![(PLAIN, format!("→ {}", one_line(&title(outline), width)))];
    };
    let code = excerpt(code.trim(), MAX_SCRIPT_LINES).into_iter().map(|line| {
        let line = sanitize(&line);
        let indent = line.chars().take_while(|c| c.is_whitespace()).count().min(width / 2);
        (DIM, format!("  | {:indent$}{}", "", one_line(&line, width - indent)))
    });
    [(PLAIN, "→ script".to_owned())].into_iter().chain(code).collect()
}

/// Returns the call as sanitized text on one line.
fn title(outline: &Outline) -> String {
    let text = sanitize(outline.to_string().trim()).replace('\n', " ⏎ ");
    one_line(&text, usize::MAX)
}

/// Returns the first sentence of a message. That one says what happened, and any further ones tell
/// the model what to do about it.
fn first_sentence(message: &str) -> &str {
    for (index, _) in message.match_indices('.') {
        let (sentence, rest) = message.split_at(index + 1);
        let next_word_is_capitalized = rest.trim_start().starts_with(char::is_uppercase);
        if rest.starts_with('\n') || rest.starts_with(' ') && next_word_is_capitalized {
            return sentence;
        }
    }
    message
}

/// Returns the note in square brackets that `read_file` puts after a part of a file. A line of the
/// file itself is never mistaken for it, because those all end with a newline.
fn closing_note(output: &str) -> Option<&str> {
    output.rsplit('\n').next()?.strip_prefix('[')?.strip_suffix(']')
}

fn diff_lines(FileEdit { path, change, diff, .. }: &FileEdit) -> Vec<StyledLine> {
    let path = one_line(&sanitize(path), MAX_PATH_CHARS);
    let mut lines = vec![(DIM, format!("  ← {change:?} {path}"))];
    for line in excerpt(diff, MAX_DIFF_LINES) {
        let line = sanitize(&line);
        let (kept, cut) = line.split_at(line.floor_char_boundary(MAX_DIFF_LINE_BYTES));
        let ellipsis = if cut.is_empty() { "" } else { "…" };
        lines.push((diff_style(&line), format!("    {kept}{ellipsis}")));
    }
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use turnstep::{Session, testing::ScriptedModel};

    use super::*;

    fn render(events: impl IntoIterator<Item = Event>) -> String {
        let mut calls = Calls::default();
        let lines = events.into_iter().flat_map(|event| calls.render(&event, 80));
        lines.map(|(_, line)| line + "\n").collect()
    }

    fn started(id: &str, name: &str, arguments: Value) -> Event {
        Event::CallStarted { id: id.into(), name: name.into(), arguments: arguments.to_string() }
    }

    fn printed(id: &str, text: &str) -> Event {
        Event::CallProgress { id: id.into(), message: Some(text.into()), done: None, total: None }
    }

    fn finished(id: &str, name: &str, result: Result<&str, &str>) -> Event {
        let (Ok(output) | Err(output)) = result;
        let (id, name, output) = (id.into(), name.into(), output.into());
        let is_error = result.is_err();
        Event::CallFinished { id, name, output, whole_bytes: None, is_error, edits: Vec::new() }
    }

    #[test]
    fn a_result_names_its_call_unless_that_ran_alone() {
        let command = |end| json!({ "command": format!("cd {} && {end}", "folder/".repeat(6)) });
        let events = [
            started("1", "shell", command("make")),
            started("2", "shell", command("make test")),
            printed("1", "built\n"),
            printed("2", "error: no"),
            printed("2", " rule\nstopping\n"),
            finished("2", "shell", Err("Exit status: 2\nerror: no rule\nstopping\nCall again.")),
            finished("1", "shell", Ok("Still running as job 2.\nbuilt\nUse `job` to wait.")),
            started("3", "search", json!({})),
            finished("3", "search", Ok("{\n  \"hits\": 0\n}")),
            finished("4", "search", Err("The call was not run. Ask the user.")),
        ];
        insta::assert_snapshot!(render(events), @r#"
        → $ cd folder/folder/folder/folder/folder/folder/ && make
        → $ cd folder/folder/folder/folder/folder/folder/ && make test
          ✗ $ cd folder/folder…lder/ && make test: Exit status: 2 · error: no rule
          ← $ cd folder/folder…er/folder/ && make: Still running as job 2. · built
        → search {}
          ← { "hits": 0 } (3 lines)
          ✗ search (4): The call was not run.
        "#);
    }

    #[test]
    fn a_script_shows_its_first_calls_and_any_that_fail() {
        let inside = |event| Event::Child { id: "s".into(), event: Box::new(event) };
        let code = "for (const id of ids) {\n  await tools.mark({id})\n}";
        let mut events = vec![started("s", "exec", json!({ "code": code }))];
        for id in (1..=100).map(|number| number.to_string()) {
            let result = if id == "57" { Err("No such record.") } else { Ok("ok") };
            events.push(inside(started(&id, "mark", json!({ "id": id }))));
            events.push(inside(finished(&id, "mark", result)));
        }
        events.push(finished("s", "exec", Ok("99 marked")));
        insta::assert_snapshot!(render(events), @r#"
        → script
          | for (const id of ids) {
          |   await tools.mark({id})
          | }
          → mark {"id":"1"}
            ← ok
          → mark {"id":"2"}
            ← ok
          → mark {"id":"3"}
            ← ok
          → mark {"id":"4"}
            ← ok
          → mark {"id":"5"}
            ← ok
          → mark {"id":"6"}
            ← ok
          → mark {"id":"7"}
            ← ok
          → mark {"id":"8"}
            ← ok
          → mark {"id":"9"}
            ← ok
          → mark {"id":"10"}
            ← ok
            ✗ mark {"id":"57"}: No such record.
          … 100 calls, of which 1 failed; `turnstep show last --full` lists them
          ← script: 99 marked
        "#);
    }

    #[tokio::test]
    async fn the_calls_of_a_child_agent_are_indented_under_its_call() {
        let child = ScriptedModel::new().call("missing", json!({})).say("Nothing found.");
        let child = Session::builder(child).into_tool("helper", "Helps.").unwrap();
        let parent = ScriptedModel::new().call("helper", json!({ "task": "Look" })).say("Done.");
        let session = Session::builder(parent).tool(child).build().await.unwrap();
        let mut turn = session.prompt("Go");
        let mut events = Vec::new();
        while let Some(event) = turn.next_event().await {
            events.push(event);
        }
        insta::assert_snapshot!(render(events), @r#"
        → helper {"task":"Look"}
          → missing {}
            ✗ The call was not run: there is no tool named `missing`.
          ← helper {"task":"Look"}: Nothing found.
        "#);
    }
}
