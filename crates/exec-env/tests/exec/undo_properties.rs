//! Random mixes of commands, edits, saves, kills and undos never lose a version that the user saved.

use std::{collections::BTreeSet, fs};

use exec_env::{Local, LocalFolder, Restored};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use tokio::runtime::Runtime;
use turn_core::{Access, Environment, Machine, ProcessEvent, SandboxMode, ShellCommand};

use crate::{
    bench::{Bench, workspace},
    undo::tree,
};

const PATHS: [&str; 5] = ["a", "b", "d", "d/a", "d/e/a"];

/// `$1` and `$2` stand for two paths, and `$3` for a new text.
const SCRIPTS: [&str; 9] = [
    "mkdir -p $(dirname $1); echo $3 >$1",
    "[ -L $1 ] || echo $3 >>$1",
    "rm -rf $1",
    "mv $1 $2",
    "cp -r $1 $2",
    "rm -rf $1; ln -s nowhere $1",
    "rm -rf $1; mkdir -p $1",
    "chmod u+x,g-r $1",
    "rm -rf ./*",
];

#[derive(Debug, Clone)]
enum Event {
    Command(String),
    Edit(&'static str),
    Save(&'static str),
    /// The user saves a file after the command has written, but before its call ends.
    SaveDuringCommand(String, &'static str),
    /// The process dies before the call ends, and the user saves a file before the next one starts.
    Kill(String, &'static str),
    /// A turn of its own, which is undone and redone at once.
    TurnUndoRedo(String),
    NextTurn,
    Restart,
    Undo,
    Redo,
}

fn event() -> impl Strategy<Value = Event> {
    let path = || select(&PATHS);
    let script = || {
        (select(&SCRIPTS), path(), path(), any::<u16>()).prop_map(|(script, one, other, number)| {
            script.replace("$1", one).replace("$2", other).replace("$3", &format!("agent-{number}"))
        })
    };
    prop_oneof![
        4 => script().prop_map(Event::Command),
        1 => path().prop_map(Event::Edit),
        4 => path().prop_map(Event::Save),
        1 => (script(), path()).prop_map(|(script, path)| Event::SaveDuringCommand(script, path)),
        2 => (script(), path()).prop_map(|(script, path)| Event::Kill(script, path)),
        1 => script().prop_map(Event::TurnUndoRedo),
        2 => Just(Event::NextTurn),
        1 => Just(Event::Restart),
        3 => Just(Event::Undo),
        1 => Just(Event::Redo),
    ]
}

struct World {
    runtime: Runtime,
    bench: Bench,
    max_watches: usize,
    turn: u64,
    save_count: usize,
    /// The user's versions that they have not overwritten themselves.
    saved: BTreeSet<String>,
    /// The texts that the user can get at: in the copies so far, and in the files during the last check.
    found: BTreeSet<String>,
}

impl World {
    fn new(max_watches: usize) -> Self {
        let (folder, cwd) = workspace();
        let mut world = Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            bench: Bench::of(LocalFolder::new(cwd).unwrap(), folder),
            max_watches,
            turn: 0,
            save_count: 0,
            saved: BTreeSet::new(),
            found: BTreeSet::new(),
        };
        world.restart();
        world
    }

    /// Drops all that a process knows, without letting it finish anything.
    fn restart(&mut self) {
        let folder = LocalFolder::new(&self.bench.cwd).unwrap().limiting_watches(self.max_watches);
        let local = Local::new(folder).keeping_checkpoints_in("../store");
        self.bench.turn = turn_core::Turn::builder().environment(local.clone());
        self.bench.permit(turn_core::Permissions::default().sandbox(SandboxMode::DangerFullAccess));
        self.bench.local = Some(local);
        self.runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        self.next_turn();
    }

    fn next_turn(&mut self) {
        self.turn += 1;
        self.bench.start_turn(self.turn);
    }

    fn apply(&mut self, event: &Event) {
        match event {
            Event::Command(script) => _ = self.runtime.block_on(self.bench.shell(script)),
            Event::Edit(path) => self.runtime.block_on(async {
                let _ = self.bench.read(path).await;
                let _ = self.bench.edit(path, "", "by a file tool").await;
            }),
            Event::Save(path) => self.save(path),
            Event::SaveDuringCommand(script, path) => {
                let checkpoint = self.start_command(script);
                self.save(path);
                self.runtime.block_on(checkpoint.finish());
            }
            Event::Kill(script, path) => {
                // Outside a runtime, a dropped checkpoint records nothing.
                drop(self.start_command(script));
                self.restart();
                self.save(path);
            }
            Event::TurnUndoRedo(script) => self.check_undo_and_redo(script),
            Event::NextTurn => self.next_turn(),
            Event::Restart => self.restart(),
            Event::Undo => _ = self.note(self.runtime.block_on(self.bench.undo())),
            Event::Redo => _ = self.note(self.runtime.block_on(self.bench.redo())),
        }
    }

    fn start_command(&self, script: &str) -> Box<dyn turn_core::Checkpoint> {
        let local = self.bench.local.as_ref().unwrap();
        let turn = self.bench.turn.clone().build();
        self.runtime.block_on(async {
            let checkpoint = local.checkpoint(&turn).await.unwrap();
            let command = ShellCommand::new(script);
            let access = Access::new(&self.bench.cwd, turn.permissions());
            let (exits, mut exited) = tokio::sync::mpsc::unbounded_channel();
            let listener = Box::new(move |event: ProcessEvent<'_>| {
                if let ProcessEvent::Exited { exit, .. } = event {
                    exits.send(exit).unwrap();
                }
            });
            local.start(command, access, listener).await.unwrap();
            exited.recv().await.unwrap().unwrap();
            checkpoint
        })
    }

    fn save(&mut self, name: &str) {
        let path = self.bench.path(name);
        self.save_count += 1;
        let text = format!("user-{}", self.save_count);
        let replaced = fs::read_to_string(&path).unwrap_or_default();
        let _ = fs::create_dir_all(path.parent().unwrap());
        if fs::write(path, &text).is_ok() {
            self.saved.remove(&replaced);
            self.saved.insert(text);
        }
    }

    fn check_undo_and_redo(&mut self, script: &str) {
        self.next_turn();
        let before = tree(&self.bench.cwd);
        let _ = self.runtime.block_on(self.bench.shell(script));
        let after = tree(&self.bench.cwd);
        if before != after {
            assert_eq!(self.runtime.block_on(self.bench.undo()).unwrap().skipped, []);
            assert_eq!(tree(&self.bench.cwd), before);
            assert_eq!(self.runtime.block_on(self.bench.redo()).unwrap().skipped, []);
            assert_eq!(tree(&self.bench.cwd), after);
        }
    }

    /// Reads the copies of an undo or a redo, and returns whether there was one.
    fn note(&mut self, restored: Option<Restored>) -> bool {
        let skipped = restored.iter().flat_map(|restored| &restored.skipped);
        let copies = skipped.filter_map(|file| file.copy.as_ref());
        self.found.extend(copies.map(|copy| fs::read_to_string(copy).unwrap()));
        for folder in restored.iter().flat_map(|restored| &restored.intermediate_versions) {
            self.found.extend(tree(folder).into_values().map(|(_, text)| text));
        }
        restored.is_some()
    }

    /// Redoes and then undoes everything, and returns the saved versions that never showed up.
    fn lost(mut self) -> Vec<String> {
        for redoes in [true, false] {
            loop {
                self.found.extend(tree(&self.bench.cwd).into_values().map(|(_, text)| text));
                let restored = self.runtime.block_on(async {
                    if redoes { self.bench.redo().await } else { self.bench.undo().await }
                });
                if !self.note(restored) {
                    break;
                }
            }
        }
        self.saved.difference(&self.found).cloned().collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(64, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_version_that_the_user_saved_is_lost(
        events in vec(event(), 1..24),
        max_watches in select(&[0, 2, 1000]),
    ) {
        let mut world = World::new(max_watches);
        for event in &events {
            world.apply(event);
        }
        prop_assert_eq!(world.lost(), [""; 0]);
    }
}
