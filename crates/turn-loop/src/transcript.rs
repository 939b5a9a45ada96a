//! The history, both as items and as the bytes that a model's wire has made of them.

use std::{collections::HashSet, sync::Arc};

use turn_core::{
    Bytes, Capabilities, Content, Head, Item, Model, Part, Piece, Reply, Request, ToolSpec,
};

use crate::chunks::Chunks;

/// Providers charge for an image by its pixels, which they cap, not by its bytes.
const TOKENS_PER_IMAGE: usize = 1_600;

#[derive(Default)]
pub(crate) struct Transcript {
    items: Vec<Item>,
    call_ids: HashSet<String>,
    /// The provider's last count, plus an estimate of what came after.
    tokens: usize,
    encoded: Option<Encoded>,
    /// The last request of a resumed session, to tell whether the head is still the same.
    resumed_from: Bytes,
}

struct Encoded {
    model: Arc<dyn Model>,
    tools: Arc<[ToolSpec]>,
    head: Bytes,
    items: Chunks,
}

impl Transcript {
    pub(crate) fn new(items: Vec<Item>, resumed_from: Bytes) -> Self {
        let mut transcript = Self { resumed_from, ..Self::default() };
        items.into_iter().for_each(|item| transcript.push(item));
        transcript
    }

    pub(crate) fn items(&self) -> &[Item] {
        &self.items
    }

    pub(crate) fn tokens(&self) -> usize {
        self.tokens
    }

    pub(crate) fn push(&mut self, item: Item) {
        self.tokens = match &item {
            Item::Reply(Reply { usage, .. }) if usage.input_tokens > 0 => {
                usage.input_tokens.saturating_add(usage.output_tokens) as usize
            }
            item => self.tokens.saturating_add(estimate(item)),
        };
        if let Item::Reply(reply) = &item {
            self.call_ids.extend(reply.calls().map(|call| call.id.clone()));
        }
        if let Some(encoded) = &mut self.encoded {
            encoded.push(&item);
        }
        self.items.push(item);
    }

    /// Some servers number each reply's calls from 0, and others reject an id that they have seen.
    pub(crate) fn make_ids_unique(&mut self, reply: &mut Reply) {
        for part in &mut reply.parts {
            if let Part::Call { call, .. } = part {
                let mut number = self.call_ids.len();
                while call.id.is_empty() || !self.call_ids.insert(call.id.clone()) {
                    call.id = format!("call{number:05}");
                    number += 1;
                }
            }
        }
    }

    /// Sets what comes before the items, and says whether earlier reasoning had to go for it.
    /// The items are encoded again only for that, or for another model.
    pub(crate) fn set_head(
        &mut self,
        model: &Arc<dyn Model>,
        head: Head<'_>,
        tools: &Arc<[ToolSpec]>,
    ) -> bool {
        let mut kept = self.encoded.take_if(|encoded| Arc::ptr_eq(&encoded.model, model));
        if let Some(mut same) =
            kept.take_if(|it| Arc::ptr_eq(&it.tools, tools) || it.tools == *tools)
        {
            same.tools = tools.clone();
            self.encoded = Some(same);
            return false;
        }
        let mut bytes = Vec::new();
        model.encode(Piece::Head(head), &mut bytes);
        let before = kept.as_ref().or(self.encoded.as_ref()).map(|it| it.head.clone());
        let resumed_from = std::mem::take(&mut self.resumed_from);
        let is_same = before.as_ref().unwrap_or(&resumed_from).starts_with(&bytes);
        if !is_same {
            let growth = bytes.len().saturating_sub(before.map_or(0, |head| head.len()));
            self.tokens = self.tokens.saturating_add(growth / Capabilities::BYTES_PER_TOKEN);
        }
        let forgot =
            !is_same && model.capabilities().binds_reasoning && forget_reasoning(&mut self.items);

        let (model, tools, head) = (model.clone(), tools.clone(), Bytes::from(bytes));
        self.encoded = Some(match kept.filter(|_| !forgot) {
            Some(kept) => Encoded { tools, head, ..kept },
            None => {
                let mut encoded = Encoded { model, tools, head, items: Chunks::default() };
                self.items.iter().for_each(|item| encoded.push(item));
                encoded
            }
        });
        forgot
    }

    pub(crate) fn request(&mut self) -> Request {
        let Some(Encoded { model, head, items, .. }) = &mut self.encoded else {
            return Request::default();
        };
        let mut tail = Vec::new();
        model.encode(Piece::Tail, &mut tail);
        [&*head].into_iter().chain(items.seal()).cloned().chain([tail.into()]).collect()
    }
}

impl Encoded {
    fn push(&mut self, item: &Item) {
        let piece = Piece::Item { item, first: self.items.is_empty() };
        self.items.append(|out| self.model.encode(piece, out));
    }
}

/// Drops the reasoning of every reply, and says whether there was any.
pub(crate) fn forget_reasoning(items: &mut [Item]) -> bool {
    let mut any = false;
    for item in items {
        if let Item::Reply(reply) = item {
            let before = reply.parts.len();
            reply.parts.retain(|part| !matches!(part, Part::Reasoning { .. }));
            any |= reply.parts.len() < before;
        }
    }
    any
}

pub(crate) fn tokens_in(text: &str) -> usize {
    text.len().div_ceil(Capabilities::BYTES_PER_TOKEN)
}

fn estimate(item: &Item) -> usize {
    let of_part = |part: &Part| match part {
        Part::Text { text, .. } | Part::Reasoning { text, .. } => tokens_in(text),
        Part::Call { call, .. } => tokens_in(&call.name) + tokens_in(&call.arguments),
        _ => 0,
    };
    let of_content = |content: &Content| match content {
        Content::Text { text } => tokens_in(text),
        _ => TOKENS_PER_IMAGE,
    };
    match item {
        Item::User(text) | Item::World(text) => tokens_in(text),
        Item::Reply(reply) => reply.parts.iter().map(of_part).sum(),
        Item::Results(results) => {
            results.iter().flat_map(|it| &it.output.content).map(of_content).sum()
        }
        _ => 0,
    }
}
