//! One turn from its first record to its last: it begins, runs or is played, and ends or pauses.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::{Either, FutureExt, select};
use tokio::time::sleep;
use tracing::Instrument;
use turn_core::{Attachment, Usage};

use super::{
    begin::Job,
    driver::{Driver, capturer},
    handle::{TurnChannels, TurnControl},
};
use crate::{
    Answer, Event, OpenApproval, TurnError,
    event::Events,
    journal::JournalError,
    mask,
    plan::Plan,
    record::{Decisions, Learnt, Record, now},
    replay::Given,
    run::{Approvals, Link, Recorded, Run, in_time, storable},
    setup, trace,
};

/// How long a cancelled turn waits for its journal. A slower store finishes in the background.
const GRACE: Duration = Duration::from_millis(250);
const LATE: &str = "the turn has its answer, but was cancelled while that was still being stored";

impl Driver {
    pub(super) async fn turn(
        &mut self,
        mut job: Job,
        mut channels: TurnChannels,
    ) -> Result<Answer, TurnError> {
        let plan = job.plan(&self.plan, self.state.get().turns);
        let started = self.begin(&mut job, plan, &mut channels).await;
        let model = &started.as_ref().map_or(&self.plan, |(_, plan, _)| plan).model;
        let name = self.parent.as_ref().map(|(_, name)| &**name);
        let span = trace::turn(&channels.caller, &self.id(), name, &**model);
        let (outcome, usage) = match started {
            Ok((opening, plan, attachments)) => {
                let is_continued = matches!(opening, Record::Continued { .. });
                let before = if is_continued { self.state.get().usage() } else { Usage::default() };
                let running = self.run(opening, &plan, attachments, &channels);
                let outcome = running.instrument(span.clone()).await;
                let outcome = self.end(outcome, is_continued, &channels).await;
                trace::spent(&span, before, self.state.get().usage());
                (outcome, self.state.get().usage())
            }
            Err(error) => {
                let input = channels.control.inbox.close();
                let input = input.iter().map(|it| mask::text(it, &channels.events.secrets));
                let _ = channels.control.handed_back.set(input.collect());
                (Err(error), Usage::default())
            }
        };
        if let Err(error) = &outcome {
            trace::turn_failed(&span, error);
        }
        let _ = channels.control.usage.set(usage);
        channels.events.send(|| Event::ending(&outcome, usage));
        outcome
    }

    async fn begin(
        &mut self,
        job: &mut Job,
        plan: Result<Plan, TurnError>,
        channels: &mut TurnChannels,
    ) -> Result<(Record, Plan, Vec<Attachment>), TurnError> {
        let secrets = plan.as_ref().unwrap_or(&self.plan).secrets().and(&channels.events.secrets);
        channels.events.secrets = self.capturer.steps(&secrets).secrets().clone();
        let (plan, attachments) = (plan?, job.attachments().await?);
        let (secrets, is_replayed) = (&channels.events.secrets, self.player.is_some());
        let (opening, plan) = job.opening(plan, &self.state.get(), secrets, is_replayed)?;
        Ok((opening, plan, attachments))
    }

    async fn run(
        &mut self,
        opening: Record,
        plan: &Plan,
        attachments: Vec<Attachment>,
        channels: &TurnChannels,
    ) -> Result<(), TurnError> {
        let TurnChannels { events, control: TurnControl { inbox, .. }, begun, .. } = channels;
        let (state, secrets) = (&self.state, &events.secrets);
        let (terms, decisions) = match &opening {
            Record::Continued { decisions, .. } => {
                (state.get().open_terms().cloned(), Some(decisions.clone()))
            }
            Record::Turn { terms, .. } => (terms.clone(), None),
            _ => (None, None),
        };
        let only_compacts = terms.is_none();
        let terms = terms.unwrap_or_else(|| plan.terms(secrets).into());
        let mut tools = self.capturer.sources().own_tools(&plan.freeze());
        // In a replay, a continued turn's plan has not been held to its terms.
        tools.retain(|tool| terms.only_tools.as_ref().is_none_or(|it| it.contains(tool.name())));
        let setup = || setup::of(&plan.system, &terms, &tools, secrets);
        if let Some(player) = &mut self.player {
            begun.send_replace(Arc::downgrade(state));
            let (decisions, input, attachments) = (decisions.as_ref(), inbox.close(), &attachments);
            let given = Given { decisions, input, attachments, setup: setup(), tools: &tools };
            return player.play(plan, given, state, events);
        }
        let dropped = if decisions.is_none() { state.get().approvals() } else { Vec::new() };
        state.commit(opening, Some(events));
        for OpenApproval { id, name, .. } in dropped {
            let message =
                format!("`{name}` ({id}) waited for approval, and a new turn has ended that");
            events.send(|| Event::Warning { message });
        }
        inbox.open(state, secrets, attachments);
        begun.send_replace(Arc::downgrade(state));
        self.recorder.begin_turn(setup);
        self.run_live(plan, decisions.unwrap_or_default(), only_compacts, channels).await
    }

