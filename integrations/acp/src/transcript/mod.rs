//! A turn as the editor shows it, whether it is live or recorded. There is no I/O here.

mod call;
mod diff;
mod history;
mod text;

use std::{collections::BTreeMap, path::PathBuf};

use agent_client_protocol::v1::schema::{
    ContentChunk, Notice, NoticeSeverity, SessionInfoUpdate, SessionUpdate, ToolCallUpdate,
    UsageUpdate,
};
use turnstep::{ApprovalRequest, Capabilities, Event, FileEdit, UiData};

use self::call::Call;
pub(crate) use self::text::title;

pub(crate) struct Transcript {
    cwd: PathBuf,
    takes_notices: bool,
    /// The model's context window, while it is known.
    window: Option<u64>,
    step: u64,
    /// The calls that have no result yet, by the id that their approvals have.
    calls: BTreeMap<String, Call>,
    /// The arguments of a script's running calls that the editor has not been told of, by the same ids.
    folded: BTreeMap<String, String>,
    /// What the call that is about to finish has returned for the user alone.
    ui_texts: Vec<String>,
}

impl Transcript {
    pub(crate) fn new(cwd: PathBuf, takes_notices: bool) -> Self {
        Self {
            cwd,
            takes_notices,
            window: None,
            step: 0,
            calls: BTreeMap::new(),
            folded: BTreeMap::new(),
            ui_texts: Vec::new(),
        }
    }

    /// Has each reply say how full this model's window is.
    pub(crate) fn metering(self, model: &Capabilities) -> Self {
        Self { window: (!model.window_is_assumed).then_some(model.context_window as u64), ..self }
    }

    pub(crate) fn of_event(&mut self, event: Event) -> Vec<SessionUpdate> {
        let update = match event {
            Event::StepStarted { step, input, .. } => {
                self.step = step;
                let Some(first) = input.first().filter(|_| step == 1) else { return vec![] };
                SessionUpdate::SessionInfoUpdate(SessionInfoUpdate::new().title(title(first)))
            }
            Event::Text { text } => SessionUpdate::AgentMessageChunk(chunk(text)),
            Event::Reasoning { text } => SessionUpdate::AgentThoughtChunk(chunk(text)),
            Event::Replied { usage } => {
                let Some(window) = self.window else { return vec![] };
                SessionUpdate::UsageUpdate(UsageUpdate::new(usage.tokens(), window))
            }
            Event::Citation { url, .. } => Self::note(&format!("Source: {}", text::link(&url))),
            // The protocol cannot take a chunk back.
            Event::Withdrawn => Self::note("The unfinished reply above is withdrawn."),
            Event::Compacting => Self::note("Compacting the history…"),
            Event::Compacted { .. } => Self::note("The model now has a summary of the above."),
            Event::HandedBack { .. } => {
                Self::note("The prompt got no reply, so the model will not see it again.")
            }
            Event::Warning { message } => self.warning(&message),
            Event::Retrying { reason, pause_ms } => {
                self.warning(&format!("{reason}; trying again in {} s", pause_ms.div_ceil(1000)))
            }
            Event::FellBack { model, reason } => {
                self.window = None;
                self.warning(&format!("{reason}; going on with {model}"))
            }
            other => return self.of_call("", other),
        };
        vec![update]
    }

    /// The call's announcement, if it has had none, and the call as it is asked about.
    pub(crate) fn of_approval(
        &mut self,
        request: &ApprovalRequest,
    ) -> (Option<SessionUpdate>, ToolCallUpdate) {
        let arguments = self.folded.remove(&request.id).unwrap_or_else(|| request.detail.clone());
        let (announcement, call) = self.call(&request.id, &request.tool, &arguments);
        (announcement, call.asking(&request.detail, &request.reason))
    }

