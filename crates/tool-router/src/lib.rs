#![doc = include_str!("../README.md")]

mod answer;
mod approval;
mod arguments;
mod as_meant;
mod attachment;
mod contract;
mod fit;
mod images;
mod index;
mod mask;
mod name;
mod output;
mod router;
mod run;
mod schema;
mod text;
mod tool;
mod typed;
mod unknown;
mod violation;
mod words;

pub use answer::{AnswerSchema, SchemaError};
pub use approval::Approval;
pub use attachment::{AttachmentError, attachments};
pub use index::ToolIndex;
pub use output::{IntoOutput, Json};
pub use router::{Contracts, Dropped, Router};
pub use run::{CallObserver, Review};
pub use tool::Tool;
pub use typed::decode;
