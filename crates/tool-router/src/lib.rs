#![doc = include_str!("../README.md")]

mod alias;
mod answer;
mod approval;
mod arguments;
mod attachment;
mod coerce;
mod contract;
mod effects;
mod files_seen;
mod images;
mod index;
mod mask;
mod name;
mod observer;
mod output;
mod partial_json;
mod results;
mod router;
mod run;
mod schema;
mod script;
mod text;
mod thread;
mod tool;
mod typed;
mod ui_data;
mod unknown;
mod violation;
mod words;

pub use answer::{AnswerSchema, SchemaError};
pub use approval::Approval;
pub use attachment::{AttachmentError, prepare_attachments};
pub use effects::{EffectLog, Effects};
pub use files_seen::{CapturedAt, FileSeen, FileView, FilesSeen};
pub use index::ToolIndex;
pub use observer::{CallObserver, Review};
pub use output::{IntoOutput, Json};
pub use results::{MAX_RESULT_BYTES, ResultStore, WholeResult, read_result};
pub use router::{Contracts, Dropped, Router};
pub use script::{
    Completion, Interruption, ScriptCalls, ScriptEngine, ScriptLog, ScriptOutcome, ScriptValue,
    StoredValues, content_blocks,
};
pub use tool::Tool;
