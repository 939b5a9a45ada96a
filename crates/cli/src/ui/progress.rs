//! A turn as a person sees it: the answer on stdout, and the rest on stderr.

use std::{
    collections::BTreeMap,
    future::pending,
    io::{self, IsTerminal, Write},
    sync::Arc,
};

use anstyle::Style;
use turnstep::{
    Event, McpRuntime, OpenApproval, Refusal, Usage,
    capture::Change,
    mcp::{Server, ServerState},
};

use super::{ACCENT, BAD, DIM, WARN, approval, brief, plain, status, warn};

const WIDTH: usize = 160;

pub(super) struct Progress {
    /// A pipe cannot take text back, so it gets only the answer, once that is final.
    streams: bool,
    shows_progress: bool,
    is_mid_line: bool,
    /// The first Step's changes are the whole world, which is no news to the user.
    is_first_step: bool,
    servers: BTreeMap<String, ServerState>,
}

impl Progress {
    pub(super) fn new(may_stream: bool) -> Self {
        Self {
            streams: may_stream && io::stdout().is_terminal(),
            shows_progress: io::stderr().is_terminal(),
            is_mid_line: false,
            is_first_step: true,
            servers: BTreeMap::new(),
        }
    }

    pub(super) fn show(&mut self, event: Event) -> io::Result<()> {
        if let Some(message) = what_the_user_must_know(&event) {
            self.end_line();
            warn(message);
            return Ok(());
        }
        match event {
            Event::Text { text } if self.streams && !text.is_empty() => {
                self.is_mid_line = !text.ends_with('\n');
                write!(io::stdout(), "{}", plain(&text))?;
                io::stdout().flush()?;
            }
            Event::TurnCompleted { answer, usage } => {
                if !self.streams && !answer.is_empty() {
                    let shown =
                        if io::stdout().is_terminal() { plain(&answer) } else { answer.into() };
                    writeln!(io::stdout(), "{}", shown.trim_end_matches('\n'))?;
                }
                self.note(DIM, &tokens(usage));
            }
            Event::TurnPaused { calls, usage } => {
                self.note(DIM, &tokens(usage));
                for OpenApproval { id, name, detail, reason, .. } in calls {
                    approval::describe(&format!("{name}, call {id}"), &detail, &reason);
                }
            }
            Event::Withdrawn if self.streams => {
                self.end_line();
                super::print(WARN, "[the text above is withdrawn: its reply was not finished]")?;
            }
            Event::Retrying { reason, pause_ms } => {
                self.end_line();
                warn(format!("{reason}; trying again in {:.1} s", pause_ms as f64 / 1e3));
            }
            other => self.show_progress(other),
        }
        Ok(())
    }

    fn show_progress(&mut self, event: Event) {
        match event {
            Event::StepStarted { .. } if self.is_first_step => self.is_first_step = false,
            Event::StepStarted { step, changes: news, .. } if !news.is_empty() => {
                self.note(ACCENT, &format!("step {step}: {}", changes(&news)));
            }
            Event::CallStarted { name, arguments, .. } => {
                self.note(DIM, &format!("→ {}", brief(&format!("{name} {arguments}"), WIDTH)));
            }
            Event::CallProgress { message: Some(message), .. } => {
                message.lines().for_each(|line| self.note(DIM, &format!("  {line}")));
            }
            Event::CallProgress { done: Some(done), total: Some(total), .. } => {
                self.note(DIM, &format!("  {done} of {total}"));
            }
            Event::CallFinished { output, is_error, .. } => {
                let (style, mark) = if is_error { (BAD, '✗') } else { (DIM, '←') };
                self.note(style, &format!("{mark} {}", brief(&output, WIDTH)));
            }
            Event::Compacting => {
                self.is_first_step = true;
                self.note(ACCENT, "compacting the history");
            }
            Event::Compacted { .. } => self.note(ACCENT, "the history is now a summary"),
            Event::TurnFailed { usage, .. } | Event::TurnCancelled { usage }
                if usage.tokens() > 0 =>
            {
                self.note(DIM, &tokens(usage));
            }
            Event::Replied { .. } | Event::TurnFailed { .. } | Event::TurnCancelled { .. } => {
                self.end_line();
            }
            _ => {}
        }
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

    /// Ends a line of the answer that is still open, and says whether there was one.
    pub(super) fn end_line(&mut self) -> bool {
        std::mem::take(&mut self.is_mid_line) && writeln!(io::stdout()).is_ok()
    }

    fn note(&mut self, style: Style, text: &str) {
        self.end_line();
        if self.shows_progress {
            status(style, text);
        }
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
