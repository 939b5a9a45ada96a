//! Checks that a store does everything that a session relies on.

use serde_json::json;
use turn_core::{Attachment, Part, Reply, ToolCall, ToolOutput, ToolResult, Usage};

use super::{Journal, JournalError, Record};
use crate::record::{self, ReplyEnding};

/// Checks a store against all that a session expects of a [`Journal`].
///
/// `open` returns the journal of the session with that id. The ids are new, and can be used as file
/// names. The sessions are left in the store, and one holds 24 MB.
///
/// ```
/// # use turn_loop::journal::{self, FileJournal};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let folder = tempfile::tempdir()?;
/// journal::check(async |id| FileJournal::open(folder.path().join(id))).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Returns the first rule that the store breaks.
pub async fn check<J: Journal>(
    open: impl AsyncFn(&str) -> Result<J, JournalError>,
) -> Result<(), Breach> {
    let store = Store { open, run: fastrand::u64(..) };
    let long: Vec<_> = (0..1_000).map(|number| input(&number.to_string())).collect();
    let rules = [
        ("any text and number comes back as it went in", awkward()),
        ("a large image comes back whole", vec![input("before"), image(), input("after")]),
        ("many records keep their order", long),
        ("a record that is added twice is there twice", vec![input("again"); 2]),
    ];
    for (number, (rule, records)) in rules.iter().enumerate() {
        as_rule(rule, store.keeps(&store.id(number), records).await)?;
    }
    as_rule("only one writer is accepted", store.has_one_writer(&store.id(rules.len())).await)
}

/// A rule that a store has broken. `Debug` prints the message, for `?` and `unwrap` in a test.
#[derive(thiserror::Error)]
#[error("the store breaks the rule that {rule}: {how}")]
#[non_exhaustive]
pub struct Breach {
    /// The rule.
    pub rule: &'static str,
    /// What happened.
    pub how: String,
}

impl std::fmt::Debug for Breach {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self}")
    }
}

type Checked<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn as_rule(rule: &'static str, outcome: Checked) -> Result<(), Breach> {
    outcome.map_err(|error| Breach { rule, how: turnstep_text::error_chain(&*error) })
}

struct Store<F> {
    open: F,
    run: u64,
}

impl<J: Journal, F: AsyncFn(&str) -> Result<J, JournalError>> Store<F> {
    fn id(&self, number: usize) -> String {
        format!("check-{:016x}-{number}", self.run)
    }

    /// Appends the first record alone, and the rest in batches from another writer.
    async fn keeps(&self, id: &str, records: &[Record]) -> Checked {
        let mut journal = self.holding(id, &[]).await?;
        journal.append(&records[0]).await?;
        drop(journal);

        let (mut journal, mut rest) = (self.holding(id, &records[..1]).await?, &records[1..]);
        while !rest.is_empty() {
            let taken = Some(journal.append_some(rest).await?).filter(|it| *it > 0);
            rest = taken.and_then(|it| rest.get(it..)).ok_or("`append_some` gave a wrong count")?;
        }
        if let Some(reader) = journal.reader() {
            let mut found = Vec::new();
            for index in 0..=records.len() as u64 {
                found.extend(reader.read(index).await?);
            }
            same(&found, records).map_err(|error| format!("with its reader, {error}"))?;
        }
        journal.sync().await?;
        drop(journal);

        drop(self.holding(id, records).await?);
        let lazy = (self.open)(id).await?.load_lazily().await?;
        let read = move || (0..2).map(|_| lazy.read().collect()).collect::<Result<Vec<_>, _>>();
        let passes: Vec<Vec<Record>> = tokio::task::spawn_blocking(read).await??;
        passes.iter().try_for_each(|pass| same(pass, records))
    }

    /// A store may refuse the second writer, or let it take over.
    async fn has_one_writer(&self, id: &str) -> Checked {
        let mut records = vec![input("first"), input("second")];
        let mut first = self.holding(id, &[]).await?;
        first.append(&records[0]).await?;
        let second = async {
            let mut second = (self.open)(id).await?;
            second.load().await?;
            second.append(&records[1]).await
        };
        match (second.await, first.append(&input("late")).await) {
            (Ok(()), Err(JournalError::TakenOver)) => {}
            (Err(_), Ok(())) => records[1] = input("late"),
            (Ok(()), Ok(())) => return Err("both could append".into()),
            (_, Err(error)) => return Err(error.into()),
        }
        drop(first);
        self.holding(id, &records).await.map(drop)
    }

    async fn holding(&self, id: &str, records: &[Record]) -> Checked<J> {
        let mut journal = (self.open)(id).await?;
        same(&journal.load().await?, records).map(|()| journal)
    }
}

fn same(found: &[Record], expected: &[Record]) -> Checked {
    if found.len() != expected.len() {
        return Err(format!("it gave {} records for {}", found.len(), expected.len()).into());
    }
    let other = found.iter().zip(expected).position(|(found, expected)| found != expected);
    other.map_or(Ok(()), |index| Err(format!("record {index} has changed").into()))
}

fn input(text: &str) -> Record {
    Record(record::Record::Input {
        text: text.to_owned(),
        attachments: Vec::new(),
        quote_start: None,
        replaces: None,
    })
}

fn image() -> Record {
    let data: String = std::iter::repeat_with(fastrand::alphanumeric).take(24_000).collect();
    let attachments = vec![Attachment::new("large.png", "image/png", data.repeat(1_000))];
    Record(record::Record::Input {
        text: String::new(),
        attachments,
        quote_start: None,
        replaces: None,
    })
}

fn awkward() -> Vec<Record> {
    let text = "NUL \0, \\u0000, 'quotes\", \r\n, \u{feff}\u{2028}\u{10ffff}, 汉字 🦀";
    let call = Part::call(ToolCall::new("call_1", "tool", json!({ "z": text, "a": 1e300 })));
    let mut reply: Reply = [call].into_iter().collect();
    reply.usage =
        Usage { input_tokens: u64::MAX, cost_usd: Some((0.1 + 0.2).into()), ..Usage::default() };
    let result = ToolResult::new("call_1", ToolOutput::error(text));
    let result = record::Record::Result { result, effects: Default::default(), at: 0 };
    let child = record::Record::Child { id: text.to_owned(), record: result.into() };
    let (ending, estimated) = (ReplyEnding::Finished, Usage::default());
    let reply = record::Record::Reply { reply, ending, estimated, was_held: false, at: u64::MAX };
    vec![input(text), input(""), Record(reply), Record(child)]
}
