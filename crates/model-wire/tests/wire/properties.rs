use model_wire::Provider;
use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::Value;
use turn_core::{Head, Item, Part, Request, ToolCall, ToolOutput, ToolResult};

use crate::{
    events::rich,
    server::{Answer, Outcome, WIRES, exchange},
};

fn block_on(future: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_split_decodes_the_same(
        wire in select(&WIRES),
        line_end in select(&["\n", "\r\n"]),
        cuts in prop::collection::vec(any::<Index>(), 1..200),
    ) {
        let stream = rich(wire).replace('\n', line_end).into_bytes();
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(stream.len())).collect();
        cuts.extend([0, stream.len()]);
        cuts.sort_unstable();
        let chunks = cuts.windows(2).map(|cut| &stream[cut[0]..cut[1]]);
        let split = block_on(exchange(wire, Answer::chunked(chunks)));
        prop_assert!(split.result.is_ok());
        prop_assert_eq!(split, block_on(exchange(wire, Answer::stream(stream))));
    }

    #[test]
    fn arbitrary_bytes_never_panic(
        wire in select(&WIRES),
        at in any::<Index>(),
        noise in prop_oneof![any::<Vec<u8>>(), "[ -~\n]{1,3}".prop_map(String::into_bytes)],
    ) {
        let mut stream = rich(wire).into_bytes();
        let at = at.index(stream.len());
        stream.splice(at..=at, noise.clone());
        if let Err(error) = block_on(exchange(wire, Answer::stream(stream))).result {
            prop_assert!(error.message.len() <= 600 && !error.message.contains(char::is_control));
        }
        prop_assert!(block_on(exchange(wire, Answer::stream(noise))).result.is_err());
    }

    #[test]
    fn any_history_encodes_to_json(wire in select(&WIRES), [a, b, c] in [".{0,80}", "\\s?", ".?"]) {
        let items = [
            Item::World(b.clone()),
            Item::User(c.clone()),
            Item::Reply([Part::text(&b), Part::call(ToolCall::new(&a, &a, &c))].into_iter().collect()),
            Item::Results(vec![ToolResult::new(a, ToolOutput::text(b))]),
        ];
        let model = Provider::new(wire, "http://127.0.0.1:1").model("m").unwrap();
        let request = Request::encode(&model, Head { system: &c, ..Head::default() }, &items);
        prop_assert!(serde_json::from_slice::<Value>(&request.to_vec()).is_ok());
    }
}
