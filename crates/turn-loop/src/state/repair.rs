//! What to try when a provider refuses a request.
//!
//! A provider seldom says which part of a request it objects to. So each kind of refusal has a short,
//! fixed ladder of repairs, and the turn climbs it until a request is accepted.
//!
//! A vague refusal may also be a fault that passes by itself. So when a repair for one is accepted, the
//! original request is sent once more, and the repair is kept only if that is still refused.

use std::time::Duration;

use turn_core::{Item, ModelError, ModelErrorKind};

use super::{
    Next, Phase, State,
    omit::{has_image, has_provider_tools, has_reasoning},
};
use crate::{Retries, record::HistoryPart};

/// The pause between two repairs stops doubling here.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The turn's progress up a ladder, from a refusal until the next reply.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Repair {
    /// The error that chose the ladder.
    refusal: ModelError,
    /// The index of the rung that was tried last.
    rung: usize,
    /// How many requests the ladder has led to.
    tries: u32,
    /// The omissions that the provider has accepted, once it has accepted any.
    accepted: Option<Vec<HistoryPart>>,
}

/// What one repair leaves out.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Rung {
    /// Nothing, since a gateway reports a passing fault of its provider as a refusal.
    Unchanged,
    AppendedTools,
    AnswerSchema,
    AnswerSchemaAndAppendedTools,
    /// The images that the model has already replied to.
    SeenImages,
    AllImages,
    Reasoning,
    /// The provider's own tools, and the reasoning that led to them.
    ProviderTools,
    NewestResults,
    NewestResultsAndAppendedTools,
    /// The last reply and its results, with everything that the rungs above leave out.
    LastExchange,
    /// Not an omission, but a compaction.
    Compaction,
}

/// What a refusal says about its cause, from the vaguest to the most exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// It blames a setting. A gateway does that for appended tools that it does not know.
    Setting,
    /// It is a 403 or a lasting 500, which a firewall or a fragile server gives for some content.
    ForbiddenOrServerError,
    Unspecified,
    ContentFilter,
    Image,
    Schema,
    TooManyBytes,
    TooManyTokens,
}

impl Cause {
    fn of(error: &ModelError) -> Option<Self> {
        Some(match (error.kind, error.may_be_about_content) {
            (ModelErrorKind::Rejected, false) => Self::Setting,
            (ModelErrorKind::Unauthorized | ModelErrorKind::Unavailable, true) => {
                Self::ForbiddenOrServerError
            }
            (ModelErrorKind::Rejected, true) => Self::Unspecified,
            (ModelErrorKind::Filtered, true) => Self::ContentFilter,
            (ModelErrorKind::ImageRejected, true) => Self::Image,
            (ModelErrorKind::SchemaRejected, _) => Self::Schema,
            (ModelErrorKind::TooLarge, true) => Self::TooManyBytes,
            (ModelErrorKind::ContextOverflow, true) => Self::TooManyTokens,
            _ => return None,
        })
    }

    fn ladder(self) -> &'static [Rung] {
        use Rung::*;
        match self {
            Self::Setting => &[AppendedTools, AnswerSchema, AnswerSchemaAndAppendedTools],
            Self::ForbiddenOrServerError | Self::ContentFilter => &[NewestResults],
            Self::Unspecified => &[
                Unchanged,
                AppendedTools,
                SeenImages,
                AllImages,
                Reasoning,
                ProviderTools,
                NewestResults,
                NewestResultsAndAppendedTools,
                LastExchange,
                AnswerSchema,
                Unchanged,
            ],
            Self::Image => &[AllImages],
            Self::Schema => &[AnswerSchema, AnswerSchemaAndAppendedTools],
            Self::TooManyBytes => &[SeenImages, Compaction, AllImages],
            Self::TooManyTokens => &[Compaction, AllImages],
        }
    }

    /// Whether the refusal may have been a passing fault.
    fn is_vague(self) -> bool {
        self < Self::ContentFilter
    }
}

impl State {
    /// Whether the reply to the current request must be held back, because the original request has
    /// to be sent once more first.
    pub(crate) fn is_trying_a_repair(&self) -> bool {
        self.turn.repair.as_ref().is_some_and(|repair| {
            !self.history.omitted().is_empty()
                && repair.accepted.is_none()
                && Cause::of(&repair.refusal).is_some_and(Cause::is_vague)
        })
    }

