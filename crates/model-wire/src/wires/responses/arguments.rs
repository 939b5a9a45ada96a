//! Passes on the arguments of a Responses stream's calls while they arrive.

use serde::Deserialize;
use serde_json::Value;
use turn_core::{FreeForm, ModelError};

use crate::reply::ReplyBuilder;

/// The calls that have been announced, in order.
#[derive(Default)]
pub(super) struct ArgumentStreams(Vec<Stream>);

struct Stream {
    output_index: Option<u64>,
    id: String,
    name: String,
    /// Whether the model writes raw text, which is shown as the JSON that wraps it.
    is_free_form: bool,
    shown_bytes: usize,
}

/// An output item that has been announced, but is not finished.
#[derive(Deserialize)]
pub(super) struct AnnouncedItem {
    r#type: String,
    call_id: Option<String>,
    name: Option<String>,
}

impl ArgumentStreams {
    /// Starts a stream for `item`, if it is a call.
    pub(super) fn begin(
        &mut self,
        output_index: Option<u64>,
        item: AnnouncedItem,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        let is_free_form = item.r#type == "custom_tool_call";
        if is_free_form || item.r#type == "function_call" {
            ReplyBuilder::check_room(self.0.len())?;
            builder.calls_begun += 1;
            let (id, name) = (item.call_id.unwrap_or_default(), item.name.unwrap_or_default());
            builder.count_bytes(id.len() + name.len())?;
            self.0.push(Stream { output_index, id, name, is_free_form, shown_bytes: 0 });
        }
        Ok(())
    }

    pub(super) fn add(
        &mut self,
        output_index: Option<u64>,
        piece: &str,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        let Some((index, stream)) = self.find(output_index) else { return Ok(()) };
        let Stream { id, name, is_free_form, shown_bytes, .. } = stream;
        ReplyBuilder::check_size(*shown_bytes + piece.len())?;
        if !*is_free_form {
            builder.show_arguments(index, id, name, piece);
        } else if !piece.is_empty() {
            if *shown_bytes == 0 {
                builder.show_arguments(index, id, name, &format!(r#"{{"{}":""#, FreeForm::KEY));
            }
            let quoted = Value::from(piece).to_string();
            builder.show_arguments(index, id, name, &quoted[1..quoted.len() - 1]);
        }
        *shown_bytes += piece.len();
        Ok(())
    }

    /// Closes the JSON around each raw text, once the reply is complete.
    pub(super) fn finish(&mut self, builder: &mut ReplyBuilder<'_>) {
        for (index, stream) in self.0.drain(..).enumerate() {
            if stream.is_free_form && stream.shown_bytes > 0 {
                builder.show_arguments(index, &stream.id, &stream.name, r#""}"#);
            }
        }
    }

    /// Returns the stream that an event belongs to, unless its tool is not known yet.
    fn find(&mut self, output_index: Option<u64>) -> Option<(usize, &mut Stream)> {
        let mut streams = self.0.iter_mut().enumerate();
        let found = streams.rfind(|(_, stream)| stream.output_index == output_index);
        found.filter(|(_, stream)| !stream.name.is_empty())
    }
}
