//! What it means to set a part of the history aside. A note takes its place, so the model is told.

use std::borrow::Borrow;

use turn_core::{Content, Item, Part, ToolCall};

use super::history::is_reasoning;
use crate::record::Suspect;

const IMAGE: &str = "[An image was set aside here: the provider refused the request with it.]";
const FILES: &str = "[Attached files were set aside: the provider refused the request with them.]";
const RESULT: &str = "[This result was set aside: the provider refused the request with it. The \
                      call itself is not undone. If you repeat it, that may be refused too.]";
const WORDS: &str = "[These words were set aside: the provider refused the request with them.]";

impl Suspect {
    /// Its item without it, and that item's place. A damaged journal may name a part that is not there.
    pub(crate) fn taken_from(self, items: &[impl Borrow<Item>]) -> Option<(usize, Item)> {
        let mut item = items.get(self.place())?.borrow().clone();
        match (self, &mut item) {
            (Self::Images(_, which), Item::Results(results)) => {
                let images =
                    results.get_mut(which)?.output.content.iter_mut().filter(|it| is_image(it));
                images.for_each(|image| *image = Content::text(IMAGE));
            }
            (Self::Attachments(_), Item::Attachments(_)) => item = Item::World(FILES.to_owned()),
            (Self::Result(_, which), Item::Results(results)) => {
                results.get_mut(which)?.output.content = vec![Content::text(RESULT)];
            }
            (Self::Reasoning(_), Item::Reply(reply)) => reply.parts.retain(|it| !is_reasoning(it)),
            (Self::Reply(_), Item::Reply(reply)) => {
                let calls = reply.parts.drain(..).filter_map(|part| match part {
                    Part::Call { call, native } => Some(Part::Call {
                        call: ToolCall { arguments: "{}".into(), ..call },
                        native,
                    }),
                    _ => None,
                });
                reply.parts = [Part::text(WORDS)].into_iter().chain(calls).collect();
            }
            (Self::Input(_), Item::User(text)) | (Self::World(_), Item::World(text)) => {
                *text = WORDS.to_owned()
            }
            _ => return None,
        }
        Some((self.place(), item))
    }

    pub(crate) fn place(&self) -> usize {
        match *self {
            Self::Images(place, _)
            | Self::Result(place, _)
            | Self::Attachments(place)
            | Self::Reasoning(place)
            | Self::Reply(place)
            | Self::Input(place)
            | Self::World(place) => place,
            Self::ToolChanges => 0,
        }
    }

    /// Whether the text of a file may go with it.
    pub(crate) fn is_text(&self) -> bool {
        matches!(self, Self::Result(..) | Self::Reply(_))
    }

    /// Says for a person what these are, such as "the result of `fetch {"page":2}`".
    pub(crate) fn describe(all: &[Self], items: &[Item]) -> String {
        const MOST_NAMED: usize = 3;
        let mut words: Vec<_> = all.iter().take(MOST_NAMED).map(|it| it.in_words(items)).collect();
        words.extend(
            (all.len() > MOST_NAMED).then(|| format!("and {} more parts", all.len() - MOST_NAMED)),
        );
        words.join(", ")
    }

    fn in_words(self, items: &[Item]) -> String {
        let brief = |text: &str| {
            text.chars().take(60).map(|c| if c.is_control() { ' ' } else { c }).collect::<String>()
        };
        let call = |which| {
            let Item::Reply(reply) = items.get(self.place().checked_sub(1)?)? else { return None };
            reply.calls().nth(which).map(|call| brief(&format!("{} {}", call.name, call.arguments)))
        };
        match self {
            Self::Images(_, which) => {
                format!("the images from `{}`", call(which).unwrap_or_default())
            }
            Self::Result(_, which) => {
                format!("the result of `{}`", call(which).unwrap_or_default())
            }
            Self::Attachments(_) => "the files of an earlier message".to_owned(),
            Self::Reasoning(_) => "the reasoning of a reply".to_owned(),
            Self::Reply(_) => "a reply of the model's".to_owned(),
            Self::Input(_) => "an earlier message of yours".to_owned(),
            Self::World(_) => "earlier news of the world".to_owned(),
            Self::ToolChanges => "the appended form of changes to the tools".to_owned(),
        }
    }
}

pub(crate) fn is_image(content: &Content) -> bool {
    matches!(content, Content::Image { .. })
}
