//! A runner holds no state of its own, so a new one carries on from any record as the old one would have.

use turnstep::{
    Continuation, Delta, Model, ModelError, ModelErrorKind, Piece, Reply, Request, Ruling, Session,
    SessionBuilder, async_trait,
    journal::{MemoryJournal, Record, Recording},
    testing::{ScriptedModel, ScriptedRequest},
};

use crate::support::*;

const VERSION_5: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/journal-v5.jsonl");

#[tokio::test(start_paused = true)]
async fn a_runner_that_is_rebuilt_at_any_record_does_what_the_first_one_did() {
    for overflows in [false, true] {
        rebuild_at_every_record(overflows).await;
    }
}

async fn rebuild_at_every_record(overflows: bool) {
    let journal = MemoryJournal::default();
    let answer =
        started(desk(overflows).journal(journal.clone())).await.prompt("Go.").await.unwrap();
    let records = journal.recording().records().to_vec();
    assert_eq!(answer.text, "One, two.");
    for wanted in ["fell_back", "repair_accepted", "compacted"] {
        assert!(decisions(&records).iter().any(|kind| kind == wanted));
    }

    let first_input = records.iter().position(|it| kind(it) == "input").unwrap();
    for last in first_input..records.len() - 1 {
        // A call that was running has an unknown outcome, which changes the conversation.
        if kind(&records[last]) == "call" {
            continue;
        }
        let journal = journal_of(&records[..=last]).await;
        let session = started(desk(overflows).journal(journal.clone())).await;
        let continued = session.continue_turn(Continuation::new()).await.unwrap();
        let recording = journal.recording();
        assert_eq!(continued.text, answer.text, "after record {last}");
        assert_eq!(decisions(recording.records()), decisions(&records), "after record {last}");
        assert_eq!(
            digests(&recording),
            digests(&Recording::new(records.clone())),
            "after record {last}"
        );
    }
}

/// The turn above, paused for an approval of its answer.
#[tokio::test(start_paused = true)]
async fn a_version_5_journal_opens_whole_and_its_turn_goes_on() {
    let recording = Recording::open(VERSION_5).unwrap();
    insta::assert_json_snapshot!((recording.verify().unwrap(), recording.timeline()));

    let session = pausing(desk(false), &journal_of(recording.records()).await).await;
    let answer = session.continue_turn(approving(&recording.approvals()[0].id)).await.unwrap();
    assert_eq!(answer.text, "One, two.");
    insta::assert_snapshot!(outline(&session.history().await.unwrap()));
}

/// The kinds of the records, without those that a new process writes in order to start.
fn decisions(records: &[Record]) -> Vec<String> {
    let mut kinds: Vec<_> = records.iter().map(kind).collect();
    kinds.retain(|kind| !["continued", "probed", "retry", "failed"].contains(&kind.as_str()));
    kinds
}

fn digests(recording: &Recording) -> Vec<String> {
    recording.timeline().remove(0).steps.into_iter().map(|step| step.sha256).collect()
}

fn desk(overflows: bool) -> SessionBuilder {
    let model = |name| Troubled { script: ScriptedModel::new().with_name(name), overflows };
    let polite = Rules { input: |text| Ruling::Replace(format!("{text} Please.")), ..ALLOW };
    let builder =
        Session::builder(model("first")).fallback(model("second")).id("test").hook(polite);
    builder.tool(saying("good", "Fine.")).tool(saying("bad", "FLAGGED"))
}

/// Leads a turn through a fallback, a repair, a compaction and a truncated answer. Its reply depends
/// only on the request, so it is the same in every process.
struct Troubled {
    script: ScriptedModel,
    /// Whether it refuses the full history, or only reports how full it is.
    overflows: bool,
}

#[async_trait]
impl Model for Troubled {
    fn name(&self) -> &str {
        self.script.name()
    }

    fn is_scripted(&self) -> bool {
        true
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.script.encode(piece, out);
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let ScriptedRequest { items, .. } = serde_json::from_slice(&request.to_vec()).unwrap();
        let (text, fail) = (outline(&items), |kind| Err(ModelError::new(kind, "no")));
        let is_a_transcript = said(&items)[0].starts_with("This is a record");
        match self.name() {
            "first" if items.len() == 1 => Ok(calling(["bad"])),
            "first" => fail(ModelErrorKind::QuotaSpent),
            _ if text.contains("FLAGGED") => fail(ModelErrorKind::Rejected),
            _ if is_a_transcript => Ok(Reply::text("A summary.")),
            _ if text.contains("Write only the summary") => Ok(calling(["good"])),
            _ if text.contains("cut off") => Ok(Reply::text("two.")),
            _ if text.contains("A summary.") => {
                on_delta(Delta::Text("One, ".to_owned()));
                fail(ModelErrorKind::Truncated)
            }
            _ if text.contains("Fine.") => fail(ModelErrorKind::ContextOverflow),
            _ => Ok(counting(if self.overflows { 0 } else { 127_000 }, calling(["good"]))),
        }
    }
}
