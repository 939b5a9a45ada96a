//! Gives the demo's script a count of tokens, from the bytes that it is really sent.

use turnstep::{
    Capabilities, Delta, Model, ModelError, Piece, Reply, Request, async_trait,
    testing::ScriptedModel,
};

/// Counts as cached what a request starts with that the one before did too.
pub(super) struct Counting(pub(super) ScriptedModel);

#[async_trait]
impl Model for Counting {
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
        let before = self.0.requests().pop().map(|it| it.bytes).unwrap_or_default();
        let (sent, mut reply) = (request.to_vec(), self.0.send(request, on_delta).await?);
        let shared = sent.iter().zip(&before).take_while(|(new, old)| new == old).count();
        let calls: usize = reply.calls().map(|it| it.name.len() + it.arguments.len()).sum();
        let tokens = |bytes: usize| (bytes / Capabilities::BYTES_PER_TOKEN) as u64;
        reply.usage.input_tokens = tokens(sent.len());
        reply.usage.cached_tokens = tokens(shared);
        reply.usage.output_tokens = tokens(reply.to_text().len() + calls);
        Ok(reply)
    }
}
