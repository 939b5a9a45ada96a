//! Models behind HTTP.
//!
//! A [`Provider`] makes an [`HttpModel`]. Its wire's `codec` writes a request, the `endpoint` posts
//! it, and `stream` feeds the answer's events to the codec's decoder, which fills a `draft`.
//! What is `known` and `listed` of the model shapes its requests and gives their price.
//! Before a Turn, `local_server` may put a model in its place that fits what the server says.

mod answer_schema;
mod body;
#[cfg(feature = "chat")]
mod chat;
mod chosen;
mod codec;
mod draft;
mod endpoint;
mod failure;
mod function_tool;
mod json;
mod known;
mod legal;
mod listed;
mod local_server;
mod mask;
#[cfg(feature = "messages")]
mod messages;
mod model;
mod ollama;
mod provider;
mod provider_error;
mod report;
#[cfg(feature = "responses")]
mod responses;
mod stop;
mod stream;

pub use model::HttpModel;
pub use provider::{Provider, ToolChangeMode};
pub use provider_error::ProviderError;
