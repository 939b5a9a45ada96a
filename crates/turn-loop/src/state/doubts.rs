//! Where each call stands in its session, which its key is made from. A call that repeats one of
//! unknown outcome stands where that one did, so that a service can tell that it has seen it.

use serde_json::Value;
use turn_core::{Item, ToolCall};

use super::State;
use crate::{CheckedCall, record::Record};

/// A call that had started when its process died, until a repeat of it has succeeded.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Doubt {
    place: String,
    /// Its tool, and its arguments as the model wrote them.
    wish: (String, Value),
    /// The call of the last reply that repeats it.
    repeat: Option<String>,
}

impl State {
    /// The time tells a session from a deleted one with the same id.
    pub(crate) fn place_of(&self, id: &str) -> String {
        let doubt = self.doubts.iter().find(|it| it.repeat.as_deref() == Some(id));
        let at = self.step.as_ref().map_or(0, |step| step.at);
        let own = || format!("{:?} {} {at} {id:?}", self.id, self.steps);
        doubt.map_or_else(own, |it| it.place.clone())
    }

    pub(super) fn keep_doubts(&mut self, record: &Record) {
        match record {
            Record::Turn { .. } => self.doubts.clear(),
            Record::Reply { reply, .. } if !self.doubts.is_empty() => {
                let mut calls: Vec<_> = reply.calls().map(|it| (&it.id, wish(it))).collect();
                for doubt in &mut self.doubts {
                    let same = calls.iter().position(|(_, wish)| *wish == doubt.wish);
                    doubt.repeat = same.map(|place| calls.remove(place).0.clone());
                }
            }
            Record::Continued { .. } => {
                let unknown = self.written_calls().filter(|it| self.open.is_unknown(&it.id));
                let new: Vec<_> = unknown.map(|it| (self.place_of(&it.id), wish(it))).collect();
                for (place, wish) in new {
                    if !self.doubts.iter().any(|it| it.place == place) {
                        self.doubts.push(Doubt { place, wish, repeat: None });
                    }
                }
            }
            Record::Result { result, .. } if !result.output.is_error => {
                self.doubts.retain(|it| it.repeat.as_ref() != Some(&result.call_id));
            }
            _ => {}
        }
    }

    /// The calls of the last reply, as the model wrote them.
    pub(crate) fn written_calls(&self) -> impl Iterator<Item = &ToolCall> {
        let item = self.history.last_reply().map(|place| &self.history.items[place]);
        let reply = if let Some(Item::Reply(reply)) = item { Some(reply) } else { None };
        reply.into_iter().flat_map(|reply| reply.calls())
    }
}

fn wish(call: &ToolCall) -> (String, Value) {
    let CheckedCall { name, arguments, .. } = CheckedCall::of(call);
    (name, arguments)
}
