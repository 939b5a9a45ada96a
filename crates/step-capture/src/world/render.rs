//! Formats world sections and diffs as the text that the model reads.
//!
//! The text is added to the history as an `Item::World`. The request's encoder later adds a
//! [marker](crate::WorldMarker) to each block, and the model's wire decides which role carries it.

use std::fmt::{self, Write};

use super::{ChangeKind, Section, WorldDiff};

/// Explains the blocks to the model. It precedes the first description of the world.
const PREFACE: &str = "The runtime writes these world blocks. A later block replaces an earlier one \
                       of the same kind and name.";

impl fmt::Display for WorldDiff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sections = self.sections.iter().map(|(change, section)| (Some(*change), section));
        let blocks = sections.chain(self.events.iter().map(|event| (None, event)));
        for (index, (change, section)) in blocks.enumerate() {
            match index {
                0 if self.is_first => writeln!(f, "{PREFACE}")?,
                0 => {}
                _ => f.write_char('\n')?,
            }
            write_block(f, section, change.filter(|_| !self.is_first))?;
        }
        Ok(())
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_block(f, self, None)
    }
}

/// Writes one section as a `<world>` block.
fn write_block(
    f: &mut fmt::Formatter<'_>,
    section: &Section,
    change: Option<ChangeKind>,
) -> fmt::Result {
    write!(f, "<world kind=\"{}\"", section.kind)?;
    if !section.name.is_empty() {
        f.write_str(" name=\"")?;
        for c in section.name.chars() {
            match c {
                '"' | '<' | '>' | '\0'..' ' => write!(f, "&#{};", u32::from(c))?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')?;
    }
    if let Some(change) = change {
        write!(f, " change=\"{}\"", change.as_str())?;
    }
    if change == Some(ChangeKind::Removed) {
        return f.write_str(">This no longer applies.</world>");
    }
    write!(f, ">\n{}\n</world>", escape_world_tags(&section.text))
}

/// Escapes each `<` in `text` that could be mistaken for the start of a `world` tag. Code such as
/// `Vec<T>` is left unchanged.
pub fn escape_world_tags(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (index, after_bracket) in text.split('<').enumerate() {
        if index > 0 {
            escaped += if looks_like_world_tag(after_bracket) { "&lt;" } else { "<" };
        }
        escaped += after_bracket;
    }
    escaped
}

/// Returns whether the text after a `<` could be read as an opening or closing `world` tag. Spaces,
/// slashes and invisible characters are skipped, because a model would skip them too.
fn looks_like_world_tag(after_bracket: &str) -> bool {
    let visible = after_bracket.chars().filter(|c| c.is_ascii_graphic() && !"/\\".contains(*c));
    visible.take("world".len()).map(|c| c.to_ascii_lowercase()).eq("world".chars())
}
