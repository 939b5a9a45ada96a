//! Separates a leading `<think>` block from the answer, for servers that leave it in the text.

use std::mem;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Text that starts with more white space than this is not searched for a block.
const MAX_LEADING_SPACE: usize = 64;

/// Splits text that arrives in pieces. The result does not depend on where the pieces end.
#[derive(Default)]
pub(super) struct ThinkTags {
    position: Position,
    /// Text that may turn out to be the start of a tag.
    held: String,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Position {
    #[default]
    Start,
    InBlock,
    /// The block has ended, and the white space after it is being skipped.
    AfterBlock,
    InAnswer,
}

#[derive(Default)]
pub(super) struct Split {
    pub(super) reasoning: String,
    pub(super) answer: String,
}

impl ThinkTags {
    /// Splits a whole text, or returns `None` if it does not start with a block.
    pub(super) fn split(text: &str) -> Option<Split> {
        text.trim_start().starts_with(OPEN).then(|| {
            let mut tags = Self::default();
            let (mut split, rest) = (tags.push(text), tags.flush());
            split.reasoning += &rest.reasoning;
            split.answer += &rest.answer;
            split
        })
    }

    /// Takes the next piece, and returns the text whose kind is now known.
    pub(super) fn push(&mut self, piece: &str) -> Split {
        let mut split = Split::default();
        let text = mem::take(&mut self.held) + piece;
        let mut rest = text.as_str();

        if self.position == Position::Start {
            let trimmed = rest.trim_start();
            let may_have_block = rest.len() - trimmed.len() <= MAX_LEADING_SPACE;
            if may_have_block && let Some(inside) = trimmed.strip_prefix(OPEN) {
                (self.position, rest) = (Position::InBlock, inside);
            } else if may_have_block && OPEN.starts_with(trimmed) {
                self.held = text;
                return split;
            } else {
                self.position = Position::InAnswer;
            }
        }
        if self.position == Position::InBlock {
            let Some((reasoning, after)) = rest.split_once(CLOSE) else {
                let partial_tag = rest.rfind('<').filter(|&at| CLOSE.starts_with(&rest[at..]));
                let (reasoning, held) = rest.split_at(partial_tag.unwrap_or(rest.len()));
                self.held = held.to_owned();
                return Split { reasoning: reasoning.to_owned(), answer: String::new() };
            };
            split.reasoning = reasoning.to_owned();
            (self.position, rest) = (Position::AfterBlock, after);
        }
        if self.position == Position::AfterBlock {
            rest = rest.trim_start();
            if !rest.is_empty() {
                self.position = Position::InAnswer;
            }
        }
        split.answer = rest.to_owned();
        split
    }

    /// Returns the text that was held back, once nothing more can follow.
    pub(super) fn flush(&mut self) -> Split {
        let held = mem::take(&mut self.held);
        match self.position {
            Position::InBlock => Split { reasoning: held, answer: String::new() },
            _ => Split { reasoning: String::new(), answer: held },
        }
    }
}
