//! Turns a Step into a request, and the model's reply into calls that run on that Step.

mod chunks;
mod defined;
mod encoder;
mod marker;
mod resumed;
mod sampled;

use std::{fmt, sync::Arc};

use turn_core::{Delta, Model, ModelError, Request};

use self::resumed::ResumeOverrides;
pub use self::{encoder::RequestEncoder, marker::WorldMarker, resumed::SentStep, sampled::Sampled};
use crate::Step;

/// The encoded request for one Step. Create one with [`Step::request`].
///
/// This type sends the request itself. That guarantees that a Step runs only the calls from a reply
/// to its own tools, and never those from a reply to another Step's.
#[must_use]
pub struct StepRequest {
    step: Step,
    resumed: Option<Arc<ResumeOverrides>>,
    model: Arc<dyn Model>,
    bytes: Request,
}

impl StepRequest {
    /// Returns the bytes that every attempt sends.
    pub fn bytes(&self) -> &Request {
        &self.bytes
    }

    /// Returns whether this is a [resumed](crate::Steps::resume) request, and the tool `name` has
    /// changed or been removed since the model saw it. A call to such a tool is refused.
    pub fn is_stale(&self, name: &str) -> bool {
        let Some(resumed) = &self.resumed else { return false };
        resumed.router.dropped().iter().any(|tool| tool.name == name)
    }

    /// Sends the request once, as [`Model::send`] does. To retry, call this method again.
    ///
    /// # Errors
    ///
    /// Returns the model's error if the request fails or the reply is not finished.
    /// [`ModelError::is_retryable`] says whether another attempt may succeed.
    pub async fn sample(
        &self,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Sampled, ModelError> {
        let reply = self.model.send(&self.bytes, on_delta).await?;
        Ok(Sampled { step: self.step.clone(), resumed: self.resumed.clone(), reply })
    }
}

impl fmt::Debug for StepRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepRequest").field("step", &self.step).finish_non_exhaustive()
    }
}
