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

#[derive(Debug)]
pub(crate) enum Change<'a> {
    Add { path: &'a str, content: String },
    Delete { path: &'a str },
    Update { path: &'a str, move_to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

#[derive(Debug, Default)]
pub(crate) struct Hunk<'a> {
    /// Lines to find first, one after the other, such as a class and then its method.
    pub(super) anchors: Vec<&'a str>,
    pub(super) lines: Vec<(Role, &'a str)>,
    pub(super) ends_file: bool,
    /// Whether it is headed as in a unified diff.
    pub(super) is_numbered: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Context,
    Removed,
    Added,
}

/// Text around the patch is ignored, since models often wrap it in a fence or a here-document.
pub(crate) fn parse(patch: &str) -> Result<Vec<Change<'_>>, String> {
    let mut lines = (1..).zip(patch.lines());
    lines.find(|(_, line)| line.trim() == BEGIN).ok_or(format!("it must start with `{BEGIN}`"))?;
    let mut body: Vec<(usize, &str)> = lines.collect();
    let end = body.iter().rposition(|(_, line)| line.trim() == END);
    body.truncate(end.ok_or(format!("it must end with `{END}`, so it may have been cut short"))?);

    let (mut parser, mut changes) = (Parser(body.iter().copied().peekable()), Vec::new());
    while let Some((number, header)) = parser.0.find(|(_, line)| !line.trim().is_empty()) {
        changes.push(parser.change(number, header.trim())?);
    }
    match changes.len() {
        0 => Err("it names no file".to_owned()),
        1..=MAX_FILES => Ok(changes),
        _ => Err(format!("it names over {MAX_FILES} files")),
    }
}

struct Parser<'a, 'b>(Peekable<Copied<slice::Iter<'b, (usize, &'a str)>>>);

impl<'a> Parser<'a, '_> {
    fn change(&mut self, number: usize, header: &'a str) -> Result<Change<'a>, String> {
        if let Some(path) = field(header, "*** Add File:") {
            return Ok(Change::Add { path, content: self.content()? });
        }
        if let Some(path) = field(header, "*** Delete File:") {
            return Ok(Change::Delete { path });
        }
        let path = field(header, "*** Update File:").ok_or_else(|| {
            let headers = "`*** Add File: `, `*** Update File: ` or `*** Delete File: `";
            format!("line {number} should be {headers} and a path")
        })?;
        let move_to = self.0.next_if_map(|line| field(line.1, "*** Move to:").ok_or(line));
        self.skip_file_names(path, move_to.unwrap_or(path));
        let mut hunks = Vec::new();
        while self.0.peek().is_some_and(|(_, line)| !line.starts_with("*** ")) {
            hunks.extend(Some(self.hunk()?).filter(|hunk| !hunk.lines.is_empty()));
        }
        if hunks.is_empty() && move_to.is_none() {
            return Err(format!("the update at line {number} has no hunk"));
        }
        Ok(Change::Update { path, move_to, hunks })
    }

    /// Skips a unified diff's `---` and `+++` lines. Only the names tell them from a hunk's.
    fn skip_file_names(&mut self, from: &str, to: &str) {
        let names = |line: Option<(usize, &str)>, sign, path: &str| {
            let named = line.and_then(|(_, line)| field(line, sign)?.split('\t').next());
            named.is_some_and(|named| Path::new(named).file_name() == Path::new(path).file_name())
        };
        let mut ahead = self.0.clone();
        if names(ahead.next(), "--- ", from) && names(ahead.next(), "+++ ", to) {
            self.0 = ahead;
        }
    }

    fn content(&mut self) -> Result<String, String> {
        let mut content = String::new();
        for (number, line) in self.block() {
            let text = line.strip_prefix('+').or(line.is_empty().then_some(""));
            content += text.ok_or(format!("line {number} is in a new file, so it needs a `+`"))?;
            content.push('\n');
        }
        self.0.next_if(|(_, line)| line.trim_end() == END_OF_FILE);
        Ok(content)
    }

    fn hunk(&mut self) -> Result<Hunk<'a>, String> {
        let mut hunk = Hunk::default();
        while let Some(header) = self.0.next_if_map(|line| line.1.strip_prefix("@@").ok_or(line)) {
            let heading = after_numbers(header);
            hunk.is_numbered |= heading.is_some();
            let anchor = heading.unwrap_or(header).trim().trim_end_matches("@@").trim_end();
            hunk.anchors.extend(Some(anchor).filter(|anchor| !anchor.is_empty()));
        }
        for (number, line) in self.block() {
            hunk.lines.push(match line.split_at_checked(1) {
                Some((" ", text)) => (Role::Context, text),
                Some(("-", text)) => (Role::Removed, text),
                Some(("+", text)) => (Role::Added, text),
                // Models drop the space that leads an empty line.
                None if line.is_empty() => (Role::Context, ""),
                _ if line.starts_with("\\ No newline") => continue,
                _ => return Err(format!("line {number} must start with a space, `-` or `+`")),
            });
        }
        hunk.ends_file = self.0.next_if(|(_, line)| line.trim_end() == END_OF_FILE).is_some();
        Ok(hunk)
    }

    /// The lines before the next header, without the empty ones that only set it off.
    fn block(&mut self) -> Vec<(usize, &'a str)> {
        let is_header = |line: &str| line.starts_with("*** ") || line.starts_with("@@");
        let mut block: Vec<_> =
            std::iter::from_fn(|| self.0.next_if(|(_, line)| !is_header(line))).collect();
        while block.pop_if(|(_, line)| line.is_empty()).is_some() {}
        block
    }
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.strip_prefix(name).map(str::trim).filter(|value| !value.is_empty())
}

/// The line numbers of a unified diff's header are dropped, as models do not get them right.
fn after_numbers(header: &str) -> Option<&str> {
    let numbers = header.trim().strip_prefix('-').filter(|it| it.starts_with(char::is_numeric))?;
    Some(numbers.split_once("@@").map_or("", |(_, heading)| heading))
}
