//! Sessions on three workers, while those are killed and frozen and both engines crash.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures::future::join_all;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};
use turnstep::{
    CancellationToken, Event,
    journal::{RecordView, Recording},
};
use turnstep_fleet::{Decisions, Events, FleetError, FleetSession, Followed, Sending};

use crate::{
    clerk::EFFECTS,
    engines::{Engines, Process},
};

const FAULTS: [&str; 7] =
    ["kill -9", "SIGSTOP", "PostgreSQL", "kill -9", "SIGSTOP", "Temporal", "SIGTERM"];
/// Past this, a turn counts as one that never ends.
const STUCK: Duration = Duration::from_secs(300);

/// Each session takes turns until every fault has struck once for each 50 sessions.
pub(crate) async fn run(sessions: u64, seed: u64) {
    let ((engines, fleet), began) = (Engines::start().await, Instant::now());
    let (calm, rounds) = (CancellationToken::new(), sessions.div_ceil(50));
    let until_calm = calm.clone().drop_guard();
    let striking = std::thread::spawn(move || {
        let mut striker = Striker::new(engines, seed);
        (0..rounds).for_each(|_| striker.strike_with_each());
        drop(until_calm);
        striker
    });
    let users = (0..sessions).map(|number| {
        let session = fleet.session(format!("s{number}"));
        tokio::spawn(User::new(session, seed << 32 | number).talk(calm.clone()))
    });
    let users = join_all(users.collect::<Vec<_>>()).await;
    let striker = striking.join().unwrap();

    let mut effects = BTreeMap::<_, Vec<_>>::new();
    let lines = fs::read_to_string(striker.engines.folder.path().join(EFFECTS)).unwrap();
    for (effect, key) in lines.lines().filter_map(|line| line.rsplit_once(' ')) {
        effects.entry(effect).or_default().push(key);
    }
    let mut counts = BTreeMap::from([("effects", effects.len())]);
    for (effect, keys) in &effects {
        let is_once =
            keys.len() == 1 || effect.ends_with("keyed") && keys.iter().all(|it| *it == keys[0]);
        assert!(is_once, "{effect} happened twice: {keys:?}");
        *counts.entry("repeats with the same key").or_default() += keys.len() - 1;
    }
    assert_eq!(effects.values().map(|keys| keys[0]).collect::<BTreeSet<_>>().len(), effects.len());
    for user in users.into_iter().map(Result::unwrap) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fleet.store().recording(user.session.id()).await.unwrap().export(&file).unwrap();
        user.check(&Recording::open(&file).unwrap(), &effects, &mut counts);
    }
    println!(
        "{sessions} sessions, seed {seed}, {} faults, {:.0?}",
        rounds * FAULTS.len() as u64,
        began.elapsed()
    );
    println!("{counts:#?}");
    assert!(
        counts["calls of unknown outcome"] > 0 && counts["requests sent again"] > 0,
        "no fault hit a turn"
    );
}

struct Striker {
    workers: Vec<Process>,
    engines: Engines,
    random: Rng,
}

impl Striker {
    fn new(engines: Engines, seed: u64) -> Self {
        Self {
            workers: (0..3).map(|_| worker(&engines)).collect(),
            engines,
            random: Rng::with_seed(seed),
        }
    }

    fn strike_with_each(&mut self) {
        let mut faults = FAULTS;
        self.random.shuffle(&mut faults);
        for fault in faults {
            self.wait(2..5);
            let place = self.random.usize(..3);
            match fault {
                "kill -9" => self.workers[place] = worker(&self.engines),
                "SIGTERM" => {
                    self.workers[place].signal(Signal::TERM);
                    self.workers[place].0.wait().unwrap();
                    self.workers[place] = worker(&self.engines);
                }
                // It wakes either before or after its sessions have been taken over.
                "SIGSTOP" => {
                    self.workers[place].signal(Signal::STOP);
                    self.wait(2..14);
                    self.workers[place].signal(Signal::CONT);
                }
                "PostgreSQL" => {
                    self.engines.postgres.crash();
                    self.wait(1..8);
                    self.engines.postgres.start();
                }
                _ => {
                    self.engines.temporal.kill();
                    self.wait(1..14);
                    self.engines.restart_temporal();
                }
            }
            let mut exits = self.workers.iter_mut().map(|it| it.0.try_wait().unwrap());
            assert!(exits.all(|it| it.is_none()), "a worker has ended after {fault}");
        }
    }

    fn wait(&mut self, seconds: std::ops::Range<u64>) {
        let millis = self.random.u64(seconds.start * 1_000..seconds.end * 1_000);
        std::thread::sleep(Duration::from_millis(millis));
    }
}

fn worker(engines: &Engines) -> Process {
    Process::spawn(crate::worker_command(engines).env("MOMENT_MS", "300"))
}

struct User {
    session: FleetSession,
    random: Rng,
    prompts: Vec<String>,
    steers: Vec<String>,
    /// All of the session's events, as read by a follower that keeps reconnecting.
    seen: Vec<Followed>,
}

impl User {
    fn new(session: FleetSession, seed: u64) -> Self {
        Self {
            session,
            random: Rng::with_seed(seed),
            prompts: vec![],
            steers: vec![],
            seen: vec![],
        }
    }

    async fn talk(mut self, calm: CancellationToken) -> Self {
        while !calm.is_cancelled() {
            let id = self.session.id().to_owned();
            timeout(STUCK, self.take_a_turn()).await.unwrap_or_else(|_| panic!("{id} is stuck"));
            sleep(Duration::from_millis(self.random.u64(..4_000))).await;
        }
        self
    }

