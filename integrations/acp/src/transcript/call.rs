use std::path::Path;

use agent_client_protocol::v1::schema::{
    SessionUpdate, ToolCall, ToolCallContent, ToolCallLocation, ToolCallStatus, ToolCallUpdate,
    ToolCallUpdateFields, ToolKind,
};
use serde_json::Value;
use turnstep::{FileEdit, exec::Outline};

use super::{
    diff,
    text::{fenced, one_line},
};

const MAX_TITLE_CHARS: usize = 200;
/// Each update repeats all of a call's content, so one that runs shows only the end of its output.
const MAX_PROGRESS_BYTES: usize = 4096;
/// How many of a script's calls are shown. A later one is shown only if it asks, fails, changes files
/// or has data for the user.
const MAX_SCRIPT_CALLS: usize = 20;

/// A tool call that the editor has been told of.
pub(super) struct Call {
    shown: ToolCall,
    /// Whether its paths are the editor's too, as a remote environment's are not.
    is_local: bool,
    progress: String,
    /// The script that the call runs, if it runs one.
    script: Option<Script>,
}

struct Script {
    code: String,
    /// How many calls it has made.
    calls: usize,
}

impl Call {
    pub(super) fn new(id: String, name: &str, arguments: &str, cwd: &Path) -> Self {
        let input: Option<Value> = serde_json::from_str(arguments).ok();
        let environment = input.as_ref().and_then(|input| input["environment"].as_str());
        let is_local = matches!(environment, None | Some("" | "local"));
        let outline = Outline::of(name, arguments);
        let title = one_line(&outline.to_string(), MAX_TITLE_CHARS);
        let script = match &outline {
            Outline::Script(code) => Some(Script { code: code.trim().to_owned(), calls: 0 }),
            _ => None,
        };
        let (kind, paths) = match outline {
            Outline::Run(_) | Outline::Job(_) | Outline::Script(_) => (ToolKind::Execute, vec![]),
            Outline::Read(path) => (ToolKind::Read, vec![path]),
            Outline::Edit(paths) => (ToolKind::Edit, paths),
            _ => (ToolKind::Other, vec![]),
        };
        let locate = |path: &String| cwd.join(path.strip_prefix("local: ").unwrap_or(path));
        let locations = paths.iter().filter(|_| is_local).map(locate).map(ToolCallLocation::new);
        let shown = ToolCall::new(id, title).name(name.to_owned()).kind(kind).raw_input(input);
        let shown = shown.locations(locations.collect()).status(ToolCallStatus::InProgress);
        let shown = shown.content(script.iter().map(Script::content).collect());
        Self { shown, is_local, progress: String::new(), script }
    }

    /// Counts a call that was made inside this one. Returns whether that should be left out, because
    /// this is a script that has made many.
    pub(super) fn folds_next_call(&mut self) -> bool {
        self.script.as_mut().is_some_and(|script| {
            script.calls += 1;
            script.calls > MAX_SCRIPT_CALLS
        })
    }

    pub(super) fn announcement(&self) -> SessionUpdate {
        SessionUpdate::ToolCall(self.shown.clone())
    }

    /// This repeats the whole call, since some editors ask in a window of its own.
    pub(super) fn asking(&self, detail: &str, reason: &str) -> ToolCallUpdate {
        let language = if self.shown.kind == ToolKind::Edit { "diff" } else { "" };
        let reason = (!reason.is_empty()).then(|| fenced("", reason));
        let content = [fenced(language, detail)].into_iter().chain(reason).map(Into::into);
        self.shown.clone().status(ToolCallStatus::Pending).content(content.collect()).into()
    }

    pub(super) fn progressed(&mut self, news: &str) -> SessionUpdate {
        self.progress.extend(news.lines().flat_map(|line| [line, "\n"]));
        let excess = self.progress.len().saturating_sub(MAX_PROGRESS_BYTES);
        self.progress.drain(..self.progress.ceil_char_boundary(excess));
        self.update(ToolCallUpdateFields::new().content(vec![fenced("", &self.progress).into()]))
    }

    pub(super) fn finished(
        self,
        output: &str,
        is_error: bool,
        edits: &[FileEdit],
        cwd: &Path,
    ) -> SessionUpdate {
        let (mut content, mut locations) = (Vec::<ToolCallContent>::new(), Vec::new());
        content.extend(self.script.as_ref().map(Script::content));
        for edit in edits {
            if self.is_local {
                content.extend(diff::content(edit, &cwd.join(&edit.path)));
                locations.extend(diff::location(edit, &cwd.join(&edit.path)));
            } else {
                content.push(fenced("diff", &format!("--- {}\n{}", edit.path, edit.diff)).into());
            }
        }
        // The diffs say all that a successful edit's result does.
        if is_error || edits.is_empty() || self.shown.kind != ToolKind::Edit {
            content.push(fenced("", output).into());
        }
        let status = if is_error { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
        let fields = ToolCallUpdateFields::new().status(status).content(content);
        self.update(fields.locations(Some(locations).filter(|it| !it.is_empty())))
    }

    fn update(&self, fields: ToolCallUpdateFields) -> SessionUpdate {
        SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(self.shown.tool_call_id.clone(), fields))
    }
}

impl Script {
    fn content(&self) -> ToolCallContent {
        let mut text = fenced("js", &self.code);
        if self.calls > MAX_SCRIPT_CALLS {
            text += &format!("\n\nIt made {} calls, and not all are shown.", self.calls);
        }
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use turnstep::FileChange;

    use super::*;

    #[test]
    fn only_a_local_file_is_one_for_the_editor_to_open() {
        let shown = |environment: &str, path: &str| {
            let arguments = json!({ "path": "a.rs", "environment": environment }).to_string();
            let call = Call::new("1".into(), "edit_file", &arguments, "/app".as_ref());
            let edit = FileEdit::new(path, FileChange::Changed, "@@ -1 +1 @@\n-a\n+b\n");
            let locations = json!(call.shown.locations);
            let end = json!(call.finished("", false, &[edit], "/app".as_ref()));
            (locations, end["content"][0]["type"].clone())
        };
        assert_eq!(shown("local", "a.rs"), (json!([{ "path": "/app/a.rs" }]), json!("diff")));
        assert_eq!(shown("box", "box:a.rs"), (json!([]), json!("content")));
    }

    #[test]
    fn a_running_call_keeps_the_end_of_its_output() {
        let mut call = Call::new("1".into(), "shell", "", "/".as_ref());
        call.progressed(&"é".repeat(MAX_PROGRESS_BYTES));
        call.progressed("last.");
        assert!(call.progress.len() <= MAX_PROGRESS_BYTES && call.progress.ends_with("é\nlast.\n"));
    }
}
