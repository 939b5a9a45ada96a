//! What it means to omit a part of the history. A note takes the part's place, so the model is told.

use turn_core::{Content, Item, Part, Reply, ToolResult};

use crate::record::HistoryPart;

const IMAGE: &str = "[An image was set aside here: the provider refused the request with it.]";
const FILES: &str = "[Attached files were set aside: the provider refused the request with them.]";
const RESULT: &str = "[This result was set aside: the provider refused the request with it. The \
                      call itself is not undone. If you repeat it, that may be refused too.]";
const WORDS: &str = "[These words were set aside: the provider refused the request with them.]";

/// A description names this many parts, and counts the rest.
const MOST_NAMED: usize = 3;

impl HistoryPart {
    /// The index of the item that holds the part. A part of the request's head affects every item.
    pub(crate) fn index(&self) -> usize {
        match *self {
            Self::Images(index, _)
            | Self::Result(index, _)
            | Self::Attachments(index)
            | Self::Reasoning(index)
            | Self::ProviderTools(index)
            | Self::Reply(index)
            | Self::Input(index)
            | Self::World(index) => index,
            Self::ToolChanges | Self::AnswerSchema => 0,
        }
    }

    /// Removes the part from its item. This does nothing if a damaged journal names a part that is
    /// not there.
    pub(super) fn remove_from(self, item: &mut Item) {
        match (self, &mut *item) {
            (Self::Images(_, n), Item::Results(results)) => {
                let contents = results.get_mut(n).into_iter().flat_map(|it| &mut it.output.content);
                for image in contents.filter(|content| is_image(content)) {
                    *image = Content::text(IMAGE);
                }
            }
            (Self::Result(_, n), Item::Results(results)) => {
                if let Some(result) = results.get_mut(n) {
                    result.output.content = vec![Content::text(RESULT)];
                }
            }
            (Self::Attachments(_), Item::Attachments(_)) => *item = Item::World(FILES.to_owned()),
            (Self::Reasoning(_), Item::Reply(reply)) => remove_reasoning(reply),
            (Self::ProviderTools(_), Item::Reply(reply)) => remove_provider_tools(reply),
            (Self::Reply(_), Item::Reply(reply)) => keep_only_call_names(reply, WORDS),
            (Self::Input(_), Item::User(text)) | (Self::World(_), Item::World(text)) => {
                WORDS.clone_into(text);
            }
            _ => {}
        }
    }

    /// Describes the parts for a person, as in "the result of `fetch {"page":2}`".
    pub(super) fn describe_all(parts: &[Self], items: &[Item]) -> String {
        let mut names: Vec<_> =
            parts.iter().take(MOST_NAMED).map(|it| it.describe(items)).collect();
        if parts.len() > MOST_NAMED {
            names.push(format!("and {} more parts", parts.len() - MOST_NAMED));
        }
        names.join(", ")
    }

    fn describe(self, items: &[Item]) -> String {
        let call = |n| {
            let Item::Reply(reply) = items.get(self.index().checked_sub(1)?)? else { return None };
            let call = reply.calls().nth(n)?;
            let text = format!("{} {}", call.name, call.arguments);
            Some(text.chars().take(60).map(|c| if c.is_control() { ' ' } else { c }).collect())
        };
        let call = |n| -> String { call(n).unwrap_or_default() };
        match self {
            Self::Images(_, n) => format!("the images from `{}`", call(n)),
            Self::Result(_, n) => format!("the result of `{}`", call(n)),
            Self::Attachments(_) => "the files of an earlier message".to_owned(),
            Self::Reasoning(_) => "the reasoning of a reply".to_owned(),
            Self::ProviderTools(_) => "the results of a web search".to_owned(),
            Self::Reply(_) => "a reply of the model's".to_owned(),
            Self::Input(_) => "an earlier message of yours".to_owned(),
            Self::World(_) => "earlier updates about the environment".to_owned(),
            Self::ToolChanges => "the appended form of changes to the tools".to_owned(),
            Self::AnswerSchema => "the schema for the answer".to_owned(),
        }
    }
}

/// Replaces a reply's text and reasoning with `note`, and empties its calls' arguments.
pub(super) fn keep_only_call_names(reply: &mut Reply, note: &str) {
    reply.parts.retain_mut(|part| {
        let Part::Call { call, .. } = part else { return false };
        "{}".clone_into(&mut call.arguments);
        true
    });
    reply.parts.insert(0, Part::text(note));
}

pub(super) fn remove_reasoning(reply: &mut Reply) {
    reply.parts.retain(|part| !is_reasoning(part));
}

pub(super) fn has_reasoning(item: &Item) -> bool {
    matches!(item, Item::Reply(reply) if reply.parts.iter().any(is_reasoning))
}

/// Removes the native data of the provider's own tools, so that none of it is sent again. A cited text
/// loses its data too, because that refers to their results. The parts themselves stay.
pub(super) fn remove_provider_tools(reply: &mut Reply) {
    let mut is_cited = false;
    for part in reply.parts.iter_mut().rev() {
        match part {
            Part::ProviderCall { native, .. } | Part::ProviderResult { native, .. } => {
                *native = None
            }
            Part::Text { native, .. } if is_cited => *native = None,
            _ => {}
        }
        is_cited = matches!(part, Part::Citation(_));
    }
}

pub(super) fn has_provider_tools(item: &Item) -> bool {
    let Item::Reply(reply) = item else { return false };
    let mut without = reply.clone();
    remove_provider_tools(&mut without);
    without != *reply
}

pub(super) fn has_image(result: &ToolResult) -> bool {
    result.output.content.iter().any(is_image)
}

pub(super) fn is_image(content: &Content) -> bool {
    matches!(content, Content::Image { .. })
}

fn is_reasoning(part: &Part) -> bool {
    matches!(part, Part::Reasoning { .. })
}