    pub(super) fn is_repairing_after_a_server_error(&self) -> bool {
        let cause = self.turn.repair.as_ref().and_then(|repair| Cause::of(&repair.refusal));
        cause == Some(Cause::ForbiddenOrServerError)
    }

    /// Returns a warning about what the session loses if the model replies to the current request.
    pub(crate) fn repair_warning(&self) -> Option<String> {
        let refusal = &self.turn.repair.as_ref()?.refusal;
        if self.history.omits_answer_schema() {
            return Some(format!("the model is asked to answer through a tool instead: {refusal}"));
        }
        let loses_no_content = |part: &HistoryPart| {
            matches!(part, HistoryPart::ToolChanges | HistoryPart::Reasoning(_))
        };
        if self.history.omits_appended_tools()
            && self.history.omitted().iter().all(loses_no_content)
        {
            return Some(format!(
                "from now on, each change to the tools rewrites the prompt and loses its cache: {refusal}"
            ));
        }
        let parts = self.history.describe_omitted()?;
        Some(format!("set aside {parts}, and told the model so: {refusal}"))
    }

    /// Returns the next repair to try after `error`, if any is left.
    pub(super) fn next_repair(&self, error: &ModelError, retries: &Retries) -> Option<Next> {
        let cause = Cause::of(error)?;
        let Some(repair) = self.current_repair(error) else {
            // Such an error is seldom about the content, unless it has ended a turn before.
            let is_worth_trying = cause != Cause::ForbiddenOrServerError || self.has_failed;
            return is_worth_trying.then(|| self.climb(cause, 0, error, retries)).flatten();
        };
        if cause == Cause::ForbiddenOrServerError && !self.is_repairing_after_a_server_error() {
            // An outage says nothing about whether the provider still refuses the request.
            return None;
        }
        match &repair.accepted {
            None => self.climb(Cause::of(&repair.refusal)?, repair.rung + 1, error, retries),
            // The original has been refused once more, so the repair is needed.
            Some(accepted) if self.history.omitted().is_empty() => Some(Next::Repair {
                reason: error.message.clone(),
                omitted: accepted.clone(),
                rung: repair.rung,
                pause: Duration::ZERO,
            }),
            Some(_) => None,
        }
    }

    /// Sends the request without any repair, to see whether the provider still refuses it.
    pub(super) fn resend_original(&self, retries: &Retries) -> Next {
        Next::Repair {
            reason: "its reply is held back until the original request has been tried again".into(),
            omitted: Vec::new(),
            rung: self.turn.repair.as_ref().map_or(0, |repair| repair.rung),
            pause: self.repair_pause(retries),
        }
    }

    pub(super) fn try_repair(&mut self, omitted: &[HistoryPart], rung: usize) {
        if let Some(error) = &self.turn.failure
            && self.current_repair(error).is_none()
        {
            let refusal = error.clone();
            self.turn.repair = Some(Repair { refusal, rung, tries: 0, accepted: None });
        }
        if let Some(repair) = &mut self.turn.repair {
            repair.rung = rung;
            repair.tries += 1;
        }
        if omitted.iter().any(|part| matches!(part, HistoryPart::World(_))) {
            self.last_step.forget_world();
        }
        self.history.omit(omitted);
        self.turn.enter(Phase::BetweenSteps);
    }

    pub(super) fn note_accepted_repair(&mut self) {
        if let Some(repair) = &mut self.turn.repair {
            repair.accepted = Some(self.history.omitted().to_vec());
        }
        self.turn.enter(Phase::RepairAccepted);
    }

    /// Abandons the repair. It has changed only the requests, so there is nothing to undo.
    pub(super) fn end_repair(&mut self) {
        self.turn.repair = None;
        self.history.omit(&[]);
    }

    /// Returns the repair under way, unless `error` is more exact and so calls for another ladder.
    fn current_repair(&self, error: &ModelError) -> Option<&Repair> {
        self.turn.repair.as_ref().filter(|repair| Cause::of(error) <= Cause::of(&repair.refusal))
    }

