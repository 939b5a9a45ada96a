//! Models behind HTTP.
//!
//! A [`Provider`] makes an [`HttpModel`]. Its wire's `codec` writes a request, the `endpoint` posts
//! it, and `stream` feeds the answer's events to the codec's decoder, which fills a `draft`.

mod body;
#[cfg(feature = "chat")]
mod chat;
mod codec;
mod draft;
mod endpoint;
mod failure;
mod json;
mod legal;
mod mask;
#[cfg(feature = "messages")]
mod messages;
mod model;
mod provider;
mod provider_error;
#[cfg(feature = "responses")]
mod responses;
mod stream;

pub use model::HttpModel;
pub use provider::Provider;
pub use provider_error::ProviderError;
