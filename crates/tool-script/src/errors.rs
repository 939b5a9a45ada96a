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

/// A tool's error can hold all of a command's output.
const MAX_MESSAGE_BYTES: usize = 4096;

/// A value that a script threw, as the model is told about it.
#[derive(Clone)]
pub(crate) struct Thrown {
    message: String,
    /// The line of the script, counted from 1.
    line: Option<usize>,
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
        Self { message, line: stack.as_deref().and_then(innermost_line) }
    }

    /// Returns the message, followed by the line if that is known.
    pub(crate) fn describe(&self) -> String {
        match self.line {
            Some(line) => format!("{} (at line {line})", self.message.trim_end()),
            None => self.message.clone(),
        }
    }

    /// Adds the place of this interrupt to the `reason` for it. The engine knows only the last line
    /// that could have thrown.
    pub(crate) fn locate(&self, reason: &str) -> String {
        self.line.map_or_else(|| reason.to_owned(), |line| format!("{reason} (near line {line})"))
    }
}

fn to_text<'js>(ctx: &Ctx<'js>, value: &Value<'js>) -> Option<String> {
    if value.is_object() && !value.is_error() {
        return ctx.json_stringify(value).ok()??.to_string().ok();
    }
    value.get::<Coerced<String>>().ok().map(|text| text.0)
}

/// Finds the script's innermost frame in a stack trace, such as `at f (script:3:14)`.
fn innermost_line(stack: &str) -> Option<usize> {
    let (_, place) = stack.split_once(&format!("{FILE_NAME}:"))?;
    place.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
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