    /// Ends the calls that will get no result, as after a kill, or they would show as running.
    pub(crate) fn unfinished_calls(&mut self) -> Vec<SessionUpdate> {
        self.folded.clear();
        let calls = std::mem::take(&mut self.calls).into_values();
        calls.map(|call| call.finished("No result was recorded.", true, &[], &self.cwd)).collect()
    }

    pub(crate) fn warning(&self, warning: &str) -> SessionUpdate {
        if self.takes_notices {
            SessionUpdate::Notice(Notice::new(NoticeSeverity::Warning, warning))
        } else {
            Self::note(&format!("Warning: {warning}"))
        }
    }

    /// Our own words among the model's.
    pub(crate) fn note(note: &str) -> SessionUpdate {
        SessionUpdate::AgentMessageChunk(chunk(text::quoted(note)))
    }

    /// Of an agent that runs `within` a call, only the calls show. Its answer is that call's result.
    fn of_call(&mut self, within: &str, event: Event) -> Vec<SessionUpdate> {
        match event {
            Event::Child { id, event } => self.of_call(&format!("{within}{id}/"), *event),
            Event::CallStarted { id, name, arguments } => {
                let outer_id = within.strip_suffix('/').unwrap_or_default();
                self.start_call(outer_id, &format!("{within}{id}"), &name, arguments)
            }
            Event::CallProgress { id, message, done, total } => {
                let news = message.or_else(|| Some(format!("{} of {}", done?, total?)));
                let call = self.calls.get_mut(&format!("{within}{id}"));
                call.zip(news).map(|(call, news)| call.progressed(&news)).into_iter().collect()
            }
            Event::ProviderCall { id, name, arguments } => {
                let id = format!("{within}{id}");
                let mut updates = Vec::from_iter(self.call(&id, &name, &arguments).0);
                updates.extend(self.finish_call(&id, &name, "Run by the provider.", false, &[]));
                updates
            }
            Event::UiData { kind, data, .. } => {
                self.ui_texts.push(UiData::describe(&kind, &data));
                vec![]
            }
            Event::CallFinished { id, name, output, is_error, edits, .. } => {
                self.finish_call(&format!("{within}{id}"), &name, &output, is_error, &edits)
            }
            _ => vec![],
        }
    }

    /// Announces a call that runs inside the call `outer_id`, unless that is a script with many calls.
    fn start_call(
        &mut self,
        outer_id: &str,
        id: &str,
        name: &str,
        arguments: String,
    ) -> Vec<SessionUpdate> {
        let is_folded = self.calls.get_mut(outer_id).is_some_and(Call::folds_next_call);
        if is_folded && !self.calls.contains_key(id) {
            self.folded.insert(id.to_owned(), arguments);
            return vec![];
        }
        self.call(id, name, &arguments).0.into_iter().collect()
    }

    fn finish_call(
        &mut self,
        id: &str,
        name: &str,
        output: &str,
        is_error: bool,
        edits: &[FileEdit],
    ) -> Vec<SessionUpdate> {
        let arguments = self.folded.remove(id);
        if arguments.is_some() && !is_error && edits.is_empty() && self.ui_texts.is_empty() {
            return vec![];
        }
        let mut texts = std::mem::take(&mut self.ui_texts);
        texts.push(output.to_owned());
        let output = texts.join("\n");
        let (announcement, _) = self.call(id, name, &arguments.unwrap_or_default());
        let end = self.calls.remove(id).map(|it| it.finished(&output, is_error, edits, &self.cwd));
        announcement.into_iter().chain(end).collect()
    }

    /// A call may first be heard of when it is asked about, when it starts, or when it ends.
    fn call(&mut self, id: &str, name: &str, arguments: &str) -> (Option<SessionUpdate>, &Call) {
        let mut announcement = None;
        let call = self.calls.entry(id.to_owned()).or_insert_with(|| {
            // The editor needs unique ids, and ours may repeat after a compaction.
            let call = Call::new(format!("{}/{id}", self.step), name, arguments, &self.cwd);
            announcement = Some(call.announcement());
            call
        });
        (announcement, call)
    }
}

