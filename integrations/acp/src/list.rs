//! The sessions in the home, whichever program recorded them.

use std::path::Path;

use agent_client_protocol::v1::schema::{ListSessionsRequest, ListSessionsResponse, SessionInfo};
use jiff::Timestamp;
use turnstep::journal::Recording;
use turnstep_config::{Dirs, SessionFile};

use crate::{
    error::{Error, Result},
    transcript::title,
};

const PAGE: usize = 100;

/// The one last written to comes first. This blocks while it reads the start of each file.
pub(crate) fn page(dirs: &Dirs, request: &ListSessionsRequest) -> Result<ListSessionsResponse> {
    let from = request.cursor.as_deref().map(|cursor| {
        let place = cursor.split_once(' ').and_then(|(time, id)| Some((time.parse().ok()?, id)));
        place.ok_or_else(|| Error::BadRequest("that is no cursor of ours".to_owned()))
    });
    let from = from.transpose()?;
    let files = SessionFile::list(dirs);
    let mut sessions = files
        .iter()
        .filter(|file| from.is_none_or(|from| (modified(file), &*file.id) <= from))
        .filter_map(|file| describe(file, dirs, request.cwd.as_deref()));
    let page = sessions.by_ref().take(PAGE).collect();
    let next = sessions.next().and_then(|it| Some(format!("{} {}", it.updated_at?, it.session_id)));
    Ok(ListSessionsResponse::new(page).next_cursor(next))
}

/// There is none for a session with no input, or of another directory than the one `asked` for.
fn describe(file: &SessionFile, dirs: &Dirs, asked: Option<&Path>) -> Option<SessionInfo> {
    let start = Recording::open_start(&file.path, 3).ok()?;
    let (cwd, text) = (start.cwd()?, start.first_input()?);
    // The journal has the directory resolved, and the editor knows it by its own name.
    let cwd = match asked {
        Some(asked) => (dirs.cwd == Path::new(cwd)).then_some(asked)?,
        None => Path::new(cwd),
    };
    let info = SessionInfo::new(file.id.clone(), cwd);
    Some(info.title(title(text)).updated_at(modified(file).to_string()))
}

fn modified(file: &SessionFile) -> Timestamp {
    file.modified.try_into().unwrap_or_default()
}
