//! From a Step to its request, and from that to the reply whose calls run on it.

mod chunks;
mod defined;
mod encoder;
mod sampled;
mod taken_up;

use std::{fmt, sync::Arc};

use turn_core::{Delta, Model, ModelError, Request};

use self::taken_up::Held;
pub use self::{
    encoder::RequestEncoder,
    sampled::Sampled,
    taken_up::{Earlier, TakenUp},
};
use crate::Step;

/// The bytes that show a model one Step, made by [`Step::request`].
///
/// It sends them itself, so the reply that a Step runs cannot be one to another Step's tools.
#[must_use]
pub struct StepRequest {
    step: Step,
    held: Option<Arc<Held>>,
    model: Arc<dyn Model>,
    bytes: Request,
}

impl StepRequest {
    /// What every attempt sends.
    pub fn bytes(&self) -> &Request {
        &self.bytes
    }

    /// Makes one attempt, as [`Model::send`] does. To retry, call it again.
    pub async fn sample(
        &self,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Sampled, ModelError> {
        let reply = self.model.send(&self.bytes, on_delta).await?;
        Ok(Sampled { step: self.step.clone(), held: self.held.clone(), reply })
    }
}

impl fmt::Debug for StepRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepRequest").field("step", &self.step).finish_non_exhaustive()
    }
}
