//! Implements `Model`, `Environment` and `Approver` for an `Arc` or a `Box` of an implementation.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::{
    ApprovalRequest, Approver, Capabilities, Checkpoint, Decision, Delta, Environment,
    EnvironmentError, FileChanges, Finding, Machine, Model, ModelError, Piece, Probe, Readiness,
    Reply, Request, Secrets, ToolAppender, Turn,
};

/// Implements the three traits for `$pointer<T>` by forwarding every method to `T`. The lint
/// reports any method that is left out, which would otherwise silently use the trait's default.
macro_rules! forward_through {
    ($pointer:ident) => {
        #[async_trait]
        #[deny(clippy::missing_trait_methods)]
        impl<T: Model + ?Sized> Model for $pointer<T> {
            fn name(&self) -> &str {
                T::name(self)
            }
            fn provider(&self) -> &str {
                T::provider(self)
            }
            fn capabilities(&self) -> Capabilities {
                T::capabilities(self)
            }
            async fn for_turn(&self, tokens: usize) -> Result<Option<Arc<dyn Model>>, ModelError> {
                T::for_turn(self, tokens).await
            }
            fn settings(&self) -> Map<String, Value> {
                T::settings(self)
            }
            fn with_settings(&self, settings: &Map<String, Value>) -> Option<Arc<dyn Model>> {
                T::with_settings(self, settings)
            }
            fn takes_answer_schema(&self, schema: &Value) -> bool {
                T::takes_answer_schema(self, schema)
            }
            fn is_scripted(&self) -> bool {
                T::is_scripted(self)
            }
            fn secrets(&self) -> Secrets {
                T::secrets(self)
            }
            fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
                T::encode(self, piece, out);
            }
            fn tool_appender(&self) -> Option<&dyn ToolAppender> {
                T::tool_appender(self)
            }
            async fn send(
                &self,
                request: &Request,
                on_delta: &mut (dyn FnMut(Delta) + Send),
            ) -> Result<Reply, ModelError> {
                T::send(self, request, on_delta).await
            }
        }

        #[async_trait]
        #[deny(clippy::missing_trait_methods)]
        impl<T: Environment + ?Sized> Environment for $pointer<T> {
            fn name(&self) -> &str {
                T::name(self)
            }
            fn cwd(&self) -> &Path {
                T::cwd(self)
            }
            fn home(&self) -> Option<PathBuf> {
                T::home(self)
            }
            fn is_required(&self) -> bool {
                T::is_required(self)
            }
            fn readiness(&self) -> Readiness {
                T::readiness(self)
            }
            async fn started(&self) {
                T::started(self).await;
            }
            async fn changes(&self, since: Option<u64>) -> Option<FileChanges> {
                T::changes(self, since).await
            }
            fn machine(&self) -> Option<&dyn Machine> {
                T::machine(self)
            }
            async fn changes_after(&self, time: SystemTime) -> Option<FileChanges> {
                T::changes_after(self, time).await
            }
            async fn checkpoint(&self, turn: &Turn) -> Option<Box<dyn Checkpoint>> {
                T::checkpoint(self, turn).await
            }
            fn notes(&self, turn: &Turn) -> Vec<String> {
                T::notes(self, turn)
            }
            async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError> {
                T::inspect(self, probes).await
            }
        }

        #[async_trait]
        #[deny(clippy::missing_trait_methods)]
        impl<T: Approver + ?Sized> Approver for $pointer<T> {
            fn is_available(&self) -> bool {
                T::is_available(self)
            }
            async fn decide(&self, request: &ApprovalRequest) -> Decision {
                T::decide(self, request).await
            }
        }
    };
}

forward_through!(Arc);
forward_through!(Box);
