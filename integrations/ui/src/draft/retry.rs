//! Keeps a withdrawn reply from showing twice.
//!
//! A withdrawn text stays on the screen for as long as the next attempt only repeats it, and nothing is
//! sent meanwhile. Once the two differ, the step is taken back and sent again up to that point.

use serde_json::json;

use super::{Draft, last_step_start, tools_in_last_step};
use crate::{
    AiSdk,
    message::{Part, TextKind},
};

/// A place in the message: the index of a part, and an offset in its text.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Position {
    part: usize,
    offset: usize,
}

impl Position {
    fn before_part(part: usize) -> Self {
        Self { part, offset: 0 }
    }
}

impl Draft {
    /// Returns where the next text would go. That is inside the last part, if that is a text.
    pub(super) fn end(&self) -> Position {
        match self.parts.last() {
            Some(Part::Text(last)) => {
                Position { part: self.parts.len() - 1, offset: last.text.len() }
            }
            _ => Position::before_part(self.parts.len()),
        }
    }

    pub(super) fn start_of_step(&self) -> Position {
        Position::before_part(last_step_start(&self.parts))
    }

    /// Returns the end of `piece` that the client does not have from a withdrawn attempt.
    pub(super) fn skip_repeated<'a>(&mut self, kind: TextKind, mut piece: &'a str) -> &'a str {
        while let Some(position) = self.repeated
            && !piece.is_empty()
        {
            let shown = match self.parts.get(position.part) {
                Some(Part::Text(shown)) if position != self.end() => shown,
                _ => {
                    self.settle_retry();
                    break;
                }
            };
            let rest = &shown.text[position.offset..];
            let length = rest.len().min(piece.len());
            if rest.is_empty() {
                self.repeated = Some(Position::before_part(position.part + 1));
            } else if shown.kind == kind && (rest.starts_with(piece) || piece.starts_with(rest)) {
                self.repeated = Some(Position { offset: position.offset + length, ..position });
                piece = &piece[length..];
            } else {
                self.settle_retry();
            }
        }
        piece
    }

    /// Takes back whatever the client has of a withdrawn attempt that the model has not written again.
    pub(super) fn settle_retry(&mut self) {
        let Some(position) = self.repeated.take().filter(|position| *position != self.end()) else {
            return;
        };
        self.take_back_step();
        let start = last_step_start(&self.parts);
        let mut kept = self.parts.split_off(start);
        let index = position.part.saturating_sub(start);
        kept.truncate(index + usize::from(position.offset > 0));
        if let Some(Part::Text(last)) = kept.get_mut(index) {
            last.text.truncate(position.offset);
        }
        for part in kept {
            self.add(part);
        }
    }

    /// Tells the client that everything in the last step is void.
    fn take_back_step(&mut self) {
        if self.client != AiSdk::V6 {
            return self.chunks.push(json!({ "type": "reset-step" }));
        }
        // Version 6 cannot remove a part, so each is marked for the page to hide.
        let mark = json!({ "turnstep": { "withdrawn": true } });
        self.end_texts(json!({ "providerMetadata": mark }));
        for tool in tools_in_last_step(&self.parts) {
            self.chunks.push(json!({
                "type": "tool-output-error",
                "toolCallId": tool.id,
                "errorText": "The call was withdrawn.",
                "providerExecuted": true,
                "providerMetadata": mark,
            }));
        }
        self.chunks.push(json!({ "type": "start-step" }));
    }
}
