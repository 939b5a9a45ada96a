//! The file format: one JSON object a line, each with a checksum that covers the lines before it.

use std::{
    io::{self, BufRead, Read, Write},
    path::Path,
};

use serde::Deserialize;

use super::{JournalError, Record};

const FORMAT: u64 = 1;
const LONGEST_LINE: u64 = 1 << 30;

/// A line is `{"sum":"xxxxxxxx",` and then what that covers.
const SUM_START: usize = r#"{"sum":""#.len();
const COVERED_START: usize = r#"{"sum":"xxxxxxxx","#.len();

/// Where the whole lines of a file end.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct End {
    pub(super) byte: u64,
    sum: u32,
}

impl End {
    /// Puts the line for `record` into `line`, and gives the end after it.
    pub(super) fn encode(self, record: &Record, line: &mut Vec<u8>) -> io::Result<Self> {
        line.clear();
        line.extend_from_slice(br#"{"sum":"xxxxxxxx","#);
        if self.byte == 0 {
            write!(line, r#""format":{FORMAT},"#)?;
        }
        line.extend_from_slice(br#""record":"#);
        serde_json::to_writer(&mut *line, record)?;
        line.push(b'}');
        let sum = self.sum_of(&line[COVERED_START..]);
        write!(&mut line[SUM_START..], "{sum:08x}")?;
        line.push(b'\n');
        Ok(Self { byte: self.byte + line.len() as u64, sum })
    }

    fn sum_of(self, covered: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.sum);
        hasher.update(covered);
        hasher.finalize()
    }
}

/// Reads up to `most` records. A last line with no end was torn by a crash, and is passed over.
pub(super) fn read(
    mut file: impl BufRead,
    path: &Path,
    most: usize,
) -> Result<(Vec<Record>, End), JournalError> {
    let (mut records, mut end, mut line) = (Vec::new(), End::default(), Vec::new());
    while records.len() < most {
        line.clear();
        let read = file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
        let length = read.map_err(|source| JournalError::Io { path: path.into(), source })? as u64;
        if !line.ends_with(b"\n") && length < LONGEST_LINE {
            break;
        }
        if let Some(format) = format_of(&line).filter(|&format| end.byte == 0 && format > FORMAT) {
            return Err(JournalError::TooNew { path: path.into(), format });
        }
        let (record, sum) =
            decode(line.trim_ascii_end(), end).map_err(|reason| JournalError::Damaged {
                path: path.into(),
                line: records.len() + 1,
                byte: end.byte,
                reason,
            })?;
        records.push(record);
        end = End { byte: end.byte + length, sum };
    }
    Ok((records, end))
}

fn format_of(line: &[u8]) -> Option<u64> {
    let digits = line.get(COVERED_START..)?.strip_prefix(br#""format":"#)?;
    str::from_utf8(digits.split(|&byte| byte == b',').next()?).ok()?.parse().ok()
}

fn decode(line: &[u8], before: End) -> Result<(Record, u32), String> {
    #[derive(Deserialize)]
    struct Line {
        record: Record,
    }
    let sum = before.sum_of(line.get(COVERED_START..).unwrap_or_default());
    if !line.starts_with(format!(r#"{{"sum":"{sum:08x}","#).as_bytes()) {
        return Err(
            "its checksum is wrong, so it was changed or a line before it is missing".to_owned()
        );
    }
    let Line { record } = serde_json::from_slice(line).map_err(|error| error.to_string())?;
    Ok((record, sum))
}
