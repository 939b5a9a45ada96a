//! Asks for a summary within a given size: at the end of the history, or of a record of it.

use std::borrow::Cow;

use turn_core::{Content, Item, Part};

use crate::state::{Block, History, State};

/// An entry is never cut shorter than this. Whole entries go instead.
const SHORTEST_ENTRY: usize = 200;

/// The history as far as it was answered, and the new results cut to `bytes`. It also gives how many
/// bytes those take. Their images stay after the compaction, so they are not paid for here.
pub(super) fn appended(state: &State, bytes: usize, words: usize) -> (History, usize) {
    let mut results = match state.history.unanswered().next() {
        Some((_, Item::Results(results))) => results.clone(),
        _ => Vec::new(),
    };
    let texts: Vec<_> = results.iter().map(|result| result.output.to_text()).collect();
    let (longest, mut taken) = (fair_share(&texts, bytes).max(SHORTEST_ENTRY), 0);
    for (result, text) in results.iter_mut().zip(&texts) {
        let text = without_middle(text, longest);
        taken += text.len();
        result.output.content = vec![Content::text(text)];
    }
    let prompt = format!(
        "Pause the task and call no tool. All of the above will be replaced by your summary of it, \
         though the world blocks will be stated again. {}",
        what_to_say(words)
    );
    let results = (!results.is_empty()).then_some(Item::Results(results));
    // Input with no reply yet may still be handed back, unless a killed process left it.
    let first_on_trial = state.inputs_on_trial().last().map_or(usize::MAX, |(place, _)| place);
    let stays =
        |(place, item): &(usize, &Item)| *place < first_on_trial && matches!(item, Item::User(_));
    let inputs = state.history.unanswered().filter(stays).map(|(_, item)| item.clone());
    let rest = results.into_iter().chain(inputs).chain([Item::User(prompt)]);
    (state.history.answered_and(rest), taken.min(bytes))
}

fn what_to_say(words: usize) -> String {
    format!(
        "Say what has been done and found, what was decided, and what remains. Keep exact names, \
         paths and numbers. Write only the summary, in at most {words} words."
    )
}

pub(super) fn of_a_record(items: &[Cow<'_, Item>], bytes: usize, words: usize) -> String {
    // An earlier summary stands for all that came before it, so it does not share with the rest.
    let earlier = items.iter().find_map(|item| Block::Summary.text_of(item));
    let earlier = without_middle(earlier.unwrap_or_default(), bytes / 2);
    let (entries, bytes) = (entries(items), bytes.saturating_sub(earlier.len()));
    let longest = fair_share(&entries, bytes).max(SHORTEST_ENTRY);
    let entries: Vec<_> = entries.iter().map(|entry| without_middle(entry, longest)).collect();
    format!(
        "This is a record of your work so far.\n{earlier}\n{}\n\nThe record ends here, and will be replaced by \
         your summary of it. {}",
        without_middle(&entries.join("\n\n"), bytes),
        what_to_say(words)
    )
}

/// The world is left out, as it is stated afresh after the summary.
fn entries(items: &[Cow<'_, Item>]) -> Vec<String> {
    let mut entries = Vec::new();
    for item in items {
        match &**item {
            Item::User(text) => entries.push(format!("The user said: {text}")),
            Item::Attachments(files) => {
                entries.extend(files.iter().map(|it| format!("The user attached {:?}.", it.name)));
            }
            Item::Reply(reply) => {
                entries.extend(reply.parts.iter().filter_map(|part| match part {
                    Part::Text { text, .. } => Some(format!("You said: {text}")),
                    Part::Call { call, .. } => {
                        Some(format!("You called {} with {}", call.name, call.arguments))
                    }
                    _ => None,
                }))
            }
            Item::Results(results) => entries.extend(results.iter().map(|result| {
                let verb = if result.output.is_error { "failed with" } else { "gave" };
                // Quoting keeps a tool's text from passing for the user's.
                format!("The call {verb}: {:?}", result.output.to_text())
            })),
            _ => {}
        }
    }
    entries
}

/// The greatest length that entries can keep, so that the long ones give way and all fit.
fn fair_share(entries: &[String], bytes: usize) -> usize {
    let mut lengths: Vec<_> = entries.iter().map(String::len).collect();
    lengths.sort_unstable();
    let mut left = bytes.saturating_sub(2 * entries.len());
    for (place, &length) in lengths.iter().enumerate() {
        let share = left / (lengths.len() - place);
        if length > share {
            return share;
        }
        left -= length;
    }
    usize::MAX
}

fn without_middle(text: &str, limit: usize) -> Cow<'_, str> {
    const MARK: &str = " […] ";
    if text.len() <= limit {
        return text.into();
    }
    let half = limit.saturating_sub(MARK.len()) / 2;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}{MARK}{}", &text[..start], &text[end..]).into()
}
