//! What the fleet adds to a Step, against the bare commits that a Step needs: one before its request,
//! and one before its call. The model and the tool answer at once.

use std::{convert::Infallible, future::ready, sync::Arc, time::Instant};

use parking_lot::Mutex;
use serde_json::json;
use turnstep::{
    Delta, Model, ModelError, Part, Piece, Reply, Request, Session, SessionBuilder, Tool, ToolCall,
    ToolSpec, async_trait,
    journal::{FileJournal, RecordView},
    testing::ScriptedModel,
};
use turnstep_fleet::{
    Worker,
    postgres::{
        Store,
        deadpool_postgres::{Config, tokio_postgres::NoTls},
    },
};

use crate::engines::Engines;

const STEPS: usize = 300;
const ROUNDS: usize = 15;

pub(crate) async fn compare() {
    let ((engines, fleet), model) = (Engines::start().await, Hasty::default());
    let for_worker = model.clone();
    let worker =
        Worker::new(fleet.clone(), move |_| ready(Ok::<_, Infallible>(for_worker.agent())));
    let worker = tokio::spawn(worker.run(std::future::pending()));
    engines.postgres.sql("CREATE TABLE bare (id bigint PRIMARY KEY, body bytea)");
    let mut rounds = Vec::new();
    for round in 0..ROUNDS {
        let id = round.to_string();
        let file = FileJournal::open(engines.folder.path().join(&id)).unwrap();
        model.agent().journal(file).build().await.unwrap().prompt("Go.").await.unwrap();
        let in_a_file = model.take_step_ms();
        let journal = fleet.store().open(&format!("alone {id}")).await.unwrap();
        model.agent().journal(journal).build().await.unwrap().prompt("Go.").await.unwrap();
        let alone = model.take_step_ms();
        fleet.session(&id).prompt("Go.").await.unwrap().ending().await.unwrap();
        let on_the_fleet = model.take_step_ms();
        let bare = tokio::spawn(bare_ms(fleet.store().clone(), engines.postgres.url(), round))
            .await
            .unwrap();
        rounds.push([
            in_a_file,
            alone,
            on_the_fleet,
            bare,
            (alone - in_a_file) / bare,
            (on_the_fleet - in_a_file) / bare,
        ]);
    }
    let names = [
        "file, ms",
        "PostgreSQL alone, ms",
        "fleet, ms",
        "two bare commits, ms",
        "added alone / bare",
        "added by the fleet / bare",
    ];
    for (column, name) in names.into_iter().enumerate() {
        rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
        let [least, median, most] = [0, ROUNDS / 2, ROUNDS - 1].map(|place| rounds[place][column]);
        println!("{name:26} {median:.2} ({least:.2} to {most:.2})");
    }
    worker.abort();
}

/// Commits the records of that round's session in pairs, each as one row and on one connection.
async fn bare_ms(store: Store, url: String, round: usize) -> f64 {
    let recording = store.recording(&round.to_string()).await.unwrap();
    let first = recording
        .records()
        .iter()
        .position(|it| matches!(it.view(), RecordView::Replied { .. }))
        .unwrap();
    let pairs = recording.records()[first..].chunks(2).take(2 * STEPS);
    let bodies: Vec<_> = pairs.map(|pair| serde_json::to_vec(pair).unwrap()).collect();
    let pool = Config { url: Some(url), ..Config::new() }.create_pool(None, NoTls).unwrap();
    let client = pool.get().await.unwrap();
    let insert = client.prepare("INSERT INTO bare VALUES ($1, $2)").await.unwrap();
    let began = Instant::now();
    for (id, body) in ((round * 2 * STEPS) as i64..).zip(&bodies) {
        client.execute(&insert, &[&id, body]).await.unwrap();
    }
    began.elapsed().as_secs_f64() * 1e3 / STEPS as f64
}

/// Notes when it is asked, and calls a tool until it has been asked often enough.
#[derive(Clone, Default)]
struct Hasty(ScriptedModel, Arc<Mutex<Vec<Instant>>>);

impl Hasty {
    fn agent(&self) -> SessionBuilder {
        let spec = ToolSpec::new("look", "Looks.", json!({}));
        Session::builder(self.clone()).tool(Tool::dynamic(spec, |_, _| ready("Nothing new.")))
    }

    fn take_step_ms(&self) -> f64 {
        let asked = std::mem::take(&mut *self.1.lock());
        (asked[STEPS] - asked[0]).as_secs_f64() * 1e3 / STEPS as f64
    }
}

#[async_trait]
impl Model for Hasty {
    fn name(&self) -> &str {
        "hasty"
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.0.encode(piece, out);
    }

    async fn send(
        &self,
        _: &Request,
        _: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let mut asked = self.1.lock();
        asked.push(Instant::now());
        // The arguments differ, since a turn ends if one call keeps giving the same result.
        let number = asked.len();
        let call = ToolCall::new(format!("call_{number}"), "look", json!({ "page": number }));
        Ok(if asked.len() > STEPS {
            Reply::text("Done.")
        } else {
            [Part::call(call)].into_iter().collect()
        })
    }
}
