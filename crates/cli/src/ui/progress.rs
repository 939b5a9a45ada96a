//! A turn as a person sees it: the answer on stdout, and the rest on stderr.

use std::{
    collections::BTreeMap,
    future::pending,
    io::{self, IsTerminal},
    sync::Arc,
    time::Instant,
};

use anstyle::Style;
use turnstep::{
    Event, FileEdit, McpRuntime, OpenApproval, Refusal, Usage,
    capture::Change,
    exec::Outline,
    mcp::{Server, ServerState},
};

use super::{
    ACCENT, BAD, DIM, PLAIN, WARN, brief, excerpt, plain, questions::describe, screen, status,
    style_in_diff, warn,
};

const WIDTH: usize = 160;
/// `show --full` has the rest.
const DIFF_LINES: usize = 60;
/// A formatter or a generator can change any number of files.
const MAX_COMMAND_DIFFS: usize = 5;

pub(super) struct Progress {
    /// A pipe cannot take text back, so it gets only the answer, once that is final.
    streams: bool,
    /// The text that has been streamed since the turn began, or since any was withdrawn.
    streamed: String,
    shows_progress: bool,
    /// The first Step's changes are the whole world, which is no news to the user.
    is_first_step: bool,
    servers: BTreeMap<String, ServerState>,
    began: Instant,
    /// The call whose line was the last to be shown.
    last_call: String,
}

impl Progress {
    pub(super) fn new(may_stream: bool) -> Self {
        Self {
            streams: may_stream && io::stdout().is_terminal(),
            streamed: String::new(),
            shows_progress: io::stderr().is_terminal(),
            is_first_step: true,
            servers: BTreeMap::new(),
            began: Instant::now(),
            last_call: String::new(),
        }
    }

    pub(super) fn show(&mut self, event: Event) -> io::Result<()> {
        if let Some(message) = what_the_user_must_know(&event) {
            warn(message);
            return Ok(());
        }
        if ends_the_text(&event) {
            screen::end_line();
        }
        match event {
            Event::Text { text } if self.streams && !text.is_empty() => {
                screen::write(io::stdout(), &plain(&text))?;
                self.streamed.push_str(&text);
            }
            Event::TurnCompleted { answer, usage } => {
                // An earlier process may have streamed the start of the answer.
                if !self.streamed.trim_end().ends_with(answer.trim_end()) {
                    let shown =
                        if io::stdout().is_terminal() { plain(&answer) } else { answer.into() };
                    screen::write_line(io::stdout(), shown.trim_end_matches('\n'))?;
                }
                self.end_turn(usage);
            }
            Event::TurnPaused { calls, usage } => {
                self.end_turn(usage);
                for OpenApproval { id, name, detail, reason, .. } in calls {
                    let lines = describe(&format!("approval: {name}, call {id}"), &detail, &reason);
                    for (style, line) in &lines {
                        status(*style, line);
                    }
                }
            }
            Event::Withdrawn if !self.streamed.is_empty() => {
                self.streamed.clear();
                super::print(WARN, "[the text above is withdrawn: its reply was not finished]")?;
            }
            Event::Retrying { reason, pause_ms } => {
                warn(format!("{reason}; trying again in {:.1} s", pause_ms as f64 / 1e3));
            }
            other => self.show_progress(other),
        }
        Ok(())
    }

    fn show_progress(&mut self, event: Event) {
        let width = screen::width() - 5;
        match event {
            Event::TurnStarted { .. } => {
                self.began = Instant::now();
                self.streamed.clear();
            }
            Event::StepStarted { .. } if self.is_first_step => self.is_first_step = false,
            Event::StepStarted { step, changes: news, .. } if !news.is_empty() => {
                self.note(ACCENT, &format!("step {step}: {}", changes(&news)));
            }
            Event::CallStarted { id, name, arguments } => {
                let outline =
                    Outline::of(&name, &arguments).to_string().trim().replace('\n', " ⏎ ");
                self.note(PLAIN, &format!("→ {}", brief(&plain(&outline), width)));
                self.last_call = id;
            }
            Event::CallProgress { message, done, total, .. } if self.shows_progress => {
                let message =
                    message.or(done.zip(total).map(|(done, all)| format!("{done} of {all}")));
                let last = message
                    .iter()
                    .flat_map(|it| it.rsplit(['\r', '\n']))
                    .find(|it| !it.trim().is_empty());
                if let Some(line) = last {
                    screen::passing(&format!("  {}", brief(&plain(line), width)));
                }
            }
            // The diffs say all that a file tool's result does.
            Event::CallFinished { name, edits, is_error: false, .. }
                if !edits.is_empty() && ["apply_patch", "edit_file"].contains(&&*name) =>
            {
                for edit in &edits {
                    self.show_edit(edit);
                }
            }
            Event::CallFinished { id, name, output, is_error, edits, .. } => {
                let (style, mark) = if is_error { (BAD, '✗') } else { (DIM, '←') };
                // What the sandbox has to say of a command comes last, between brackets.
                let parts = output.strip_suffix("]\n").and_then(|it| it.rsplit_once("\n["));
                let (output, remark) = parts
                    .filter(|it| name == "shell" && !it.1.contains('\n'))
                    .map_or((&*output, None), |(it, remark)| (it, Some(remark)));
                let whose = if id == self.last_call { String::new() } else { format!("{name}: ") };
                let gist = gist(&name, &plain(&(whose + output)), is_error, width);
                self.note(style, &format!("  {mark} {gist}"));
                if let Some(remark) = remark {
                    self.note(WARN, &format!("    {}", brief(&plain(remark), 400)));
                }
                for edit in edits.iter().take(MAX_COMMAND_DIFFS) {
                    self.show_edit(edit);
                }
                if edits.len() > MAX_COMMAND_DIFFS {
                    self.note(
                        DIM,
                        "  ← and more files; `/diff` or `turnstep changes` shows them all",
                    );
                }
            }
            Event::Reasoning { .. } if self.shows_progress => screen::passing("thinking…"),
            Event::Compacting => {
                self.is_first_step = true;
                self.note(ACCENT, "compacting the history");
            }
            Event::Compacted { .. } => self.note(ACCENT, "the history is now a summary"),
            Event::TurnFailed { usage, .. } | Event::TurnCancelled { usage }
                if usage.tokens() > 0 =>
            {
                self.end_turn(usage);
            }
            _ => {}
        }
    }

