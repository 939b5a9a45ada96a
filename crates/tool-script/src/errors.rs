//! Describes what a script threw, and tracks the rejections that it has not handled.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use rquickjs::{Coerced, Ctx, Value};

use crate::{
    Limits,
    limits::{MAX_STACK_BYTES, size},
};

/// The name under which the script's own code appears in a stack trace.
pub(crate) const FILE_NAME: &str = "script";

/// What precedes that code. It has no line break, so that lines keep the numbers that the model sees.
pub(crate) const CODE_PREFIX: &str = "(async function () { ";

/// A tool's error can hold all of a command's output.
const MAX_MESSAGE_BYTES: usize = 4096;

/// How much of a line of code is quoted.
const MAX_QUOTED_BYTES: usize = 120;

/// Follows an error about an unknown name, which usually comes from a habit of another environment.
const UNKNOWN_NAME_HINT: &str =
    "\nScripts have no Node.js or web APIs. Write `_` for a `-` in a tool's name.";

/// A value that a script threw, as the model is told about it.
pub(crate) struct Thrown {
    message: String,
    /// The line and the column in the script, each counted from 1.
    place: Option<(usize, usize)>,
}

impl Thrown {
    pub(crate) fn new<'js>(ctx: &Ctx<'js>, value: &Value<'js>, limits: &Limits) -> Self {
        let mut message = to_text(ctx, value).unwrap_or_default();
        let stack = value.as_object().and_then(|error| error.get::<_, String>("stack").ok());
        // Reading the value may have run the script's own code, which may have thrown in turn.
        ctx.catch();

        // QuickJS throws `null` if it has no memory left for an error.
        if value.is_null() || message == "InternalError: out of memory" {
            message =
                format!("it ran out of memory, which is limited to {}", size(limits.memory_bytes));
        } else if message == "RangeError: Maximum call stack size exceeded" {
            message =
                format!("it overflowed its stack, which is limited to {}", size(MAX_STACK_BYTES));
        } else if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message += "...";
        }
        Self { message, place: stack.as_deref().and_then(innermost_place) }
    }

    /// Returns the message, followed by the line of `code` that threw, if that is known.
    pub(crate) fn describe(&self, code: &str) -> String {
        let mut text = self.message.trim_end().to_owned();
        if let Some((number, column)) = self.place
            && let Some(line) = code.lines().nth(number.saturating_sub(1))
        {
            let column =
                if number == 1 { column.saturating_sub(CODE_PREFIX.len()) } else { column };
            text += &format!("\nAt line {number}: {}", excerpt_around(line, column));
        }
        if self.message.starts_with("ReferenceError") && self.message.ends_with("not defined") {
            text += UNKNOWN_NAME_HINT;
        }
        text
    }

    /// Adds the place of this interrupt to the `reason` for it. The engine knows only the last line
    /// that could have thrown.
    pub(crate) fn locate(&self, reason: &str) -> String {
        self.place
            .map_or_else(|| reason.to_owned(), |(line, _)| format!("{reason}\nNear line {line}."))
    }
}

/// Returns `line`, or the part of it around `column` if it is long.
fn excerpt_around(line: &str, column: usize) -> &str {
    let latest_start = line.len().saturating_sub(MAX_QUOTED_BYTES);
    let start =
        line.floor_char_boundary(column.saturating_sub(MAX_QUOTED_BYTES / 2).min(latest_start));
    line[start..line.floor_char_boundary(start + MAX_QUOTED_BYTES)].trim()
}

fn to_text<'js>(ctx: &Ctx<'js>, value: &Value<'js>) -> Option<String> {
    if value.is_object() && !value.is_error() {
        return ctx.json_stringify(value).ok()??.to_string().ok();
    }
    value.get::<Coerced<String>>().ok().map(|text| text.0)
}

/// Finds the script's innermost frame in a stack trace, such as `at f (script:3:14)`.
fn innermost_place(stack: &str) -> Option<(usize, usize)> {
    let (_, place) = stack.split_once(&format!("{FILE_NAME}:"))?;
    let mut numbers = place.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next().flatten().unwrap_or(1)))
}

/// The promises that were rejected and have no handler yet.
#[derive(Default)]
pub(crate) struct Rejections {
    /// The errors, by the number of the rejection.
    unhandled: BTreeMap<u64, Thrown>,
    /// The number of the last rejection of each promise, by a hash of its address. If the address is
    /// used again, the earlier promise is gone, and stays unhandled.
    numbers: HashMap<u64, u64>,
    count: u64,
}

/// Only the first unhandled rejection is reported, so this bounds the memory that the others take.
const MAX_TRACKED_REJECTIONS: usize = 50_000;

impl Rejections {
    pub(crate) fn add(&mut self, promise: &Value<'_>, error: Thrown) {
        if self.unhandled.len() < MAX_TRACKED_REJECTIONS {
            self.count += 1;
            self.numbers.insert(identity(promise), self.count);
            self.unhandled.insert(self.count, error);
        }
    }

    pub(crate) fn mark_handled(&mut self, promise: &Value<'_>) {
        if let Some(number) = self.numbers.remove(&identity(promise)) {
            self.unhandled.remove(&number);
        }
    }

    pub(crate) fn first(&self) -> Option<&Thrown> {
        self.unhandled.values().next()
    }
}

fn identity(promise: &Value<'_>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(promise)
}
