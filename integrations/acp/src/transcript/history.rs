//! Tells a journal's records as the events that they were, so that a loaded session looks as it did.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    BlobResourceContents, ContentBlock, ContentChunk, EmbeddedResource, EmbeddedResourceResource,
    ImageContent, SessionUpdate,
};
use turnstep::{
    Attachment, Event, Part, ToolCall, UiData,
    journal::{RecordView, Recording},
};

use super::Transcript;

impl Transcript {
    pub(crate) fn of_history(mut self, recording: &Recording) -> Vec<SessionUpdate> {
        let (mut updates, mut is_summary) = (Vec::new(), false);
        // The tools of the scripts' unfinished calls, since a folded call is announced only at its end.
        let mut names = HashMap::<&str, &str>::new();
        for record in recording.records() {
            match record.view() {
                RecordView::TurnStarted { .. } => updates.extend(self.unfinished_calls()),
                RecordView::Input { text, attachments, .. } => {
                    let blocks = [text.into()].into_iter().chain(attachments.iter().map(block));
                    updates
                        .extend(blocks.map(ContentChunk::new).map(SessionUpdate::UserMessageChunk));
                }
                RecordView::StepStarted { number, is_summary: asks_for_a_summary, .. } => {
                    (self.step, is_summary) = (number, asks_for_a_summary);
                }
                RecordView::Replied { reply, .. } if !is_summary => {
                    let sources = reply.citations().cloned();
                    let sources =
                        sources.map(|it| Event::Citation { url: it.url, title: it.title });
                    let events = reply.parts.iter().filter_map(event).chain(sources);
                    updates.extend(events.flat_map(|event| self.of_event(event)));
                }
                RecordView::CallFinished { result, edits, ui_data, .. } => {
                    let texts = ui_data.iter().map(|it| UiData::describe(&it.kind, &it.data));
                    self.ui_texts.extend(texts);
                    let (output, is_error) = (result.output.to_text(), result.output.is_error);
                    let (id, name) = (&result.call_id, names.remove(&*result.call_id));
                    updates.extend(self.finish_call(
                        id,
                        name.unwrap_or_default(),
                        &output,
                        is_error,
                        edits,
                    ));
                }
                RecordView::ScriptCalled { script_id, call, .. } => {
                    names.insert(&*call.id, &*call.name);
                    let arguments = call.arguments.clone();
                    updates.extend(self.start_call(script_id, &call.id, &call.name, arguments));
                }
                RecordView::Compacted => {
                    updates.extend(self.of_event(Event::Compacted { summary: String::new() }));
                }
                RecordView::TurnEnded { error: Some(error), .. } => {
                    updates.push(Self::note(&format!("No answer: {error}")));
                }
                _ => {}
            }
        }
        updates.extend(self.unfinished_calls());
        updates
    }
}

fn event(part: &Part) -> Option<Event> {
    Some(match part.clone() {
        Part::Text { text, .. } if !text.is_empty() => Event::Text { text },
        Part::Reasoning { text, .. } if !text.is_empty() => Event::Reasoning { text },
        Part::Call { call: ToolCall { id, name, arguments, .. }, .. } => {
            Event::CallStarted { id, name, arguments }
        }
        Part::ProviderCall { call: ToolCall { id, name, arguments, .. }, .. } => {
            Event::ProviderCall { id, name, arguments }
        }
        _ => return None,
    })
}

fn block(attachment: &Attachment) -> ContentBlock {
    let Attachment { name, media_type, data, .. } = attachment;
    if !attachment.is_pdf() {
        return ContentBlock::Image(ImageContent::new(&**data, media_type));
    }
    let pdf = BlobResourceContents::new(&**data, name).mime_type(media_type.clone());
    ContentBlock::Resource(EmbeddedResource::new(EmbeddedResourceResource::BlobResourceContents(
        pdf,
    )))
}
