//! Sends a session's recorded Steps to another model, and compares the replies.

use std::{fmt, sync::Arc, vec};

use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::sleep;
use tool_router::AnswerSchema;
use turn_core::{Budget, Delta, Model, ModelError, ModelErrorKind, Reply, Request, Usage};

use super::Recording;
use crate::{
    CheckedCall, Retries, TurnError,
    agent::Agent,
    error::is_external,
    mask,
    record::{Record, ReplyEnding, StepRecord},
    retries::RetryCount,
    runner::{
        Meter, RequestBuilder, answer_tool_spec, check_reply, detect_overflow, estimate_reply,
    },
    settings::SYSTEM_PROMPT_KEY,
    state::{FINAL_ANSWER, History, Phase, State},
};

/// A reply that the provider pauses more often than this is compared as far as it has come.
const MAX_PAUSES: usize = 20;

impl Recording {
    /// Prepares to send each recorded Step to `model`, to see what a change of model or prompt does.
    ///
    /// Every request has the history, the world and the tools that its Step had. So none of your
    /// tools runs, and one reply that differs does not affect the next.
    ///
    /// Requests for a summary are left out, and so are Steps that had no reply. The agents that ran as
    /// tools have [recordings of their own](Self::children).
    pub fn rerun(self, model: impl Model) -> Rerun {
        let mut cursor = Cursor::default();
        let mut step_count = 0;
        for record in self.iter() {
            step_count += usize::from(cursor.reply_in(record).is_some());
            cursor.apply(record);
        }
        let model: Arc<dyn Model> = Arc::new(model);
        Rerun {
            records: Vec::from_iter(self.into_records()).into_iter(),
            cursor: Cursor::default(),
            step_count,
            given_model: model.clone(),
            model,
            probed_turn: None,
            system: None,
            budget: Budget::default(),
            retries: Retries::default(),
            usage: Usage::default(),
        }
    }
}

/// The Steps of a recording, on their way to another model. See [`Recording::rerun`].
#[must_use]
pub struct Rerun {
    records: vec::IntoIter<Record>,
    cursor: Cursor,
    step_count: usize,
    given_model: Arc<dyn Model>,
    /// The model for the current turn, with the limits that its server reported.
    model: Arc<dyn Model>,
    /// The number of the last turn that the server was asked about.
    probed_turn: Option<u64>,
    system: Option<String>,
    budget: Budget,
    retries: Retries,
    usage: Usage,
}

/// One Step of a [`Rerun`], with both of its replies.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RerunStep {
    /// The Step's number in the session.
    pub number: u64,
    /// The user's input that the Step carried for the first time.
    pub input: Vec<String>,
    /// The reply in the recording, with what it cost.
    pub recorded: Reply,
    /// The new reply, or why the model gave none.
    pub reply: Result<Reply, ModelError>,
    /// What the new request cost, including its failed attempts.
    pub usage: Usage,
    /// How the replies differ.
    pub difference: ReplyDifference,
}

/// The largest way in which two replies differ. Reasoning, call ids and the order of JSON keys are ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReplyDifference {
    /// They have the same text and the same calls.
    Same,
    /// They have the same calls, or none, and other text.
    Text,
    /// They call the same tools with other arguments.
    Arguments,
    /// They call other tools, or only one of them calls any.
    Tools,
    /// The model gave no reply.
    Failed,
}

impl Rerun {
    /// Uses this system prompt instead of the recorded one.
    pub fn system(self, prompt: impl Into<String>) -> Self {
        Self { system: Some(prompt.into()), ..self }
    }

    /// Limits the tokens and the cost of all requests together. A limit on time is ignored.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Sets when a failed request is sent again.
    pub fn retries(self, retries: Retries) -> Self {
        Self { retries, ..self }
    }

    /// Returns how many Steps there are to send in all.
    pub fn step_count(&self) -> usize {
        self.step_count
    }

    /// Returns what the requests so far have cost.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// Sends the next Step, or returns `None` after the last. If this fails, or its future is dropped,
    /// the next call sends the same Step.
    ///
    /// # Errors
    ///
    /// Fails if the budget is spent, or if it limits the cost of a model without a price. It also fails
    /// for an outage, a refused key, a spent quota or a safety stop. Any other failure is the Step's
    /// [`reply`](RerunStep::reply).
    pub async fn next_step(&mut self) -> Result<Option<RerunStep>, TurnError> {
        let Some(recorded) = self.advance_to_reply() else { return Ok(None) };
        self.probe_model().await?;
        let (reply, usage) = self.whole_reply().await?;
        if let Some(record) = self.records.next() {
            self.cursor.apply(&record);
        }
        let difference = match &reply {
            Ok(reply) => ReplyDifference::between(&recorded, reply),
            Err(_) => ReplyDifference::Failed,
        };
        let StepRecord { number, input, .. } = std::mem::take(&mut self.cursor.step);
        Ok(Some(RerunStep { number, input, recorded, reply, usage, difference }))
    }

