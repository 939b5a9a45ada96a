//! Decides what a request means for the chat as it is now.
//!
//! A client may have missed a change, such as one in another tab. Its request is then refused, since the
//! model would answer from a conversation that the user does not see, or unseen turns would be removed.

use turn_loop::journal::{Message, Role, Transcript};

use crate::{
    ChatError,
    request::{Action, Answers, UserMessage},
};

pub(super) enum Plan {
    Answer(Answers),
    Append(UserMessage),
    Replace(UserMessage),
    Regenerate { id: String },
}

impl Plan {
    pub(super) fn for_action(action: Action, transcript: &Transcript) -> Result<Self, ChatError> {
        let has = |id: &str| transcript.message(id).is_ok();
        match action {
            Action::Answer(answers) => Ok(Self::Answer(answers)),
            Action::Send(message) if has(&message.id) => Err(ChatError::RepeatedMessage),
            Action::Edit(message) if has(&message.id) => Ok(Self::Replace(message)),
            Action::Regenerate { message, .. } if retries_a_failed_edit(&message, transcript) => {
                Ok(Self::Replace(message))
            }
            Action::Regenerate { message, named_id } if has(&message.id) => {
                let is_same_text = transcript.message(&message.id)?.text() == message.text;
                let is_same_turn =
                    named_id.map_or_else(|| is_last_prompt(transcript, &message.id), |id| has(&id));
                if is_same_text && is_same_turn {
                    Ok(Self::Regenerate { id: message.id })
                } else {
                    Err(ChatError::OutOfDate)
                }
            }
            Action::RegenerateReply { id } if has(&id) => Ok(Self::Regenerate { id }),
            Action::RegenerateReply { .. } => Err(ChatError::OutOfDate),
            // A message that the chat does not have is new to it, whatever the client takes it for.
            Action::Send(message) | Action::Edit(message) | Action::Regenerate { message, .. } => {
                if follows_the_last_reply(&message, transcript) {
                    Ok(Self::Append(message))
                } else {
                    Err(ChatError::OutOfDate)
                }
            }
        }
    }
}

/// Whether the client has sent its last message again, because it did not receive the response.
pub(super) fn is_a_repeat(action: &Action, transcript: &Transcript) -> bool {
    matches!(action, Action::Send(message) if is_last_prompt(transcript, &message.id))
}

/// Whether `message` repeats the last turn's prompt, which was an edit that got no reply.
fn retries_a_failed_edit(message: &UserMessage, transcript: &Transcript) -> bool {
    let is_same = |other: &Message| other.id == message.id && other.text() == message.text;
    if !transcript.unanswered_edit().is_some_and(is_same) {
        return false;
    }
    // If the edit did not change the text, this request could also come from a stale tab. Then it must
    // not remove any later turn.
    let is_text_unchanged = transcript.message(&message.id).is_ok_and(is_same);
    !is_text_unchanged || is_last_prompt(transcript, &message.id)
}

/// Whether the client has seen the chat's last reply. A request that names no earlier reply passes.
fn follows_the_last_reply(message: &UserMessage, transcript: &Transcript) -> bool {
    let Some(last_seen) = &message.follows_reply else { return true };
    match transcript.messages().last() {
        Some(last) => last.id == *last_seen,
        // The chat is empty, so the client's reply is either the page's own greeting, or from a chat
        // that has been deleted. Only the ids that a session makes have a dot.
        None => !last_seen.contains('.'),
    }
}

fn is_last_prompt(transcript: &Transcript, id: &str) -> bool {
    transcript.messages().iter().rfind(|it| it.role == Role::User).is_some_and(|it| it.id == id)
}
