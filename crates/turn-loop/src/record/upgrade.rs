//! Brings a record of an earlier format up to the current one, as it is read.
//!
//! A record does not say which format it has, so each change of format must be recognisable by the
//! record's fields. A field that was only renamed has a `serde` alias, and needs no code here.

use std::{mem::take, sync::Arc};

use serde::{Deserialize, Serialize};
use step_capture::Memory;
use tool_router::FileSeen;
use turn_core::{Item, ModelError, ModelErrorKind, Usage};

use super::{Failure, Record, StepRecord, SummaryRequest};

impl Record {
    pub(crate) fn upgrade(&mut self) {
        match self {
            Self::Step(step) => upgrade_step(step),
            Self::Failed(failure) => upgrade_failure(failure),
            // Formats 1 to 4 tell a cancellation from a failure only by this message.
            Self::TurnEnded { error, was_cancelled, .. } => {
                *was_cancelled |= error.as_deref() == Some("the turn was cancelled");
            }
            Self::Child { record, .. } => record.upgrade(),
            _ => {}
        }
    }
}

/// Formats 1 to 4 have the news, the notice and the input in one list.
fn upgrade_step(step: &mut StepRecord) {
    for item in take(&mut step.items) {
        match item {
            Item::World(text) if text.starts_with(r#"<world kind="notice""#) => {
                step.notice = Some(text);
            }
            Item::World(text) => step.news = Some(text),
            Item::User(text) => step.input.push(text),
            _ => {}
        }
    }
    if take(&mut step.is_summary) {
        step.summary = Some(SummaryRequest::default());
    }
}

/// Formats 2 to 4 record no error. They mark an unusable reply by the notice that it led to.
fn upgrade_failure(failure: &mut Failure) {
    if failure.notice.take().is_some() {
        failure.error = Failure::of(&ModelError::new(ModelErrorKind::Unfinished, "")).error;
    }
}

/// What the calls before a pause had done. Format 4 records this at the pause, not with each result.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct UnrecordedEffects {
    pub(crate) memory: Option<Arc<Memory>>,
    pub(crate) files_written: Vec<FileSeen>,
    pub(crate) files_read: Vec<FileSeen>,
    /// The turn's whole estimated usage so far.
    pub(crate) estimated: Usage,
}
