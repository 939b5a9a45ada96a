//! Writes JSON that stays open between pieces, and reads events.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use turn_core::ModelError;

use super::{failure, legal};

/// A request's body, up to its conversation.
pub(super) struct Object<'a>(List<'a>);

impl<'a> Object<'a> {
    pub(super) fn open(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self(List::new(out, true))
    }

    pub(super) fn field(&mut self, key: &str, value: &impl Serialize) {
        self.key(key);
        write(self.0.out, value);
    }

    /// Opens the last field, a list that the request's tail closes.
    pub(super) fn open_list(mut self, key: &str) -> List<'a> {
        self.key(key);
        self.0.out.push(b'[');
        List::new(self.0.out, true)
    }

    /// Opens the last field, with `first` ahead of the conversation's own items.
    pub(super) fn open_list_with(self, key: &str, first: impl IntoIterator<Item: Serialize>) {
        let mut list = self.open_list(key);
        first.into_iter().for_each(|item| list.push(&item));
        // The first item cannot know that a message came before it.
        list.out.extend((!list.empty).then_some(b','));
    }

    /// Opens `messages`, with the system prompt as the first. Only a part can carry a `mark`.
    pub(super) fn open_messages(self, system: &str, mark: Option<&Value>) {
        #[derive(Serialize)]
        #[serde(tag = "role", rename = "system")]
        struct System {
            content: Value,
        }
        let marked = |mark| json!([{ "type": "text", "text": system, "cache_control": mark }]);
        let first = (!legal::is_blank(system)).then(|| mark.map_or(system.into(), marked));
        self.open_list_with("messages", first.map(|content| System { content }));
    }

    fn key(&mut self, key: &str) {
        self.0.push(&key);
        self.0.out.push(b':');
    }
}

/// An open list.
pub(super) struct List<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

impl<'a> List<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>, empty: bool) -> Self {
        Self { out, empty }
    }

    pub(super) fn push(&mut self, value: &impl Serialize) {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        write(self.out, value);
    }
}

/// Closes the conversation's list and the body, with a `tool_choice` between if there is one.
pub(super) fn close(out: &mut Vec<u8>, tool_choice: Option<Value>) {
    out.push(b']');
    if let Some(tool_choice) = &tool_choice {
        Object(List::new(out, false)).field("tool_choice", tool_choice);
    }
    out.push(b'}');
}

fn write(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("wire types are plain data");
}

/// Reads an event, or a part of one.
pub(super) fn parse<'a, T: Deserialize<'a>>(data: &'a str) -> Result<T, ModelError> {
    serde_json::from_str(data).map_err(|error| {
        if error.is_eof() || data == "[DONE]" {
            failure::ended_early()
        } else {
            failure::malformed(error)
        }
    })
}
