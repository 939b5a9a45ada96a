//! Shows, undoes and redoes what a turn did to files.

use turnstep::{
    FileChange,
    exec::{Local, Restored, SkipReason, SkippedFile, TurnChanges},
    journal::Recording,
};
use turnstep_config::{Dirs, SessionFile};

use super::inspect::print_diff_line;
use crate::{
    error::{Error, Result},
    ui::{self, DIM, PLAIN},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Show,
    Undo,
    Redo,
}

/// A session may have been resumed in the current directory, so that is tried before the one where
/// it began.
pub(super) async fn run(dirs: &Dirs, id: &str, action: Action) -> Result {
    let session = SessionFile::find(dirs, id)?;
    if perform(&dirs.local()?.on_notice(|notice| ui::warn(notice)), &session.id, action).await? {
        return Ok(());
    }
    let recording = Recording::open_start(&session.path, 1)?;
    match recording.cwd().filter(|cwd| dirs.cwd != **cwd) {
        Some(cwd) => {
            let hint = "if you have moved that folder, move it back first";
            let dirs = Dirs::new(&dirs.home, cwd).map_err(|error| Error::from(error).hint(hint))?;
            in_session(&dirs.local()?, &session.id, action).await
        }
        None => say_there_is_nothing(action),
    }
}

pub(super) async fn in_session(local: &Local, session: &str, action: Action) -> Result {
    if perform(local, session, action).await? { Ok(()) } else { say_there_is_nothing(action) }
}

/// Returns whether there was anything to do.
async fn perform(local: &Local, session: &str, action: Action) -> Result<bool> {
    let outcome = match action {
        Action::Show => local.last_changes(session).await?.map(show_changes),
        Action::Undo => local.undo(session).await?.map(|restored| show_restored(action, restored)),
        Action::Redo => local.redo(session).await?.map(|restored| show_restored(action, restored)),
    };
    Ok(outcome.transpose()?.is_some())
}

fn say_there_is_nothing(action: Action) -> Result {
    let message = match action {
        Action::Show => "there are no changes to show",
        Action::Undo => "this session has nothing to undo",
        Action::Redo => "this session has nothing to redo",
    };
    ui::status(DIM, message);
    Ok(())
}

fn show_changes(TurnChanges { turn, diff, .. }: TurnChanges) -> Result {
    let what = if diff.is_empty() { "left every file as it was" } else { "changed these files" };
    ui::status(DIM, &format!("turn {turn} {what}"));
    Ok(diff.lines().try_for_each(|line| print_diff_line("", line))?)
}

fn show_restored(action: Action, restored: Restored) -> Result {
    let Restored { turn, files, skipped, intermediate_versions, .. } = restored;
    let verb = if action == Action::Redo { "redid" } else { "undid" };
    ui::status(DIM, &format!("{verb} turn {turn}"));
    for (path, change) in files {
        let verb = if change == FileChange::Deleted { "removed " } else { "restored" };
        ui::print(PLAIN, format!("{verb} {}", one_line(&path)))?;
    }
    for SkippedFile { path, reason, copy, .. } in &skipped {
        ui::print(ui::WARN, format!("left     {}: {reason}", one_line(path)))?;
        if let Some(copy) = copy {
            ui::print(DIM, format!("         the other version is in {}", one_line(copy)))?;
        }
    }
    if let Some(folder) = intermediate_versions {
        ui::status(DIM, &format!("the versions between its calls are in {}", one_line(&folder)));
    }
    if skipped.iter().any(|file| matches!(file.reason, SkipReason::Failed(_))) {
        let error = Error::failed("some files could not be restored");
        let hint = "after a first failure, the next undo tries those files once more";
        return Err(if action == Action::Undo { error.hint(hint) } else { error });
    }
    Ok(())
}

fn one_line(path: &std::path::Path) -> String {
    path.display().to_string().replace('\n', "\\n")
}
