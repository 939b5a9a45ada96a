//! Shows a turn to a person: the answer on stdout, and everything else on stderr.

use std::{
    collections::BTreeMap,
    future::pending,
    io::{self, IsTerminal},
    mem,
    sync::Arc,
};

use anstyle::Style;
use turnstep::{
    Event, Jobs, McpRuntime, OpenApproval, Refusal, Usage,
    capture::Change,
    mcp::{Server, ServerState},
};

use super::{
    ACCENT, DIM, WARN,
    calls::{Calls, last_line},
    format_changes, format_duration, format_usage, jobs, one_line,
    output::sanitize,
    print,
    questions::request_lines,
    screen,
    spinner::Spinner,
    status, warn,
};

/// How much of a dropped input is quoted in the warning about it.
const MAX_QUOTED_CHARS: usize = 160;

pub(super) struct Progress {
    /// Whether the model's text is printed as it arrives. A pipe gets only the final answer, because
    /// text cannot be withdrawn from it.
    streams_text: bool,
    /// The text that has been printed since the turn began, or since text was last withdrawn.
    streamed_text: String,
    /// The title of each page that the turn has cited, keyed by its address.
    sources: BTreeMap<String, String>,
    /// Whether stderr is a terminal. Otherwise it gets only warnings and errors.
    is_on_terminal: bool,
    /// The first Step reports the whole world as changed, which is not worth showing.
    is_first_step: bool,
    /// The state that was last shown for each MCP server, keyed by its name.
    server_states: BTreeMap<String, ServerState>,
    calls: Calls,
    jobs: Jobs,
    /// This is `Some` while a turn is running.
    spinner: Option<Spinner>,
}

impl Progress {
    pub(super) fn new(may_stream: bool, jobs: Jobs) -> Self {
        Self {
            streams_text: may_stream && io::stdout().is_terminal(),
            streamed_text: String::new(),
            sources: BTreeMap::new(),
            is_on_terminal: io::stderr().is_terminal(),
            is_first_step: true,
            server_states: BTreeMap::new(),
            calls: Calls::default(),
            jobs,
            spinner: None,
        }
    }

    pub(super) fn show(&mut self, event: Event) -> io::Result<()> {
        if ends_the_text(&event) {
            screen::end_line();
        }
        if self.is_on_terminal {
            self.update_activity(&event);
            for (style, line) in self.calls.render(&event, screen::width()) {
                status(style, &line);
            }
        }
        if let Some(message) = warning_for(&event) {
            warn(message);
        }
        if event.is_last() {
            return self.end_turn(event);
        }
        match event {
            Event::TurnStarted { .. } => {
                self.spinner = Some(Spinner::start());
                self.calls = Calls::default();
                self.sources.clear();
                self.streamed_text.clear();
            }
            Event::StepStarted { step, changes, .. } => self.show_changes(step, changes),
            Event::Text { text } if self.streams_text && !text.is_empty() => {
                screen::write(io::stdout(), &sanitize(&text))?;
                self.streamed_text.push_str(&text);
            }
            Event::Withdrawn if !self.streamed_text.is_empty() => {
                self.streamed_text.clear();
                print(WARN, "[the text above is withdrawn: its reply was not finished]")?;
            }
            Event::Citation { url, title } => _ = self.sources.insert(url, title),
            Event::Retrying { reason, pause_ms } => {
                warn(format!("{reason}; trying again in {:.1} s", pause_ms as f64 / 1e3));
            }
            Event::Compacting => {
                self.is_first_step = true;
                self.note(ACCENT, "compacting the history");
            }
            Event::Compacted { .. } => self.note(ACCENT, "the history is now a summary"),
            _ => {}
        }
        Ok(())
    }

    /// Draws the spinner's next frame, if a turn is running.
    pub(super) fn tick(&self) {
        if let Some(spinner) = &self.spinner {
            spinner.draw();
        }
    }

    /// Waits until a server changes its state, and shows the new state. This never returns if there
    /// is no terminal to show it in.
    pub(super) async fn show_server_change(progress: Option<&mut Self>, mcp: &McpRuntime) {
        let Some(this) = progress.filter(|progress| progress.is_on_terminal) else {
            return pending().await;
        };
        let has_changed =
            |server: &Arc<Server>| this.server_states.get(server.name()) != Some(&server.state());
        let servers = mcp.wait_until(|servers| servers.iter().any(has_changed)).await;
        for server in servers {
            let (name, state) = (server.name(), server.state());
            if this.server_states.insert(name.to_owned(), state) != Some(state) {
                status(DIM, &format!("server {name}: {state}"));
            }
        }
    }

