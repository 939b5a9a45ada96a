//! Adds token counts to the demo's scripted replies, estimated from the real requests.

use turnstep::{
    Capabilities, Delta, Model, ModelError, Piece, Reply, Request, async_trait,
    testing::ScriptedModel,
};

/// A scripted model that reports usage. The prefix that a request shares with the previous one counts
/// as cached.
pub(super) struct CountingModel(pub(super) ScriptedModel);

#[async_trait]
impl Model for CountingModel {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.0.encode(piece, out);
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let previous = self.0.requests().pop().map(|request| request.bytes).unwrap_or_default();
        let sent = request.to_vec();
        let mut reply = self.0.send(request, on_delta).await?;

        let shared_bytes = sent.iter().zip(&previous).take_while(|(new, old)| new == old).count();
        let call_bytes: usize =
            reply.calls().map(|call| call.name.len() + call.arguments.len()).sum();
        let tokens = |bytes: usize| (bytes / Capabilities::BYTES_PER_TOKEN) as u64;
        reply.usage.input_tokens = tokens(sent.len());
        reply.usage.cached_tokens = tokens(shared_bytes);
        reply.usage.output_tokens = tokens(reply.to_text().len() + call_bytes);
        Ok(reply)
    }
}