    async fn take_a_turn(&mut self) {
        let (turn, session) = (self.prompts.len(), self.session.clone());
        let tools = (0..self.random.usize(2..6)).map(|_| {
            self.random.choice([" plain", " keyed", " plain", " keyed", " guarded"]).unwrap()
        });
        let mut prompt = format!("{turn}{}", tools.collect::<String>());
        // Such a turn is sure to be there for a steer or a cancel.
        let (is_steered, is_cancelled) = (self.random.u8(..5) == 0, self.random.u8(..10) == 0);
        prompt += if is_steered || is_cancelled { " guarded" } else { "" };
        self.prompts.push(prompt.clone());
        if self.random.bool() {
            sent(|| session.prompt(&prompt).key(format!("prompt {turn}"))).await;
        }
        let mut last = sent(|| session.prompt(&prompt).key(format!("prompt {turn}"))).await;
        if is_cancelled {
            sleep(Duration::from_millis(self.random.u64(..2_000))).await;
            last = sent(|| session.cancel().key(format!("cancel {turn}"))).await;
        } else if is_steered {
            self.steers.push(format!("steer {turn}"));
            last =
                sent(|| session.steer(format!("steer {turn}")).key(format!("steer {turn}"))).await;
        }
        for pause in 0.. {
            let decisions = match self.ending_of(last).await {
                Event::TurnCancelled { .. } if is_cancelled => return,
                Event::TurnPaused { calls, .. } if !is_cancelled => {
                    Decisions::new().approve(&calls[0].id)
                }
                Event::TurnCompleted { answer, .. } => {
                    return assert_eq!(
                        answer,
                        format!("Turn {turn} has done {}", prompt.matches(' ').count())
                    );
                }
                other => panic!("{}, turn {turn}: {other:?}", session.id()),
            };
            last = sent(|| {
                session.continue_turn(decisions.clone()).key(format!("go on {turn} {pause}"))
            })
            .await;
        }
    }

    /// Then catches up with the session's events, on a new connection for every few.
    async fn ending_of(&mut self, mut request: Events) -> Event {
        let ending = loop {
            if let Ok(next) = request.next().await
                && next.as_ref().unwrap().event.is_last()
            {
                break next.unwrap();
            }
        };
        let mut events = self.session.follow(self.cursor());
        while self.cursor() < ending.cursor {
            self.seen.extend(events.next().await.into_iter().flatten());
            if self.random.u8(..8) == 0 {
                events = self.session.follow(self.cursor());
            }
        }
        ending.event
    }

    fn cursor(&self) -> u64 {
        self.seen.last().map_or(0, |it| it.cursor)
    }

    fn check(
        &self,
        recording: &Recording,
        effects: &BTreeMap<&str, Vec<&str>>,
        counts: &mut BTreeMap<&str, usize>,
    ) {
        let (id, turns) = (self.session.id(), recording.timeline());
        let mut count = |what, more: usize| *counts.entry(what).or_default() += more;
        count("requests that replay", recording.verify().unwrap());
        count("turns", turns.len());
        count("steers", self.steers.len());
        let inputs = recording.records().iter().filter_map(|record| match record.view() {
            RecordView::Input { text, .. } => Some(text.to_owned()),
            _ => None,
        });
        let (steers, prompts): (Vec<_>, Vec<_>) = inputs.partition(|it| it.starts_with("steer"));
        assert_eq!(
            (&prompts, &steers, turns.len()),
            (&self.prompts, &self.steers, prompts.len()),
            "{id}"
        );

        let (mut shown, mut text) = (Vec::new(), String::new());
        for Followed { event, .. } in &self.seen {
            match event {
                Event::Text { text: more } => text += more,
                Event::Withdrawn => text.clear(),
                Event::Replied { .. } => shown.push(std::mem::take(&mut text)),
                // An answer that is cancelled halfway stays in the history.
                Event::TurnCancelled { .. } if !text.is_empty() => {
                    shown.push(std::mem::take(&mut text));
                }
                Event::CallFinished { output, .. } => shown.push(output.clone()),
                _ => {}
            }
        }
        let mut recorded = Vec::new();
        for turn in &turns {
            assert!(turn.duration_ms.is_some(), "{id} has a turn that never ended");
            count("cancelled turns", turn.error.iter().count());
            for step in turn.steps.iter().filter(|it| it.duration_ms.is_some()) {
                count("requests sent again", step.retries.len());
                recorded.push(step.text.clone());
                for (call, output) in
                    step.calls.iter().filter_map(|it| Some((&it.call, it.output.as_ref()?)))
                {
                    let it: serde_json::Value = serde_json::from_str(&call.arguments).unwrap();
                    let has_run = effects.contains_key(&*format!(
                        "{id} {} {} {}",
                        it["turn"], it["place"], call.name
                    ));
                    let is_unknown = output.contains("unknown");
                    assert!(
                        is_unknown
                            || has_run == (output == "Done.")
                            || call.name == "keyed" && has_run,
                        "{id}: {call:?}"
                    );
                    count(
                        "calls of unknown outcome",
                        usize::from(is_unknown && turn.error.is_none()),
                    );
                    recorded.push(output.clone());
                }
            }
        }
        assert_eq!(shown, recorded, "the follower of {id} has seen something else");
    }
}

/// Sends until both engines have it.
async fn sent(request: impl Fn() -> Sending) -> Events {
    loop {
        match request().await {
            Ok(events) => return events,
            Err(FleetError::Temporal(_) | FleetError::Store(_)) => {
                sleep(Duration::from_millis(500)).await
            }
            Err(error) => panic!("{error:?}"),
        }
    }
}