    /// Sets the text beside the spinner.
    fn update_activity(&mut self, event: &Event) {
        let Some(spinner) = &mut self.spinner else { return };
        match event {
            Event::Reasoning { .. } => spinner.set_activity("thinking…"),
            Event::CallArguments { name, .. } => spinner.set_activity(&format!("calling {name}…")),
            Event::CallProgress { message: Some(message), .. } => {
                if let Some(line) = last_line(message) {
                    spinner.set_activity(line);
                }
            }
            Event::CallProgress { done: Some(done), total: Some(total), .. } => {
                spinner.set_activity(&format!("{done} of {total}"));
            }
            Event::Text { .. } | Event::Replied { .. } | Event::CallFinished { .. } => {
                spinner.set_activity("");
            }
            Event::Child { event, .. } => match &**event {
                // A script's later calls have no lines of their own.
                Event::CallFinished { id, name, .. } if id.parse::<usize>().is_ok() => {
                    spinner.set_activity(&format!("call {id}: {name}"));
                }
                event => self.update_activity(event),
            },
            _ => {}
        }
    }

    fn show_changes(&mut self, step: u64, changes: Vec<Change>) {
        let (of_jobs, others): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| change.kind == "job");
        for line in of_jobs.iter().filter_map(|change| jobs::describe_change(&self.jobs, change)) {
            self.note(ACCENT, &line);
        }
        if !mem::take(&mut self.is_first_step) && !others.is_empty() {
            self.note(ACCENT, &format!("step {step}: {}", format_changes(&others)));
        }
    }

    fn end_turn(&mut self, event: Event) -> io::Result<()> {
        // The spinner is erased first, because a pipe on stdout may lead to the same terminal.
        let elapsed = self.spinner.take().map(|spinner| spinner.elapsed()).unwrap_or_default();
        let show_totals = |usage: Usage| {
            let duration = format_duration(elapsed.as_millis() as u64);
            self.note(DIM, &format!("{duration}, {}", format_usage(usage)));
        };
        match event {
            Event::TurnCompleted { answer, usage } => {
                self.show_answer(&answer)?;
                for (url, title) in &self.sources {
                    status(
                        DIM,
                        format!("source: {url} {}", one_line(title, MAX_QUOTED_CHARS)).trim_end(),
                    );
                }
                show_totals(usage);
            }
            Event::TurnPaused { calls, usage } => {
                show_totals(usage);
                for OpenApproval { id, name, detail, reason, .. } in calls {
                    let title = format!("approval: {name}, call {id}");
                    for (style, line) in request_lines(&title, &detail, &reason) {
                        status(style, &line);
                    }
                }
            }
            Event::TurnFailed { usage, .. } | Event::TurnCancelled { usage }
                if usage.tokens() > 0 =>
            {
                show_totals(usage);
            }
            _ => {}
        }
        Ok(())
    }

    /// Prints the answer unless all of it has been streamed. In a continued turn, its start may have
    /// been streamed by an earlier process.
    fn show_answer(&self, answer: &str) -> io::Result<()> {
        if self.streamed_text.trim_end().ends_with(answer.trim_end()) {
            return Ok(());
        }
        let answer = if io::stdout().is_terminal() { sanitize(answer) } else { answer.into() };
        screen::write_line(io::stdout(), answer.trim_end_matches('\n'))
    }

    /// Prints a line to stderr, if that is a terminal.
    fn note(&self, style: Style, text: &str) {
        if self.is_on_terminal {
            status(style, text);
        }
    }
}

/// Returns the warning for `event`, if it needs one. Warnings go to stderr in every mode.
pub(super) fn warning_for(event: &Event) -> Option<String> {
    match event {
        Event::Warning { message } => Some(message.clone()),
        Event::FellBack { model, reason } => Some(format!("{reason}; continuing with {model}")),
        Event::HandedBack { input } => {
            let quote = |text: &String| format!("“{}”", one_line(text, MAX_QUOTED_CHARS));
            let quoted = input.iter().map(quote).collect::<Vec<_>>().join(", ");
            Some(format!(
                "{quoted} got no reply and is dropped; send it again if you still want it"
            ))
        }
        // This refusal ends by telling the user how to allow the call.
        Event::CallFinished { name, output, is_error: true, .. } => {
            let nobody_to_ask = Refusal::NobodyToAsk { remedy: String::new() }.to_string();
            output.starts_with(nobody_to_ask.trim_end()).then(|| format!("{name}: {output}"))
        }
        Event::Child { event, .. } if matches!(**event, Event::CallFinished { .. }) => {
            warning_for(event)
        }
        _ => None,
    }
}

/// Returns whether the model's text cannot continue after `event`. The end of a reply does not count,
/// because the next reply may continue a truncated one in the middle of a word.
fn ends_the_text(event: &Event) -> bool {
    match event {
        Event::StepStarted { input, .. } => !input.is_empty(),
        Event::Reasoning { .. }
        | Event::ProviderCall { .. }
        | Event::CallStarted { .. }
        | Event::CallFinished { .. } => true,
        event => event.is_last(),
    }
}
