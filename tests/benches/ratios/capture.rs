use std::{fs, time::SystemTime};

use tempfile::TempDir;
use turnstep::{
    Environment, Event, LocalFolder, Secrets, Session, Turn,
    capture::{Capturer, Sources},
    journal::MemoryJournal,
};

use crate::support::*;

pub(crate) fn project(files: usize) -> TempDir {
    let project = tempfile::tempdir().unwrap();
    fs::create_dir(project.path().join(".git")).unwrap();
    fs::write(project.path().join("AGENTS.md"), "Keep every change small.\n".repeat(100)).unwrap();
    for n in 0..files {
        let folder = project.path().join(format!("src/{}/{}", n / 1_000, n / 20));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{n}.rs")), "").unwrap();
    }
    project
}

async fn unchanged(cases: [(Sources, &TempDir); 2]) -> [f64; 2] {
    let mut turns = Vec::new();
    for (_, project) in &cases {
        let folder = LocalFolder::new(project).unwrap().tracking_files();
        assert_eq!(folder.changes(Some(0)).await.unwrap().untracked, None);
        turns.push(Turn::builder().environment(folder).build());
    }
    let mut capturers = cases.map(|(sources, _)| Capturer::new(sources));
    let mut steps = capturers.each_mut().map(|capturer| capturer.steps(&Secrets::default()));
    let [time] = medians(31, async |case| {
        let mut known = steps[case].capture(&turns[case], &[]).await.unwrap();
        [micros_each(1_000, async || {
            let step = steps[case].capture(&turns[case], &[]).await.unwrap();
            assert!(step.news(Some(known.world())).is_empty());
            known = step;
        })
        .await]
    })
    .await;
    time
}

pub(crate) fn by_tools() {
    let project = project(100);
    for (what, search) in
        [("an unchanged capture, 40 and 4,000 tools", true), ("  with none deferred", false)]
    {
        let time = block_on(async {
            let sources =
                async |tools| Sources::default().mcp(store(tools).await.1).tool_search(search);
            unchanged([(sources(40).await, &project), (sources(4_000).await, &project)]).await
        });
        row(what, "µs", time);
    }
}

pub(crate) fn by_files() {
    let projects = [project(100), project(100_000)];
    let time = block_on(unchanged(projects.each_ref().map(|it| (Sources::default(), it))));
    row("an unchanged capture, 100 and 100,000 files", "µs", time);

    let [time] = block_on(medians(21, async |case| {
        let launched_at = epoch_millis();
        let [requested_at] = child(&["launch", projects[case].path().to_str().unwrap()]);
        [requested_at - launched_at]
    }));
    row("launch to first request, 100 and 100,000 files", "ms", time);
}

pub(crate) fn launch_once(folder: &str) {
    block_on(async {
        let session = Session::builder(Instantly::calling(&Instantly::wire(), "", 0))
            .environment(LocalFolder::new(folder).unwrap().tracking_files())
            .journal(MemoryJournal::default());
        let mut turn = session.build().await.unwrap().prompt("Go.");
        while !matches!(turn.next_event().await.unwrap(), Event::StepStarted { .. }) {}
        println!("{}", epoch_millis());
    });
}

fn epoch_millis() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e3
}
