//! The journal keeps an edit as a unified diff. An editor wants the text before and after.

use std::path::Path;

use agent_client_protocol::v1::schema::{Diff, ToolCallContent, ToolCallLocation};
use turnstep::{FileChange, FileEdit};

use super::text::fenced;

/// One diff for each hunk, and a word on what they leave out.
pub(super) fn content(edit: &FileEdit, path: &Path) -> Vec<ToolCallContent> {
    let diffs = hunks(&edit.diff).into_iter().map(|Hunk { old, new, .. }| {
        Diff::new(path, new).old_text((edit.change != FileChange::Created).then_some(old)).into()
    });
    let remark = match edit.change {
        _ if edit.is_cut => Some("the rest of the diff is left out"),
        FileChange::Deleted => Some("deleted"),
        _ if edit.diff.is_empty() => Some("written, with no text to compare"),
        _ => None,
    };
    diffs.chain(remark.map(|it| fenced("", &format!("{}: {it}", edit.path)).into())).collect()
}

/// Where the first hunk begins, unless the file is gone.
pub(super) fn location(edit: &FileEdit, path: &Path) -> Option<ToolCallLocation> {
    let line = hunks(&edit.diff).first().and_then(|hunk| hunk.line);
    (edit.change != FileChange::Deleted).then(|| ToolCallLocation::new(path).line(line))
}

#[derive(Debug, Default, PartialEq)]
struct Hunk {
    /// Its first line in the new file.
    line: Option<u32>,
    old: String,
    new: String,
}

fn hunks(diff: &str) -> Vec<Hunk> {
    let (mut hunks, mut lines) = (Vec::<Hunk>::new(), diff.split_inclusive('\n').peekable());
    while let Some(mut line) = lines.next() {
        // This is "\ No newline at end of file".
        if lines.next_if(|next| next.starts_with('\\')).is_some() {
            line = line.trim_end_matches('\n');
        }
        match (line.split_at_checked(1), hunks.last_mut()) {
            (Some(("@", ranges)), _) => {
                let new = ranges.split_once('+').and_then(|(_, it)| it.split([',', ' ']).next());
                hunks.push(Hunk { line: new.and_then(|it| it.parse().ok()), ..Hunk::default() });
            }
            (Some((sign, text)), Some(Hunk { old, new, .. })) => {
                old.extend((sign != "+").then_some(text));
                new.extend((sign != "-").then_some(text));
            }
            _ => {}
        }
    }
    hunks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hunk_gives_its_text_before_and_after() {
        let diff = "@@ -1,2 +1,2 @@\n @same\r\n--old\n++new\n\
                    @@ -9 +12 @@\n-énd\n\\ No newline at end of file\n+énd\n";
        let hunk = |line, old: &str, new: &str| Hunk { line, old: old.into(), new: new.into() };
        let expected =
            [hunk(Some(1), "@same\r\n-old\n", "@same\r\n+new\n"), hunk(Some(12), "énd", "énd\n")];
        assert_eq!(hunks(diff), expected);
    }
}