    /// Returns the first rung from `start` on that applies to this history and differs from those below.
    fn climb(
        &self,
        cause: Cause,
        start: usize,
        error: &ModelError,
        retries: &Retries,
    ) -> Option<Next> {
        let mut tried = Vec::new();
        for (index, &rung) in cause.ladder().iter().enumerate() {
            if rung == Rung::Compaction {
                match (index >= start).then(|| self.compact_after_overflow(error)).flatten() {
                    Some(next) => return Some(next),
                    None => continue,
                }
            }
            let omitted = self.parts_for(rung);
            let is_new =
                rung == Rung::Unchanged || !omitted.is_empty() && !tried.contains(&omitted);
            if index >= start && is_new {
                let pause =
                    if cause.is_vague() { self.repair_pause(retries) } else { Duration::ZERO };
                return Some(Next::Repair {
                    reason: error.message.clone(),
                    omitted,
                    rung: index,
                    pause,
                });
            }
            tried.push(omitted);
        }
        None
    }

    fn repair_pause(&self, retries: &Retries) -> Duration {
        let tries = self.turn.repair.as_ref().map_or(0, |repair| repair.tries);
        retries.first_pause.saturating_mul(2_u32.saturating_pow(tries)).min(LONGEST_PAUSE)
    }

    fn parts_for(&self, rung: Rung) -> Vec<HistoryPart> {
        let appended_tools =
            Vec::from_iter(self.last_step.appends_tools.then_some(HistoryPart::ToolChanges));
        let answer_schema =
            Vec::from_iter(self.enforces_schema().then_some(HistoryPart::AnswerSchema));
        let last_reply = self.history.last_reply_index();
        let mut parts = match rung {
            Rung::Unchanged | Rung::Compaction => Vec::new(),
            Rung::AppendedTools => appended_tools,
            Rung::AnswerSchema => answer_schema,
            Rung::AnswerSchemaAndAppendedTools => [answer_schema, appended_tools].concat(),
            Rung::SeenImages => self.images_before(last_reply.unwrap_or(0)),
            Rung::AllImages => self.images_before(usize::MAX),
            Rung::Reasoning => self.reasoning_from(0),
            Rung::ProviderTools => [self.reasoning_from(0), self.provider_tools()].concat(),
            Rung::NewestResults => self.newest_results(),
            Rung::NewestResultsAndAppendedTools => [self.newest_results(), appended_tools].concat(),
            Rung::LastExchange => [
                Vec::from_iter(last_reply.map(HistoryPart::Reply)),
                self.newest_results(),
                self.images_before(last_reply.unwrap_or(0)),
                self.reasoning_from(0),
                self.provider_tools(),
                appended_tools,
            ]
            .concat(),
        };
        // Such a provider signs reasoning together with everything before it.
        if self.turn.limits.is_some_and(|limits| limits.binds_reasoning)
            && let Some(first_change) = parts.iter().map(HistoryPart::index).min()
        {
            let mut invalid = self.reasoning_from(first_change);
            invalid.retain(|part| !parts.contains(part));
            parts.append(&mut invalid);
        }
        parts
    }

    /// Returns the images before the item at `end`. This turn's attachments are its task, so they stay.
    fn images_before(&self, end: usize) -> Vec<HistoryPart> {
        let own_input_start = self.own_input_start();
        let mut parts = Vec::new();
        for (index, item) in self.history.items().iter().enumerate().take(end) {
            match item {
                Item::Attachments(_) if index < own_input_start => {
                    parts.push(HistoryPart::Attachments(index));
                }
                Item::Results(results) => {
                    let with_images = (0..results.len()).filter(|&n| has_image(&results[n]));
                    parts.extend(with_images.map(|n| HistoryPart::Images(index, n)));
                }
                _ => {}
            }
        }
        parts
    }

    fn reasoning_from(&self, start: usize) -> Vec<HistoryPart> {
        let items = self.history.items().iter().enumerate().skip(start);
        items
            .filter(|(_, item)| has_reasoning(item))
            .map(|(index, _)| HistoryPart::Reasoning(index))
            .collect()
    }

    fn provider_tools(&self) -> Vec<HistoryPart> {
        let items = self.history.items().iter().enumerate();
        let with_tools = items.filter(|(_, item)| has_provider_tools(item));
        with_tools.map(|(index, _)| HistoryPart::ProviderTools(index)).collect()
    }

    fn newest_results(&self) -> Vec<HistoryPart> {
        let Some((index, results)) = self.history.unread_results() else { return Vec::new() };
        (0..results.len()).map(|n| HistoryPart::Result(index, n)).collect()
    }
}