    fn show_edit(&self, FileEdit { path, change, diff, .. }: &FileEdit) {
        self.note(DIM, &format!("  ← {change:?} {}", brief(path, WIDTH)));
        excerpt(diff, DIFF_LINES, |line| {
            let shown = plain(line);
            let (kept, cut) = shown.split_at(shown.floor_char_boundary(2 * WIDTH));
            self.note(
                style_in_diff(line),
                &format!("    {kept}{}", if cut.is_empty() { "" } else { "…" }),
            );
        });
    }

    fn end_turn(&self, usage: Usage) {
        let millis = self.began.elapsed().as_millis() as u64;
        self.note(DIM, &format!("{}, {}", took(millis), tokens(usage)));
    }

    /// Waits for a server to change its state, and shows that.
    pub(super) async fn servers(progress: Option<&mut Self>, mcp: &McpRuntime) {
        let Some(this) = progress.filter(|this| this.shows_progress) else {
            return pending().await;
        };
        let is_news =
            |server: &Arc<Server>| this.servers.get(server.name()) != Some(&server.state());
        let servers = mcp.wait_until(|servers| servers.iter().any(is_news)).await;
        for server in servers {
            if this.servers.insert(server.name().to_owned(), server.state()) != Some(server.state())
            {
                this.note(DIM, &format!("server {}: {}", server.name(), server.state()));
            }
        }
    }

    fn note(&self, style: Style, text: &str) {
        if self.shows_progress {
            status(style, text);
        }
    }
}

/// The end of a reply does not count, since the next one may continue it in the middle of a word.
fn ends_the_text(event: &Event) -> bool {
    match event {
        Event::StepStarted { input, .. } => !input.is_empty(),
        Event::CallStarted { .. } | Event::CallFinished { .. } => true,
        event => event.is_last(),
    }
}

/// A result on one line. A command's first line has its status, and its last usually has the verdict.
fn gist(name: &str, output: &str, is_error: bool, width: usize) -> String {
    let (lines, count) = (
        output.lines().filter(|it| !it.trim().is_empty()).collect::<Vec<_>>(),
        output.lines().count(),
    );
    match lines[..] {
        [_, _, ..] if name == "read_file" && !is_error => format!("{count} lines"),
        [first, _, .., last] => {
            let error =
                lines[1..].iter().find(|it| is_error && it.to_lowercase().contains("error"));
            let (both, count) = (
                format!("{} … {}", brief(first, width / 3), error.unwrap_or(&last)),
                format!(" ({count} lines)"),
            );
            brief(&both, width.saturating_sub(count.len())) + &count
        }
        _ => brief(output, width),
    }
}

/// What goes to stderr even when nobody watches: a warning, a fallback, input that was handed back, or a
/// call that nobody could approve.
pub(super) fn what_the_user_must_know(event: &Event) -> Option<String> {
    match event {
        Event::Warning { message } => Some(message.clone()),
        Event::FellBack { model, reason } => Some(format!("{reason}; going on with {model}")),
        Event::HandedBack { input } => {
            let quoted: Vec<_> = input.iter().map(|it| format!("“{}”", brief(it, WIDTH))).collect();
            Some(format!(
                "{} got no reply and is dropped; send it again if you still want it",
                quoted.join(", ")
            ))
        }
        Event::CallFinished { name, output, is_error: true, .. } => {
            let unasked = Refusal::NobodyToAsk { remedy: String::new() }.to_string();
            output.starts_with(unasked.trim_end()).then(|| format!("{name}: {output}"))
        }
        _ => None,
    }
}

pub(crate) fn changes(changes: &[Change]) -> String {
    const MOST: usize = 8;
    let named = changes
        .iter()
        .take(MOST)
        .map(|it| brief(&format!("{} {} {}", it.change.as_str(), it.kind, it.name), WIDTH));
    let rest = (changes.len() > MOST).then(|| format!("and {} more", changes.len() - MOST));
    named.chain(rest).collect::<Vec<_>>().join(", ")
}

pub(crate) fn tokens(usage: Usage) -> String {
    let Usage { input_tokens, output_tokens, cost_usd, .. } = usage;
    let (cached, cost) =
        ((100.0 * usage.cached_share()).floor(), cost_usd.map(|it| format!(", {it}")));
    format!(
        "{input_tokens} tokens in ({cached}% cached), {output_tokens} out{}",
        cost.unwrap_or_default()
    )
}

pub(crate) fn took(millis: u64) -> String {
    match millis {
        ..1_000 => format!("{millis} ms"),
        1_000..60_000 => format!("{:.1} s", millis as f64 / 1e3),
        _ => format!("{} min {} s", millis / 60_000, millis / 1_000 % 60),
    }
}