    /// Applies the records before the next reply to compare, and returns that reply.
    fn advance_to_reply(&mut self) -> Option<Reply> {
        loop {
            if let Some(reply) = self.cursor.reply_in(self.records.as_slice().first()?) {
                return Some(join_paused_reply(reply, &self.records.as_slice()[1..]));
            }
            self.cursor.apply(&self.records.next()?);
        }
    }

    async fn probe_model(&mut self) -> Result<(), TurnError> {
        let state = &self.cursor.state;
        if self.probed_turn != Some(state.turn.number) {
            let served = self.given_model.for_turn(state.input_tokens()).await;
            let served = served.map_err(|error| TurnError::Model { error, attempts: 1 })?;
            self.model = served.unwrap_or_else(|| self.given_model.clone());
            self.probed_turn = Some(state.turn.number);
        }
        if self.budget.cost.is_some() && self.model.capabilities().price.is_none() {
            return Err(TurnError::NoPrice(self.model.name().to_owned()));
        }
        Ok(())
    }

    /// Asks for the Step's reply, and for the rest of it whenever the provider pauses.
    async fn whole_reply(&mut self) -> Result<(Result<Reply, ModelError>, Usage), TurnError> {
        let (mut whole, mut usage) = (Reply::default(), Usage::default());
        let mut paused_replies = Vec::new();
        for _ in 0..=MAX_PAUSES {
            let request = self.request(&paused_replies)?;
            let (reply, spent) = self.send(&request).await?;
            usage += spent;
            let Ok(reply) = reply else { return Ok((reply, usage)) };
            append(&mut whole, &reply);
            if !is_unfinished(&whole) {
                break;
            }
            paused_replies.push(reply);
        }
        Ok((Ok(whole), usage))
    }

    /// Encodes what the Step saw for the new model, followed by that model's `paused_replies`.
    fn request(&self, paused_replies: &[Reply]) -> Result<Request, TurnError> {
        let mut history = self.cursor.state.history.as_sent();
        // Such a model rejects its earlier reasoning if anything before that has changed.
        if self.model.capabilities().binds_reasoning
            && history.has_reasoning()
            && !self.is_the_recorded_request(&self.encode(&history)?)
        {
            history.to_mut().forget_reasoning();
        }
        for reply in paused_replies {
            history.to_mut().add_reply(reply.clone(), "");
        }
        self.encode(&history)
    }

    fn is_the_recorded_request(&self, request: &Request) -> bool {
        let digest = request.chunks().iter().fold(Sha256::new(), Sha256::chain_update).finalize();
        hex::encode(digest) == self.cursor.step.sha256
    }

    fn encode(&self, history: &History) -> Result<Request, TurnError> {
        let state = &self.cursor.state;
        let settings = state.turn.settings.as_deref().cloned().unwrap_or_default();
        let system = self.system.as_ref().or(state.last_step.setup.get(SYSTEM_PROMPT_KEY));
        let unknown =
            || TurnError::BadPrompt("the recording has no system prompt, so give one".into());
        let mut agent = Agent::new(self.model.clone());
        agent.system = system.ok_or_else(unknown)?.clone();
        agent.settings.effort = settings.effort;

        let mut tools = state.last_step.world.tools().to_vec();
        let has_answer_tool = tools.iter().any(|tool| &*tool.name == FINAL_ANSWER);
        let schema = settings.answer_schema.filter(|_| !has_answer_tool);
        let mut schema = schema.and_then(|schema| AnswerSchema::new(schema).ok());
        // A model that cannot take the schema directly gets it as a tool.
        if let Some(schema) = schema.take_if(|it| !self.model.takes_answer_schema(it.wire())) {
            tools.push(answer_tool_spec(&schema));
        }
        let mut requests = RequestBuilder::new(&agent, state, None);
        requests.set_turn_options(&agent, schema.as_ref().map(AnswerSchema::wire));
        Ok(requests.request_for(state, history, &tools.into()))
    }

