//! The tokens and the cost that providers report in their own ways.

use model_wire::Wire;
use serde_json::{Value, json};
use turn_core::Usage;

use crate::{
    events::{sse, stop, text},
    server::{Answer, exchange},
};

async fn usage_of(wire: Wire, usage: Value) -> Usage {
    let end = match wire {
        Wire::Responses => {
            sse(&[json!({ "type": "response.completed", "response": { "usage": usage } })])
        }
        Wire::Chat => sse(&[json!({ "choices": [], "usage": usage })]) + &stop(wire),
        _ => sse(&[json!({ "type": "message_delta", "usage": usage })]) + &stop(wire),
    };
    exchange(wire, Answer::stream(text(wire, &["Hi"]) + &end)).await.result.unwrap().usage
}

#[tokio::test]
async fn thinking_that_is_counted_only_in_the_total_is_output() {
    for (wire, usage, expected) in [
        (
            Wire::Chat,
            json!({ "prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 905 }),
            805,
        ),
        (
            Wire::Chat,
            json!({ "prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105 }),
            5,
        ),
        (Wire::Chat, json!({ "prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 0 }), 5),
        (Wire::Chat, json!({ "completion_tokens": 5, "total_tokens": 105 }), 5),
        (
            Wire::Responses,
            json!({ "input_tokens": 100, "output_tokens": 5, "total_tokens": 905 }),
            805,
        ),
    ] {
        assert_eq!(usage_of(wire, usage.clone()).await.output_tokens, expected, "{usage}");
    }
}

#[tokio::test]
async fn a_cost_that_the_provider_states_is_passed_on() {
    let upstream = json!({ "upstream_inference_cost": 0.5 });
    for (usage, expected) in [
        (json!({ "cost": 0.25, "is_byok": false, "cost_details": upstream }), Some(0.25)),
        (json!({ "cost": 0.025, "is_byok": true, "cost_details": upstream }), Some(0.525)),
        (json!({ "cost": 0.025, "is_byok": true }), None),
        (json!({ "cost": { "total_cost": 0.25 } }), Some(0.25)),
        (json!({ "cost_in_usd_ticks": 7_715_000 }), Some(0.0007715)),
        (json!({ "cost": "free" }), None),
        (json!({ "cost": 0 }), None),
        (json!({ "cost": -1 }), None),
    ] {
        for wire in crate::server::WIRES {
            let cost = usage_of(wire, usage.clone()).await.cost_usd;
            assert_eq!(cost.map(f64::from), expected, "{wire} {usage}");
        }
    }
}
