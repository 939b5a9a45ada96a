//! The one pass that makes a history legal for a model, whichever models wrote it.
//!
//! A single entry that a provider rejects would fail every later request of the session. So every
//! known rule about the form of a conversation is applied here, and the encoders apply none. The
//! pass first [converts](super::convert) each item on its own, and then arranges the messages.

use turn_core::Item;

use super::{
    convert::Converter,
    message::{AssistantPart, Message, SystemMessages, UserPart, WireRules},
    target::Target,
};

/// Stands in for a turn that the user did not take.
const USER_FILLER: &str = "(no message)";
/// Stands in for a turn that the model did not get to take.
const ASSISTANT_FILLER: &str = "(paused for a new message)";
/// Stands in for a call of the provider's own tool that cannot be sent, if a reply would end without it.
const SEARCH_FILLER: &str = "(began a search)";

/// Converts one [exchange](turn_core::Piece::Exchange) into messages. `is_first` says whether it
/// begins the conversation.
pub(crate) fn messages<'a>(
    items: &'a [Item],
    is_first: bool,
    target: &'a Target,
    rules: WireRules,
) -> Vec<Message<'a>> {
    let mut converter = Converter::new(target, rules);
    let mut messages: Vec<_> = items.iter().filter_map(|item| converter.convert(item)).collect();
    messages = match rules.system_messages {
        _ if !target.profile.appends_system_messages => inline_world_updates(messages),
        SystemMessages::Nowhere => inline_world_updates(messages),
        SystemMessages::BeforeReplies => move_world_updates_last(messages),
        SystemMessages::Anywhere => messages,
    };
    if !rules.images_in_results {
        move_images_out_of_results(&mut messages);
    }
    drop_abandoned_provider_calls(&mut messages);
    join_user_messages(&mut messages);
    if target.profile.alternates_roles {
        alternate_roles(&mut messages, is_first);
    }
    messages
}

/// Adds each update to the end of the result before it, or else makes it the user's text.
///
/// Many chat templates take any user message for the start of a new turn. In the middle of a turn,
/// one would make them drop the model's reasoning, and void the server's cache.
fn inline_world_updates(messages: Vec<Message<'_>>) -> Vec<Message<'_>> {
    let mut inlined = Vec::new();
    for message in messages {
        if let Message::System(text) = message
            && let Some(Message::Results(results)) = inlined.last_mut()
            && let Some(last_result) = results.last_mut()
        {
            last_result.text.extend(["\n\n", text]);
        } else {
            inlined.push(without_system_role(message));
        }
    }
    inlined
}

/// Moves the updates to the end of the exchange, the only place where the wire allows their role.
///
/// An update between two user messages refers to its position, so it stays there as the user's text.
/// So do updates that have no user message or result to follow.
fn move_world_updates_last(messages: Vec<Message<'_>>) -> Vec<Message<'_>> {
    let is_user = |message: &Message<'_>| matches!(message, Message::User(_));
    let has_user_turn = messages.iter().any(|it| is_user(it) || matches!(it, Message::Results(_)));
    let among_user_messages = match messages.iter().position(is_user) {
        Some(first) => first..messages.iter().rposition(is_user).unwrap_or(first),
        None => 0..0,
    };
    let (mut others, mut updates) = (Vec::new(), Vec::new());
    for (index, message) in messages.into_iter().enumerate() {
        let can_move = has_user_turn && !among_user_messages.contains(&index);
        match message {
            Message::System(text) if can_move => updates.push(text),
            message => others.push(without_system_role(message)),
        }
    }
    others.extend(updates.into_iter().map(Message::System));
    others
}

fn without_system_role(message: Message<'_>) -> Message<'_> {
    match message {
        Message::System(text) => Message::user_text(text),
        other => other,
    }
}

/// Nothing may come between two results, so all of their images follow in one user message.
fn move_images_out_of_results(messages: &mut Vec<Message<'_>>) {
    for index in (0..messages.len()).rev() {
        let Message::Results(results) = &mut messages[index] else { continue };
        let mut parts = Vec::new();
        for result in results {
            for (number, image) in (1..).zip(result.images.drain(..)) {
                parts.push(UserPart::Text(format!("Image {number} of {}:", result.call_id).into()));
                parts.push(UserPart::Image(image));
            }
        }
        if !parts.is_empty() {
            messages.insert(index + 1, Message::User(parts));
        }
    }
}

/// A provider finishes its own call only if nothing but results follow the reply. After any other
/// message, it rejects a call that has no result.
fn drop_abandoned_provider_calls(messages: &mut [Message<'_>]) {
    let [Message::Assistant(parts), later @ ..] = messages else { return };
    if later.iter().any(|message| !matches!(message, Message::Results(_))) {
        parts.retain(|part| {
            !matches!(part, AssistantPart::ProviderTool { is_unfinished: true, .. })
        });
    }
    if matches!(parts.last(), None | Some(AssistantPart::Reasoning { .. })) {
        parts.push(AssistantPart::text(SEARCH_FILLER));
    }
}

fn join_user_messages(messages: &mut Vec<Message<'_>>) {
    messages.dedup_by(|later, earlier| match (later, earlier) {
        (Message::User(later), Message::User(earlier)) => {
            earlier.append(later);
            true
        }
        _ => false,
    });
}

/// Adds fillers so that the user and the assistant take turns. Calls and their results are part of
/// the assistant's turn, which only a reply without calls can end.
fn alternate_roles(messages: &mut Vec<Message<'_>>, is_first: bool) {
    let user_after_results = messages
        .windows(2)
        .position(|pair| matches!(pair, [Message::Results(_), Message::User(_)]));
    if let Some(index) = user_after_results {
        let filler = AssistantPart::text(ASSISTANT_FILLER);
        messages.insert(index + 1, Message::Assistant(vec![filler]));
    }
    if is_first && matches!(messages.first(), Some(Message::Assistant(_))) {
        messages.insert(0, Message::user_text(USER_FILLER));
    }
    // The next exchange starts with another reply.
    if matches!(messages.last(), Some(Message::Assistant(_))) {
        messages.push(Message::user_text(USER_FILLER));
    }
}
