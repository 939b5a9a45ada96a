//! What a reply does to the state.

use std::sync::Arc;

use turn_core::{Item, Reply};

use super::{
    Call, Phase, State,
    call::NOT_STARTED,
    history::{CachedRequest, Origin, world_block},
};
use crate::record::ReplyEnding;

const TRUNCATED: &str = "Your reply above was cut off by the limit on output tokens.";
const CONTINUE: &str = "Continue your reply exactly where it stopped, even in the middle of a word. \
                        Repeat nothing, and add no introduction.";
const START_AGAIN: &str = "Your last answer was cut off. When you answer, give all of it again.";
const PAUSED: &str = "Your reply above was paused before its end. Go on from where it stopped.";
const INTERRUPTED: &str = "Your reply above was interrupted before its end.";

impl State {
    pub(super) fn add_reply(&mut self, reply: &Reply, ending: ReplyEnding) {
        if let Phase::AwaitingSummary(request) = self.turn.phase {
            let summary = reply.to_text().trim().to_owned();
            return self.turn.enter(Phase::Summarized { summary, request });
        }
        self.note_offered_tools();
        self.advance_checkpoint();
        self.history.add_reply(reply.clone(), NOT_STARTED);
        self.history.cached =
            self.last_step.at.map(|at| CachedRequest { model: self.model.clone(), at });
        self.last_step.has_reply = true;

        let turn = &mut self.turn;
        turn.enter(Phase::BetweenSteps);
        turn.has_reply = true;
        turn.notice = None;
        turn.steps += 1;
        turn.unusable_replies = 0;
        turn.failed_attempts = 0;
        turn.calls = reply.calls().cloned().map(Call::new).collect();
        turn.truncations = if ending == ReplyEnding::Truncated { turn.truncations + 1 } else { 0 };
        match ending {
            ReplyEnding::Finished if reply.is_paused && turn.calls.is_empty() => {
                turn.cut_answer.push_str(&reply.to_text());
                turn.phase = Phase::ReplyPaused;
                // This is sent only if the request for the rest fails, and a new Step is captured.
                turn.notice = Some(PAUSED.to_owned());
            }
            ReplyEnding::Finished if turn.calls.is_empty() => turn.propose_answer(reply.to_text()),
            ReplyEnding::Finished => {
                turn.cut_answer.clear();
                turn.phase = Phase::Calling;
                self.match_repeated_calls();
            }
            ReplyEnding::Truncated => {
                turn.cut_answer.push_str(&reply.to_text());
                turn.notice = Some(CONTINUE.to_owned());
                self.mark_last_reply(TRUNCATED);
            }
            ReplyEnding::Interrupted => self.mark_last_reply(INTERRUPTED),
        }
    }

    /// Asks for a whole new answer in place of the rest of a cut one. After a steer, a compaction or
    /// an unusable reply, the next reply would no longer join up with it.
    pub(super) fn restart_cut_answer(&mut self) {
        if !std::mem::take(&mut self.turn.cut_answer).is_empty() {
            self.turn.notice = Some(START_AGAIN.to_owned());
            self.turn.has_just_restarted_answer = true;
        }
    }

    /// Unlike a notice, the mark stays in the history for as long as the reply does.
    fn mark_last_reply(&mut self, mark: &str) {
        self.history.push(Item::World(world_block("notice", mark)), Origin::Other);
    }

    /// Remembers which tools the new reply was offered, so that its request can be encoded again.
    fn note_offered_tools(&mut self) {
        let world = &self.last_step.world;
        if !self.last_step.appends_tools {
            self.history.offered_tools.clear();
        } else if self.history.offered_tools.is_empty()
            || !Arc::ptr_eq(world, self.world_at_last_reply())
        {
            self.history.offer_tools(world.tools());
        }
    }
}