    async fn run_live(
        &mut self,
        plan: &Plan,
        decisions: Decisions,
        only_compacts: bool,
        TurnChannels { events, control, .. }: &TurnChannels,
    ) -> Result<(), TurnError> {
        let estimated = self.state.get().open.estimated.into();
        let link = Arc::new(Link {
            state: self.state.clone(),
            events: events.clone(),
            budget: *plan.freeze().budget(),
            hooks: plan.hooks.clone(),
            approvals: Approvals::new(plan.approver.clone(), decisions, &self.state.get()),
            // A compaction cannot be continued, so it runs to its end.
            suspension: if only_compacts { Default::default() } else { control.suspension.clone() },
            session_grants: Default::default(),
            paused: Default::default(),
            setback: Default::default(),
            estimated,
            parent: self.parent.as_ref().map(|(link, _)| link.clone()),
        });
        let turn = plan
            .on_its_model()
            .approver(Recorded(Arc::downgrade(&link)))
            .data(Arc::downgrade(&link));
        let turn = turn.cancellation(control.cancellation.child_token()).build();
        let (steps, millis) = {
            let state = self.state.get();
            let mut steps = self.capturer.steps(&events.secrets).with_left_over(state.left_over);
            if state.step.is_some() {
                steps.continue_turn();
            }
            (steps, state.open.millis)
        };
        let mut run = Run::new(turn.clone(), plan, &link, steps, &mut self.recorder);
        let work = match only_compacts {
            true => run.until_compacted().boxed(),
            false => run.until_answered(&control.inbox).boxed(),
        };
        let outcome = in_time(&turn, Duration::from_millis(millis), work).await;
        self.estimated = *link.estimated.lock();
        self.plan.edit_turn(|turn| turn.session_grants(link.session_grants.lock().drain(..)));
        outcome
    }

    /// Records how the turn ends, unless a replay has played that.
    async fn end(
        &mut self,
        outcome: Result<(), TurnError>,
        is_continued: bool,
        TurnChannels { events, control, .. }: &TurnChannels,
    ) -> Result<Answer, TurnError> {
        control.inbox.close();
        // Whoever continues a turn has no prompt to send again, so an outage must not end it.
        let may_wait = is_continued && self.state.get().has_had_a_reply();
        match &outcome {
            _ if self.player.is_some() => {}
            Err(TurnError::Paused(_) | TurnError::Suspended) => self.pause(events),
            Err(error) if may_wait && error.is_a_setback() => {
                self.pause(events);
                let message = "the turn stays open, and can be continued again".to_owned();
                events.send(|| Event::Warning { message });
            }
            Ok(()) => self.state.commit(Record::TurnEnded { error: None, at: now() }, None),
            Err(error) => self.fail(error, events),
        }
        if outcome.is_err() {
            let input = self.state.get().turn.as_ref().map(|turn| turn.handed_back.clone());
            let _ = control.handed_back.set(input.unwrap_or_default());
        }
        let grace = async {
            control.cancellation.cancelled().await;
            sleep(GRACE).await;
        };
        let synced = match select(pin!(self.state.synced()), pin!(grace)).await {
            Either::Left((synced, _)) => synced,
            Either::Right(_) => Err(JournalError::store(LATE)),
        };
        // Nobody may be told to come back for a turn that the journal does not have.
        match (outcome, synced) {
            (Ok(()) | Err(TurnError::Paused(_) | TurnError::Suspended), Err(error)) => {
                Err(error.into())
            }
            (outcome, _) => outcome.map(|()| self.state.get().answer()),
        }
    }

    /// It goes on as it would in another process, which knows only the journal.
    fn pause(&mut self, events: &Events) {
        let news = self.capturer.files_seen().take_news_by_kind();
        let [files_written, files_read] = news.map(|files| storable(files, &events.secrets));
        let memory = Some(self.capturer.memory()).filter(|it| *it != self.state.get().told.memory);
        let learnt = Learnt { memory, files_written, files_read, estimated: self.estimated }.into();
        self.state.commit(Record::Paused { learnt, at: now() }, None);
        self.capturer = capturer(self.capturer.sources().clone(), &self.state.get());
    }

    fn fail(&mut self, error: &TurnError, events: &Events) {
        let was_refused = error.is_a_refusal();
        if was_refused && self.state.get().on_trial.has_a_compaction() {
            let message = "the compaction did not help, so the history is as it was".to_owned();
            events.send(|| Event::Warning { message });
        }
        self.state.commit(Record::HandedBack { was_refused }, Some(events));
        self.recorder.forget_world(&self.state.get());
        let error = Some(mask::text(&error.in_full(), &events.secrets));
        self.state.commit(Record::TurnEnded { error, at: now() }, None);
    }
}
