//! The text that the model reads. It joins the history as an `Item::World`, which each wire sends
//! as a user's message.

use std::fmt::{self, Write};

use super::{ChangeKind, Section, WorldDiff};

const PREFACE: &str = "The runtime writes these world blocks, and never inside a tool's result. \
                       A later block replaces an earlier one of the same kind and name.";

impl fmt::Display for WorldDiff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sections = self.sections.iter().map(|(change, it)| (Some(*change), it));
        let blocks = sections.chain(self.events.iter().map(|it| (None, it)));
        for (place, (change, section)) in blocks.enumerate() {
            match place {
                0 if self.is_first => writeln!(f, "{PREFACE}")?,
                0 => {}
                _ => f.write_char('\n')?,
            }
            block(f, section, change.filter(|_| !self.is_first))?;
        }
        Ok(())
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        block(f, self, None)
    }
}

fn block(f: &mut fmt::Formatter<'_>, section: &Section, change: Option<ChangeKind>) -> fmt::Result {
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
        return f.write_str(">No longer holds.</world>");
    }
    f.write_str(">\n")?;
    // Only what could pass for our own tag is escaped, so that code such as `Vec<T>` stays as it is.
    for (place, after) in section.text.split('<').enumerate() {
        if place > 0 {
            f.write_str(if names_our_tag(after) { "&lt;" } else { "<" })?;
        }
        f.write_str(after)?;
    }
    f.write_str("\n</world>")
}

/// Spaces, slashes and invisible characters are passed over, as a model would pass over them.
fn names_our_tag(after_bracket: &str) -> bool {
    let visible = after_bracket.chars().filter(|c| c.is_ascii_graphic() && !"/\\".contains(*c));
    visible.take(5).map(|c| c.to_ascii_lowercase()).eq("world".chars())
}
