//! What the embedder has set that shapes a request, as a journal keeps it, and the way back from that.

use serde_json::{Map, Value};

use super::{Provider, ToolChangeMode, provider::capabilities_of};
use crate::Wire;

impl Provider {
    /// A default is ours and may change, so it is left out.
    pub(super) fn chosen(&self) -> Map<String, Value> {
        let (ours, usual) = (&self.capabilities, capabilities_of(self.wire));
        let changed = |ours: Value, usual: Value| (ours != usual).then_some(ours);
        let own = [
            ("wire", Some(self.wire.to_string().into())),
            ("images", changed(ours.images.into(), usual.images.into())),
            ("parallel_calls", changed(ours.parallel_calls.into(), usual.parallel_calls.into())),
            (MAX_OUTPUT, changed(ours.max_output_tokens.into(), usual.max_output_tokens.into())),
            ("appends_tools", self.tool_changes.map(|it| (it == ToolChangeMode::Append).into())),
            ("structured_output", self.structured_output.map(Value::from)),
            ("effort", self.effort.clone().map(Value::from)),
        ];
        let own = own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        own.chain(self.extra_body.clone()).collect()
    }

    /// The same address and key, with what was `chosen` in the place of its own. An address serves
    /// only one wire.
    pub(super) fn having(&self, chosen: &Map<String, Value>) -> Option<Self> {
        let (mut it, mut rest, usual) = (self.clone(), chosen.clone(), capabilities_of(self.wire));
        rest.remove("wire").filter(|wire| *wire == self.wire.to_string())?;
        let mut flag = |key| rest.remove(key)?.as_bool();
        it.capabilities.images = flag("images").unwrap_or(usual.images);
        it.capabilities.parallel_calls = flag("parallel_calls").unwrap_or(usual.parallel_calls);
        it.structured_output = flag("structured_output");
        let mode = |appends| if appends { ToolChangeMode::Append } else { ToolChangeMode::Rewrite };
        it.tool_changes = flag("appends_tools").map(mode);
        it.effort = rest.remove("effort").and_then(|it| it.as_str().map(str::to_owned));
        // On Responses that is a key of the body too.
        let is_of_the_body = self.wire == Wire::Responses
            && rest.get(MAX_OUTPUT).is_some_and(|most| *most != it.capabilities.max_output_tokens);
        let most = (!is_of_the_body).then(|| rest.remove(MAX_OUTPUT)?.as_u64()).flatten();
        it.capabilities.max_output_tokens = most.map_or(usual.max_output_tokens, |it| it as usize);
        it.extra_body = rest;
        Some(it)
    }
}

const MAX_OUTPUT: &str = "max_output_tokens";
