//! Parses the `apply_patch` format.

use std::{
    iter::{Copied, Peekable},
    path::Path,
    slice,
};

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const END_OF_FILE: &str = "*** End of File";
const MAX_FILES: usize = 256;

/// What a patch does to one file.
#[derive(Debug)]
pub(crate) enum Change<'a> {
    Add { path: &'a str, content: String },
    Delete { path: &'a str },
    Update { path: &'a str, move_to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

/// One group of changed lines, with their context.
#[derive(Debug, Default)]
pub(crate) struct Hunk<'a> {
    /// The text of the hunk's `@@` lines. These are found first, one after another, such as a class
    /// and then its method.
    pub(super) anchors: Vec<&'a str>,
    pub(super) lines: Vec<(Role, &'a str)>,
    /// Whether the hunk must match at the end of the file.
    pub(super) ends_file: bool,
    /// Whether the hunk's header has line numbers, as in a unified diff.
    pub(super) has_line_numbers: bool,
}

/// What a hunk does with one of its lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Context,
    Removed,
    Added,
}

/// Parses a patch into its changes.
///
/// Text around the patch is ignored, because models often wrap it in a code fence or a heredoc.
pub(crate) fn parse(patch: &str) -> Result<Vec<Change<'_>>, String> {
    let mut lines = (1..).zip(patch.lines());
    lines.find(|(_, line)| line.trim() == BEGIN).ok_or(format!("it must start with `{BEGIN}`"))?;
    let mut body: Vec<(usize, &str)> = lines.collect();
    let end = body.iter().rposition(|(_, line)| line.trim() == END);
    body.truncate(end.ok_or(format!("it must end with `{END}`, so it may have been cut short"))?);

    let mut parser = Parser { lines: body.iter().copied().peekable() };
    let mut changes = Vec::new();
    while let Some((number, header)) = parser.lines.find(|(_, line)| !line.trim().is_empty()) {
        changes.push(parser.change(number, header.trim())?);
    }
    match changes.len() {
        0 => Err("it names no file".to_owned()),
        1..=MAX_FILES => Ok(changes),
        _ => Err(format!("it names more than {MAX_FILES} files")),
    }
}

struct Parser<'a, 'b> {
    /// The remaining lines of the patch, each with its line number.
    lines: Peekable<Copied<slice::Iter<'b, (usize, &'a str)>>>,
}

impl<'a> Parser<'a, '_> {
    /// Parses the change that starts with `header`, which is line `number` of the patch.
    fn change(&mut self, number: usize, header: &'a str) -> Result<Change<'a>, String> {
        if let Some(path) = value_after(header, "*** Add File:") {
            return Ok(Change::Add { path, content: self.content()? });
        }
        if let Some(path) = value_after(header, "*** Delete File:") {
            return Ok(Change::Delete { path });
        }
        let path = value_after(header, "*** Update File:").ok_or_else(|| {
            let headers = "`*** Add File: `, `*** Update File: ` or `*** Delete File: `";
            format!("line {number} should be {headers} and a path")
        })?;
        let move_to =
            self.lines.next_if_map(|line| value_after(line.1, "*** Move to:").ok_or(line));
        self.skip_file_names(path, move_to.unwrap_or(path));
        let mut hunks = Vec::new();
        while self.lines.peek().is_some_and(|(_, line)| !line.starts_with("*** ")) {
            let hunk = self.hunk()?;
            if !hunk.lines.is_empty() {
                hunks.push(hunk);
            }
        }
        if hunks.is_empty() && move_to.is_none() {
            return Err(format!("the update at line {number} has no hunk"));
        }
        Ok(Change::Update { path, move_to, hunks })
    }

    /// Skips the `---` and `+++` lines of a unified diff. Only the file names in them distinguish
    /// them from a removed line and an added line.
    fn skip_file_names(&mut self, from: &str, to: &str) {
        let names_file = |line: Option<(usize, &str)>, sign, path: &str| {
            let named = line.and_then(|(_, line)| value_after(line, sign)?.split('\t').next());
            named.is_some_and(|named| Path::new(named).file_name() == Path::new(path).file_name())
        };
        let mut lookahead = self.lines.clone();
        if names_file(lookahead.next(), "--- ", from) && names_file(lookahead.next(), "+++ ", to) {
            self.lines = lookahead;
        }
    }

    /// Parses the content of a new file.
    fn content(&mut self) -> Result<String, String> {
        let mut content = String::new();
        for (number, line) in self.block() {
            let text = if line.is_empty() { Some("") } else { line.strip_prefix('+') };
            content +=
                text.ok_or(format!("line {number} is in a new file, so it must start with `+`"))?;
            content.push('\n');
        }
        self.lines.next_if(|(_, line)| line.trim_end() == END_OF_FILE);
        Ok(content)
    }

    fn hunk(&mut self) -> Result<Hunk<'a>, String> {
        let mut hunk = Hunk::default();
        while let Some(header) =
            self.lines.next_if_map(|line| line.1.strip_prefix("@@").ok_or(line))
        {
            let heading = unified_diff_heading(header);
            hunk.has_line_numbers |= heading.is_some();
            let anchor = heading.unwrap_or(header).trim().trim_end_matches("@@").trim_end();
            if !anchor.is_empty() {
                hunk.anchors.push(anchor);
            }
        }
        for (number, line) in self.block() {
            hunk.lines.push(match line.split_at_checked(1) {
                Some((" ", text)) => (Role::Context, text),
                Some(("-", text)) => (Role::Removed, text),
                Some(("+", text)) => (Role::Added, text),
                // Models often omit the leading space of an empty context line.
                None if line.is_empty() => (Role::Context, ""),
                _ if line.starts_with("\\ No newline") => continue,
                _ => return Err(format!("line {number} must start with a space, `-` or `+`")),
            });
        }
        hunk.ends_file = self.lines.next_if(|(_, line)| line.trim_end() == END_OF_FILE).is_some();
        Ok(hunk)
    }

    /// Consumes the lines before the next header, and returns them without the trailing empty
    /// lines, which only separate them from that header.
    fn block(&mut self) -> Vec<(usize, &'a str)> {
        let is_header = |line: &str| line.starts_with("*** ") || line.starts_with("@@");
        let mut block: Vec<_> =
            std::iter::from_fn(|| self.lines.next_if(|(_, line)| !is_header(line))).collect();
        while block.pop_if(|(_, line)| line.is_empty()).is_some() {}
        block
    }
}

/// Returns the trimmed text after the prefix `name`, or `None` if the prefix or the text is
/// missing.
fn value_after<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.strip_prefix(name).map(str::trim).filter(|value| !value.is_empty())
}

/// Returns the text after the line numbers in a unified diff's hunk header, or `None` if `header`
/// has no line numbers. The numbers are ignored, because models do not get them right.
fn unified_diff_heading(header: &str) -> Option<&str> {
    let numbers =
        header.trim().strip_prefix('-').filter(|rest| rest.starts_with(char::is_numeric))?;
    Some(numbers.split_once("@@").map_or("", |(_, heading)| heading))
}
