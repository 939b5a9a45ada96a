//! A `<think>` block that a server leaves at the start of the text.

use model_wire::Wire;
use turn_core::{ModelErrorKind, Part};

use crate::{
    events::{say, stop_for, text},
    server::{Answer, Server, WIRES, ask, exchange},
};

#[tokio::test]
async fn only_a_leading_block_is_reasoning_wherever_the_pieces_end() {
    for (whole, reasoning, answer) in [
        ("\n<think>1 < 2 </thin é</think>\n\nYes.", "1 < 2 </thin é", "Yes."),
        ("<think>Never ends</th", "Never ends</th", ""),
        ("<think></think>Use <think> tags.", "", "Use <think> tags."),
        ("Use <think>tags</think>.", "", "Use <think>tags</think>."),
        (" <thing>", "", " <thing>"),
        ("<thin", "", "<thin"),
    ] {
        let characters: Vec<_> = whole.split_inclusive(|_| true).collect();
        let splits = [&[whole][..], &characters];
        for (wire, pieces) in WIRES.into_iter().flat_map(|wire| splits.map(|pieces| (wire, pieces)))
        {
            let outcome = exchange(wire, Answer::stream(say(wire, pieces))).await;
            assert_eq!(
                (&*outcome.reasoning, &*outcome.text),
                (reasoning, answer),
                "{wire} {pieces:?}"
            );

            let reply = outcome.result.unwrap();
            let kept = match reply.parts.first() {
                Some(Part::Reasoning { text, .. }) => text.as_str(),
                _ => "",
            };
            assert_eq!((kept, &*reply.to_text()), (reasoning, answer), "{wire} {pieces:?}");
        }
    }
}

#[tokio::test]
async fn a_block_that_the_token_limit_cuts_is_not_an_answer_to_continue() {
    let stream = text(Wire::Chat, &["<think>Let me"]) + &stop_for(Wire::Chat, "length");
    let outcome = exchange(Wire::Chat, Answer::stream(stream)).await;
    assert_eq!(outcome.kind(), Some(ModelErrorKind::CallTruncated));
}

#[tokio::test]
async fn a_model_that_never_thinks_in_tags_keeps_them_in_its_answer() {
    let server =
        Server::start([Answer::stream(say(Wire::Messages, &["<think>A tag.</think>"]))]).await;
    let outcome = ask(&server.provider(Wire::Messages).model("claude-opus-5-6").unwrap()).await;
    assert_eq!(outcome.result.unwrap().to_text(), "<think>A tag.</think>");
}