    /// Sends `request` with retries, and returns its outcome and what all attempts cost.
    async fn send(
        &mut self,
        request: &Request,
    ) -> Result<(Result<Reply, ModelError>, Usage), TurnError> {
        let (mut count, mut usage, mut attempts) = (RetryCount::default(), Usage::default(), 0);
        loop {
            if let Some(limit) = self.budget.limit_reached_by(self.usage) {
                return Err(TurnError::OverBudget(limit));
            }
            let (outcome, spent) = self.attempt(request).await;
            attempts += 1;
            usage += spent;
            self.usage += spent;
            let error = match outcome {
                Ok(reply) => return Ok((Ok(mask::reply(reply, &self.model.secrets())), usage)),
                Err(error) => error,
            };
            match count.next_retry(&error, &self.retries) {
                Some(so_far) => sleep(self.retries.pause(&error, so_far)).await,
                None if is_external(&error) || error.kind == ModelErrorKind::SafetyStop => {
                    return Err(TurnError::Model { error, attempts });
                }
                None => return Ok((Err(error), usage)),
            }
            count.count_retry(&error);
        }
    }

    /// Sends `request` once, and returns its outcome and its cost. As in a turn, an empty reply counts as
    /// a failure, and a truncated one is kept if it has any text.
    async fn attempt(&self, request: &Request) -> (Result<Reply, ModelError>, Usage) {
        let (mut meter, mut text) = (Meter::default(), String::new());
        let mut on_delta = |delta| {
            meter.push(&delta);
            if let Delta::Text(piece) = delta {
                text.push_str(&piece);
            }
        };
        let outcome = self.model.send(request, &mut on_delta).await;

        let (history, capabilities) = (&self.cursor.state.history, self.model.capabilities());
        let mut outcome = match outcome.map_err(|error| detect_overflow(error, &capabilities)) {
            Ok(reply) => check_reply(&reply, &history.as_sent(), &capabilities).map(|()| reply),
            Err(error) if error.kind == ModelErrorKind::Truncated && !text.trim().is_empty() => {
                Ok(Reply::text(text).with_usage(meter.counted_at(&error)))
            }
            Err(error) => Err(error),
        };
        let usage = match &mut outcome {
            Ok(reply) => {
                reply.usage = capabilities.priced(reply.usage);
                estimate_reply(reply, history).unwrap_or(reply.usage)
            }
            Err(error) => meter.usage_of_failure(error, history),
        };
        (outcome, capabilities.priced(usage))
    }
}

impl fmt::Debug for Rerun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rerun").field("model", &self.model.name()).finish_non_exhaustive()
    }
}

fn is_unfinished(reply: &Reply) -> bool {
    reply.is_paused && reply.calls().next().is_none()
}

fn append(whole: &mut Reply, rest: &Reply) {
    whole.parts.extend_from_slice(&rest.parts);
    whole.usage += rest.usage;
    whole.is_paused = rest.is_paused;
}

/// Returns `reply`, together with its rest in the `later` records if the provider paused it.
fn join_paused_reply(reply: &Reply, later: &[Record]) -> Reply {
    let mut whole = reply.clone();
    for record in later {
        if !is_unfinished(&whole) {
            break;
        }
        match record {
            Record::Step(step) if !step.continues_reply => break,
            Record::Reply { reply, .. } => append(&mut whole, reply),
            _ => {}
        }
    }
    whole
}

/// A position in the recording.
#[derive(Default)]
struct Cursor {
    state: State,
    /// The last Step, without its request.
    step: StepRecord,
}

impl Cursor {
    fn apply(&mut self, record: &Record) {
        self.state.apply(record);
        if let Record::Step(step) = record {
            let (number, continues_reply) = (step.number, step.continues_reply);
            let (input, sha256) = (step.input.clone(), step.sha256.clone());
            self.step = StepRecord { number, continues_reply, input, sha256, ..Default::default() };
        }
    }

    /// Returns the reply in the next record, if it is one that another model could be asked for.
    fn reply_in<'a>(&self, record: &'a Record) -> Option<&'a Reply> {
        let Record::Reply { reply, ending, .. } = record else { return None };
        let is_comparable = self.state.turn.phase == Phase::AwaitingReply
            && *ending != ReplyEnding::Interrupted
            && !self.step.continues_reply;
        is_comparable.then_some(reply)
    }
}

impl ReplyDifference {
    fn between(recorded: &Reply, new: &Reply) -> Self {
        let tools = |reply: &Reply| Vec::from_iter(reply.calls().map(|call| call.name.clone()));
        let arguments = |reply: &Reply| -> Vec<Value> {
            reply.calls().map(|call| CheckedCall::parse_arguments(&call.arguments)).collect()
        };
        if tools(recorded) != tools(new) {
            Self::Tools
        } else if arguments(recorded) != arguments(new) {
            Self::Arguments
        } else if recorded.to_text().trim() != new.to_text().trim() {
            Self::Text
        } else {
            Self::Same
        }
    }
}
