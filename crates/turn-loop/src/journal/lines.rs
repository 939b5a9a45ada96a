//! The file format: one JSON object a line, each with a checksum that covers the lines before it.

use std::{
    io::{self, BufRead, Read, Write},
    path::Path,
};

use serde::{Deserialize, de::DeserializeOwned};

use super::{JournalError, Record};

/// The version of the [`Record`]s that this release writes. It also reads every earlier version.
pub const FORMAT: u64 = 5;
const MAX_LINE_BYTES: u64 = 1 << 30;

/// JSON from a provider has at most 128 levels, and a record adds a few around it.
const MAX_LINE_DEPTH: usize = 160;

/// A line is `{"sum":"xxxxxxxx",` followed by the bytes that the checksum covers.
const SUM_START: usize = r#"{"sum":""#.len();
const COVERED_START: usize = r#"{"sum":"xxxxxxxx","#.len();

/// The end of a file's last complete line.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct End {
    pub(super) byte: u64,
    sum: u32,
    /// The format that its lines have declared. A file from an earlier release is continued in ours.
    format: u64,
}

impl End {
    /// Writes the line for `record` into `line`, and returns the file's end after that line.
    pub(super) fn encode(self, record: &Record, line: &mut Vec<u8>) -> io::Result<Self> {
        line.clear();
        line.extend_from_slice(br#"{"sum":"xxxxxxxx","#);
        if self.format != FORMAT {
            write!(line, r#""format":{FORMAT},"#)?;
        }
        line.extend_from_slice(br#""record":"#);
        serde_json::to_writer(&mut *line, record)?;
        line.push(b'}');
        let sum = self.sum_of(&line[COVERED_START..]);
        write!(&mut line[SUM_START..], "{sum:08x}")?;
        line.push(b'\n');
        Ok(Self { byte: self.byte + line.len() as u64, sum, format: FORMAT })
    }

    fn sum_of(self, covered: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.sum);
        hasher.update(covered);
        hasher.finalize()
    }
}

/// Reads a file's records. It skips a last line that a crash has torn. If the last turn was never synced
/// and contains zeros, it skips the rest of that turn.
pub(super) struct Lines<'a, R> {
    file: R,
    path: &'a Path,
    line: Vec<u8>,
    line_number: usize,
    /// The offset at which the current line starts.
    line_start: u64,
    pub(super) end: End,
    /// Whether the bytes after `end` contain blocks that a power cut kept from reaching the disk.
    pub(super) has_holes: bool,
}

impl<'a, R: BufRead> Lines<'a, R> {
    pub(super) fn new(file: R, path: &'a Path) -> Self {
        Self {
            file,
            path,
            line: Vec::new(),
            line_number: 0,
            line_start: 0,
            end: End::default(),
            has_holes: false,
        }
    }

    /// Reads a file from the line after `end`, which is the end of the line with this number.
    pub(super) fn after(file: R, path: &'a Path, line_number: usize, end: End) -> Self {
        Self { line_number, end, ..Self::new(file, path) }
    }

    /// Moves to the next complete line and checks its checksum. Returns whether there was one.
    pub(super) fn advance(&mut self) -> Result<bool, JournalError> {
        let path = self.path;
        let Self { file, line, line_number, line_start, end, has_holes, .. } = self;
        let failed = |source| JournalError::Io { path: path.into(), source };
        let length = next_line(file, line).map_err(failed)?;
        *has_holes = line.contains(&0) && is_unsynced(file).map_err(failed)?;
        if *has_holes || !line.ends_with(b"\n") && length < MAX_LINE_BYTES {
            return Ok(false);
        }
        let format = format_of(line).unwrap_or(end.format);
        if format > FORMAT {
            return Err(JournalError::TooNew { path: path.into(), format });
        }
        *line_number += 1;
        *line_start = end.byte;
        let sum = end.sum_of(line.trim_ascii_end().get(COVERED_START..).unwrap_or_default());
        if !line.starts_with(format!(r#"{{"sum":"{sum:08x}","#).as_bytes()) {
            let reason = "its checksum is wrong, so it was changed or a line before it is missing";
            return Err(self.damaged(reason.to_owned()));
        }
        *end = End { byte: end.byte + length, sum, format };
        Ok(true)
    }

    fn damaged(&self, reason: String) -> JournalError {
        let (line, byte) = (self.line_number, self.line_start);
        JournalError::Damaged { path: self.path.into(), line, byte, reason }
    }
}

impl<R: BufRead> Iterator for Lines<'_, R> {
    type Item = Result<Record, JournalError>;

    fn next(&mut self) -> Option<Self::Item> {
        let line = self.advance().map(|has_more| has_more.then_some(())).transpose()?;
        Some(line.and_then(|()| decode(&self.line).map_err(|it| self.damaged(it.to_string()))))
    }
}

fn next_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<u64> {
    line.clear();
    Ok(file.take(MAX_LINE_BYTES).read_until(b'\n', line)? as u64)
}

/// Whether the `rest` of a file lies within the last turn. Each turn is synced before the next begins,
/// so only the last one can have been damaged by a power cut.
fn is_unsynced(rest: &mut impl BufRead) -> io::Result<bool> {
    let mut line = Vec::new();
    let (mut has_begun, mut has_ended) = (false, false);
    while next_line(rest, &mut line)? > 0 {
        let covered = line.get(COVERED_START..).unwrap_or_default();
        let declared = format_of(&line).map_or(0, |it| format!(r#""format":{it},"#).len());
        let is = |kind| covered.get(declared..).is_some_and(|it| it.starts_with(kind));
        let ends = is(br#""record":{"turn_ended""#);
        if has_ended || has_begun && ends {
            return Ok(false);
        }
        has_begun |= is(br#""record":{"turn""#);
        has_ended = ends;
    }
    Ok(true)
}

fn format_of(line: &[u8]) -> Option<u64> {
    let digits = line.get(COVERED_START..)?.strip_prefix(br#""format":"#)?;
    str::from_utf8(digits.split(|&byte| byte == b',').next()?).ok()?.parse().ok()
}

impl Record {
    /// Reads a record from its JSON, which may be nested more deeply than `serde_json` allows by default.
    ///
    /// # Errors
    ///
    /// Fails if `json` is not a record of this release's format or an earlier one.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        parse(json)
    }
}

fn decode(line: &[u8]) -> serde_json::Result<Record> {
    #[derive(Deserialize)]
    struct Line {
        record: Record,
    }
    Ok(parse::<Line>(line)?.record)
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|error| {
        if depth(json) > MAX_LINE_DEPTH {
            return Err(error);
        }
        let mut parser = serde_json::Deserializer::from_slice(json);
        parser.disable_recursion_limit();
        T::deserialize(&mut parser)
    })
}

fn depth(json: &[u8]) -> usize {
    let (mut depth, mut deepest, mut is_quoted) = (0usize, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b'[' | b'{' if !is_quoted => depth += 1,
            b']' | b'}' if !is_quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
