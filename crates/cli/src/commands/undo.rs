//! `changes`, `undo` and `redo`: shows, reverts and reapplies what a turn did to files.

use std::path::Path;

use turnstep::{
    FileChange,
    exec::{Local, Restored, SkipReason, SkippedFile, TurnChanges},
    journal::Recording,
};
use turnstep_config::{Dirs, SessionFile};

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

/// Performs `action` in the current directory, because the session may have been resumed there. If
/// there is nothing to do, this tries the directory in which the session began.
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
            run_in(&dirs.local()?, &session.id, action).await
        }
        None => report_nothing_to_do(action),
    }
}

/// Performs `action` in the directory of `local`.
pub(super) async fn run_in(local: &Local, session: &str, action: Action) -> Result {
    if perform(local, session, action).await? { Ok(()) } else { report_nothing_to_do(action) }
}

/// Performs `action` and shows its outcome. Returns whether there was anything to do.
async fn perform(local: &Local, session: &str, action: Action) -> Result<bool> {
    let outcome = match action {
        Action::Show => local.last_changes(session).await?.map(show_changes),
        Action::Undo => local.undo(session).await?.map(|restored| show_restored(action, restored)),
        Action::Redo => local.redo(session).await?.map(|restored| show_restored(action, restored)),
    };
    Ok(outcome.transpose()?.is_some())
}

fn report_nothing_to_do(action: Action) -> Result {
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
    Ok(ui::print_diff("", &diff)?)
}

fn show_restored(action: Action, restored: Restored) -> Result {
    let Restored { turn, files, skipped, intermediate_versions, .. } = restored;
    let verb = if action == Action::Redo { "redid" } else { "undid" };
    ui::status(DIM, &format!("{verb} turn {turn}"));
    for (path, change) in files {
        let verb = if change == FileChange::Deleted { "removed " } else { "restored" };
        ui::print(PLAIN, format!("{verb} {}", display_path(&path)))?;
    }
    for SkippedFile { path, reason, copy, .. } in &skipped {
        ui::print(ui::WARN, format!("left     {}: {reason}", display_path(path)))?;
        if let Some(copy) = copy {
            ui::print(DIM, format!("         the other version is in {}", display_path(copy)))?;
        }
    }
    if let Some(folder) = intermediate_versions {
        ui::status(
            DIM,
            &format!("the versions between its calls are in {}", display_path(&folder)),
        );
    }
    if skipped.iter().any(|file| matches!(file.reason, SkipReason::Failed(_))) {
        let error = Error::failed("some files could not be restored");
        let hint = "after a first failure, the next undo tries those files once more";
        return Err(if action == Action::Undo { error.hint(hint) } else { error });
    }
    Ok(())
}

/// Formats a path so that it stays on one line.
fn display_path(path: &Path) -> String {
    path.display().to_string().replace('\n', "\\n")
}