fn chunk(text: String) -> ContentChunk {
    ContentChunk::new(text.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_script_shows_its_code_its_first_calls_and_those_that_fail() {
        let mut transcript = Transcript::new("/app".into(), false);
        let started = |id: &str, name: &str, arguments: String| Event::CallStarted {
            id: id.into(),
            name: name.into(),
            arguments,
        };
        let finished = |id: &str, name: &str, is_error| Event::CallFinished {
            id: id.into(),
            name: name.into(),
            output: "ok".into(),
            whole_bytes: None,
            is_error,
            edits: vec![],
        };
        let mut events = vec![started("s", "exec", json!({ "code": "work()" }).to_string())];
        for id in (1..=100).map(|number| number.to_string()) {
            let inner =
                [started(&id, "mark", format!("[{id}]")), finished(&id, "mark", id == "57")];
            events.extend(inner.map(|event| Event::Child { id: "s".into(), event: event.into() }));
        }
        events.push(finished("s", "exec", false));

        let updates: Vec<_> = events.into_iter().flat_map(|it| transcript.of_event(it)).collect();
        let updates: Vec<_> = updates.iter().map(|update| json!(update)).collect();
        let titles: Vec<_> = updates.iter().filter_map(|it| it["title"].as_str()).collect();
        assert_eq!((titles.len(), titles[0], titles[21]), (22, "script: work()", "mark [57]"));
        let end = updates[updates.len() - 1].to_string();
        assert!(end.contains("```js\\nwork()") && end.contains("It made 100 calls"), "{end}");
    }

    #[test]
    fn data_for_the_user_searches_and_sources_are_shown() {
        let ui_data = |data| Event::UiData { id: "a".into(), kind: "mcp".into(), data };
        let events = [
            Event::ProviderCall {
                id: "s".into(),
                name: "web_search".into(),
                arguments: "{}".into(),
            },
            Event::Citation { url: "https://a.example/> ![b](c)".into(), title: "![d](e)".into() },
            ui_data(json!({ "type": "text", "text": "Sign in first." })),
            ui_data(json!({ "type": "resource_link", "uri": "https://a.example/login" })),
            Event::CallFinished {
                id: "a".into(),
                name: "bank".into(),
                output: "ok".into(),
                whole_bytes: None,
                is_error: false,
                edits: vec![],
            },
        ];
        let mut transcript = Transcript::new("/app".into(), false);
        let updates =
            json!(Vec::from_iter(events.into_iter().flat_map(|it| transcript.of_event(it))));
        assert_eq!(updates[0]["name"], "web_search");
        assert_eq!(updates[1]["status"], "completed");
        assert_eq!(
            updates[2]["content"]["text"],
            "\n\n> Source: <https://a.example/%3E%20![b](c)>\n\n"
        );
        let shown = updates[4]["content"].to_string();
        assert!(shown.contains("Sign in first.") && shown.contains("a.example/login"), "{shown}");
    }

    #[test]
    fn a_nested_agent_shows_its_calls_under_the_ids_that_it_asks_with() {
        let mut transcript = Transcript::new("/app".into(), false);
        let nested = |event| Event::Child { id: "outer".into(), event: Box::new(event) };
        assert_eq!(transcript.of_event(nested(Event::Text { text: "Hm.".into() })), []);

        let (id, name, arguments) = ("inner".into(), "search".into(), "{}".into());
        let shown = transcript.of_event(nested(Event::CallStarted { id, name, arguments }));
        let mut request = ApprovalRequest::new("search", "{}");
        request.id = "outer/inner".into();
        let (announcement, asked) = transcript.of_approval(&request);
        assert_eq!(
            (json!(shown)[0]["toolCallId"].clone(), announcement),
            (json!(asked.tool_call_id), None)
        );
    }
}
