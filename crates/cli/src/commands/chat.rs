//! A conversation, an input at a time.

use std::io::{self, IsTerminal};

use turnstep::{Item, journal::Recording};

use super::undo::{self, Action};
use crate::{
    agent::{Plan, Sitting},
    args::{GlobalFlags, SessionFlags},
    error::{Error, Result},
    ui::{self, ACCENT, BOLD, DIM, Mode, PLAIN, WARN, brief, status},
};

const HELP: &str = "\
/step [INPUT]       show what the model would see now
/diff               show what the last turn did to files
/undo               revert that; again, the turn before
/redo               take back the last undo
/fork [N]           go back a turn, or N, in a copy of the session
/mcp [restart NAME] show the servers, or start one anew
/compact            replace the history with a summary
/model NAME         use another model from the next turn on
/quit               leave; so does Ctrl-D
A line typed during a turn steers it. Ctrl-C cancels the turn and keeps the session.";

/// How much of the last exchange a resume shows, of each side.
const RECALLED_LINES: usize = 20;

pub(super) async fn run(global: &GlobalFlags, flags: &SessionFlags) -> Result {
    Plan::new(global, flags)?.run(Mode::Conversation, false, converse).await
}

async fn converse(sitting: &mut Sitting<'_>) -> Result {
    sitting.console.show_notices()?;
    let mut outcome = greet(sitting).await;
    loop {
        match outcome {
            // With no terminal, nobody is there to see the error and put it right.
            Err(error)
                if error.is_fatal()
                    || sitting.console.signals.must_exit
                    || !io::stdin().is_terminal() =>
            {
                return Err(error);
            }
            Err(error) => error.in_conversation().print(),
            Ok(()) => {}
        }
        outcome = match sitting.console.next_line().await?.as_deref() {
            None | Some("/quit" | "/exit") => return Ok(()),
            Some(line) => obey(line, sitting).await.map_err(|it| it.in_session(&sitting.file.id)),
        };
    }
}

async fn obey(line: &str, sitting: &mut Sitting<'_>) -> Result {
    let Sitting { session, console, .. } = sitting;
    match ui::command_in(line) {
        None if line.is_empty() => {}
        Some(("help", _)) => status(PLAIN, HELP),
        Some(("compact", _)) => console.follow(session.compact()).await?,
        Some(("step", input)) => {
            let preview = session.preview(Some(input).filter(|it| !it.is_empty()));
            let step = console.signals.unless_interrupted(preview).await?;
            console.show_notices()?;
            super::step::show(&step?, &console.agent.config_now())?;
        }
        Some(("model", "")) => {
            return Err(Error::usage("no model is named").hint("write it as /model NAME"));
        }
        Some(("model", name)) => {
            sitting.set_model(name)?;
            status(DIM, &format!("the next turn uses {name}"));
        }
        Some(("diff", "")) => {
            undo::in_session(console.agent.local(), session.id(), Action::Show).await?
        }
        Some(("undo", "")) => {
            undo::in_session(console.agent.local(), session.id(), Action::Undo).await?
        }
        Some(("redo", "")) => {
            undo::in_session(console.agent.local(), session.id(), Action::Redo).await?
        }
        Some((command @ ("diff" | "undo" | "redo"), _)) => {
            return Err(Error::usage(format!("/{command} takes no arguments")));
        }
        Some(("fork", back)) => fork(sitting, back).await?,
        Some(("mcp", words)) => {
            console.signals.unless_interrupted(super::mcp::obey(&console.agent, words)).await??
        }
        // With more words, it may be a sentence such as "/tmp is full".
        Some((_, "")) => {
            return Err(
                Error::usage(format!("there is no command {line}")).hint("/help lists them")
            );
        }
        _ => console.follow(session.prompt(line)).await?,
    }
    Ok(())
}

async fn fork(sitting: &mut Sitting<'_>, back: &str) -> Result {
    let timeline = Recording::open(&sitting.file.path)?.timeline();
    let turns = timeline.len();
    let back = if back.is_empty() { Ok(1) } else { back.parse() };
    let kept = back.ok().and_then(|back: usize| turns.checked_sub(back)).ok_or_else(|| {
        Error::usage(format!("/fork takes how many turns to go back, and this session has {turns}"))
    })?;
    let left = sitting.file.id.clone();
    let fork = sitting.file.fork(sitting.console.agent.config().dirs(), Some(kept)).await?;
    sitting.move_to(fork).await?;
    for input in timeline[kept..].iter().flat_map(|turn| &turn.steps).flat_map(|step| &step.input) {
        status(DIM, &format!("left out: {}", brief(input, 100)));
    }
    status(
        DIM,
        &format!("the files stay as they are; `turnstep undo {left}` reverts their changes"),
    );
    greet(sitting).await
}

/// Names the session. Of one with a past, it shows the last exchange and what has changed since.
async fn greet(Sitting { session, console, .. }: &mut Sitting<'_>) -> Result {
    status(DIM, &format!("session {}; /help lists the commands", session.id()));
    let history = session.history().await?;
    let last_input = history.iter().rposition(|item| matches!(item, Item::User(_)));
    let Some(exchange) = last_input.filter(|_| ui::has_a_user()).map(|it| &history[it..]) else {
        return Ok(());
    };
    let said = exchange.iter().filter_map(|item| match item {
        Item::User(text) => Some((BOLD, "you: ", text.clone())),
        Item::Reply(reply) if reply.calls().next().is_none() => Some((PLAIN, "", reply.to_text())),
        _ => None,
    });
    for (style, who, text) in said {
        ui::excerpt(&format!("{who}{text}"), RECALLED_LINES, |line| status(style, line));
    }
    if !matches!(exchange.iter().rfind(|it| !matches!(it, Item::World(_))), Some(Item::Reply(it)) if it.calls().next().is_none())
    {
        status(DIM, "(no answer follows; `turnstep show` has what was done)");
    }
    for call in session.approvals().await? {
        let (name, id) = (brief(&call.name, 100), session.id());
        status(
            WARN,
            &format!(
                "{name} waits for approval: `turnstep continue {id}` goes on, and a new prompt does not"
            ),
        );
    }
    let news = console.signals.unless_interrupted(session.news()).await??;
    let news = if news.is_empty() { "nothing has changed".to_owned() } else { ui::changes(&news) };
    status(ACCENT, &format!("since then: {news}"));
    Ok(())
}
