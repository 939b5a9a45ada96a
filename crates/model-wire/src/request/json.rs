//! Writes a JSON body that stays open between the pieces of a request.

use serde::Serialize;
use serde_json::{Map, Value};

use super::key_order::Ordered;

/// An object that has been opened, such as a request's body.
pub(crate) struct Object<'a>(List<'a>);

impl<'a> Object<'a> {
    /// Opens the body, and writes `options` as its first fields.
    pub(crate) fn open(out: &'a mut Vec<u8>, options: &Map<String, Value>) -> Self {
        out.push(b'{');
        let mut object = Self(List::new(out, true));
        for (key, value) in options {
            object.field(key, &Ordered(value));
        }
        object
    }

    pub(crate) fn field(&mut self, key: &str, value: &impl Serialize) {
        self.key(key);
        write(self.0.out, value);
    }

    /// Opens the last field as a list, and starts it with `entries`. A later piece must add at
    /// least one more entry, and then [`close`] the list and the object.
    pub(crate) fn open_list(mut self, key: &str, entries: &[impl Serialize]) {
        self.key(key);
        self.0.out.push(b'[');
        for entry in entries {
            write(self.0.out, entry);
            // The later piece cannot know that an entry came before it, so it adds no comma.
            self.0.out.push(b',');
        }
    }

    fn key(&mut self, key: &str) {
        self.0.push(&key);
        self.0.out.push(b':');
    }
}

/// A list that has been opened.
pub(crate) struct List<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> List<'a> {
    pub(crate) fn new(out: &'a mut Vec<u8>, is_empty: bool) -> Self {
        Self { out, is_empty }
    }

    pub(crate) fn push(&mut self, value: &impl Serialize) {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        write(self.out, value);
    }

    /// Opens an object as the next entry.
    pub(crate) fn open_object(self) -> Object<'a> {
        if !self.is_empty {
            self.out.push(b',');
        }
        Object::open(self.out, &Map::new())
    }
}

/// Closes an open list, adds `tool_choice` if there is one, and closes the object around them.
pub(crate) fn close(out: &mut Vec<u8>, tool_choice: Option<Value>) {
    out.push(b']');
    if let Some(tool_choice) = &tool_choice {
        Object(List::new(out, false)).field("tool_choice", tool_choice);
    }
    out.push(b'}');
}

fn write(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("wire types are plain data");
}
