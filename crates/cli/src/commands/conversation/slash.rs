//! The conversation's slash commands. A new one needs a line in [`HELP`] and an arm in [`run`].

use turnstep::journal::Recording;

use super::greeting;
use crate::{
    commands::{
        mcp, step,
        undo::{self, Action},
    },
    error::{Error, Result},
    session::OpenSession,
    ui::{self, DIM, PLAIN, one_line, status},
};

const HELP: &str = "\
/step [INPUT]        show what the model would see now
/diff                show what the last turn did to files
/undo                revert those changes; repeat to go further back
/redo                reapply the changes that the last undo reverted
/fork [N]            go back one turn, or N, in a copy of the session
/jobs [stop ID]      list the commands that are still running, or stop one
/mcp [restart NAME]  list the MCP servers, or restart one
/compact             replace the history with a summary
/model NAME          use another model from the next turn on
/quit                exit, as Ctrl-D does
A line typed during a turn steers it. Ctrl-C cancels the turn and keeps the session.";

pub(super) fn is_quit(line: &str) -> bool {
    matches!(line, "/quit" | "/exit")
}

/// Runs `line` if it is a slash command, and returns whether it was one.
pub(super) async fn run(line: &str, open: &mut OpenSession<'_>) -> Result<bool> {
    let Some((name, arguments)) = ui::parse_slash_command(line) else { return Ok(false) };
    match name {
        "help" => status(PLAIN, HELP),
        "step" => preview_step(open, arguments).await?,
        "diff" | "undo" | "redo" if !arguments.is_empty() => {
            return Err(Error::usage(format!("/{name} takes no arguments")));
        }
        "diff" => file_changes(open, Action::Show).await?,
        "undo" => file_changes(open, Action::Undo).await?,
        "redo" => file_changes(open, Action::Redo).await?,
        "fork" => fork(open, arguments).await?,
        "jobs" => ui::jobs::slash_command(&open.console.jobs, arguments)?,
        "mcp" => {
            let running = mcp::slash_command(&open.console.agent, arguments);
            open.console.signals.unless_interrupted(running).await??;
        }
        "compact" => open.console.follow(open.session.compact()).await?,
        "model" => set_model(open, arguments)?,
        _ if arguments.is_empty() => {
            let error = Error::usage(format!("there is no command {line}"));
            return Err(error.hint("/help lists them"));
        }
        // With more words, the line may be a prompt such as "/tmp is full".
        _ => return Ok(false),
    }
    Ok(true)
}

async fn preview_step(open: &mut OpenSession<'_>, input: &str) -> Result {
    let preview = open.session.preview((!input.is_empty()).then_some(input));
    let captured = open.console.signals.unless_interrupted(preview).await?;
    open.console.show_config_warnings()?;
    step::show(&captured?, &open.console.agent.config_now())
}

async fn file_changes(open: &OpenSession<'_>, action: Action) -> Result {
    if !open.console.jobs.list().is_empty() {
        status(DIM, "this leaves out what jobs have changed between the model's calls");
    }
    undo::run_in(open.console.agent.local(), open.session.id(), action).await
}

fn set_model(open: &mut OpenSession<'_>, name: &str) -> Result {
    if name.is_empty() {
        return Err(Error::usage("no model is named").hint("write it as /model NAME"));
    }
    open.set_model(name)?;
    status(DIM, &format!("the next turn uses {name}"));
    Ok(())
}

/// Switches to a copy of the session that lacks its last turns. A dropped turn is not counted, because
/// it left nothing in the history to go back from.
async fn fork(open: &mut OpenSession<'_>, arguments: &str) -> Result {
    let turns = Recording::open(&open.file.path)?.timeline();
    let counted: Vec<_> =
        turns.iter().enumerate().filter(|(_, turn)| !turn.was_dropped()).collect();
    let turns_back = if arguments.is_empty() { Ok(1) } else { arguments.parse::<usize>() };
    let left_out = match turns_back {
        Ok(turns_back) if turns_back <= counted.len() => &counted[counted.len() - turns_back..],
        _ => {
            return Err(Error::usage(format!(
                "/fork takes how many turns to go back, and this session has {}",
                counted.len()
            )));
        }
    };
    let turns_kept = left_out.first().map_or(turns.len(), |(index, _)| *index);

    let original_id = open.file.id.clone();
    let copy = open.file.fork(open.console.agent.config().dirs(), Some(turns_kept)).await?;
    open.switch_to(copy).await?;

    for step in left_out.iter().flat_map(|(_, turn)| &turn.steps) {
        for input in &step.input {
            status(DIM, &format!("left out: {}", one_line(input, 100)));
        }
    }
    let undo = format!("`turnstep undo {original_id}`");
    status(DIM, &format!("the files stay as they are; {undo} reverts their changes"));
    greeting::show_id(open);
    greeting::show_recap(open).await
}
