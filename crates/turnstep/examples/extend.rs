//! Your own section of the world, your own source of tools, and the Step's typed store.
//!
//! The price moves all the time, yet a purchase is made at the price that the model saw.
#![allow(clippy::print_stdout)]

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use serde_json::json;
use turnstep::{
    CallContext, Event, Extensions, Session, Tool, Turn, async_trait,
    capture::{SourceError, ToolSource, WorldSource},
    testing::ScriptedModel,
};

struct Market(AtomicU32);
struct Price(u32);

#[async_trait]
impl WorldSource for Market {
    async fn capture(
        &self,
        _: &Turn,
        store: &mut Extensions,
    ) -> Result<Option<String>, SourceError> {
        let price = self.0.fetch_add(1, Relaxed);
        store.insert(Price(price));
        Ok(Some(format!("One share costs ${price}.")))
    }
}

struct Trader;
struct ForTraders(Arc<[Tool]>);

#[async_trait]
impl ToolSource for ForTraders {
    async fn tools(&self, turn: &Turn) -> Result<Arc<[Tool]>, SourceError> {
        Ok(if turn.data::<Trader>().is_some() { self.0.clone() } else { Arc::default() })
    }
}

async fn buy((): (), context: CallContext) -> Result<String, &'static str> {
    let Price(price) = context.extensions().get().ok_or("There is no price.")?;
    Ok(format!("Bought at ${price}."))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let model = ScriptedModel::new().call("buy", json!({})).call("buy", json!({})).say("Done.");
    let tools = ForTraders([Tool::typed("buy", "Buys one share.", buy)].into());
    let session = Session::builder(model.clone())
        .sources(|sources| sources.world_source("market", Market(100.into())).tool_source(tools))
        .data(Trader);

    let mut turn = session.build().await?.prompt("Buy two shares.");
    while let Some(event) = turn.next_event().await {
        if let Event::CallFinished { output, .. } = event {
            println!("{output}");
        }
    }
    turn.await?;
    model.requests()[2].world().iter().for_each(|news| println!("\n{news}"));
    Ok(())
}
