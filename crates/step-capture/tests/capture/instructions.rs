use std::fs;

use step_capture::{Capturer, ProjectDocs, Sources};

use crate::support::*;

#[tokio::test]
async fn one_file_a_folder_from_the_global_one_down_to_the_directory() {
    let mut repo = Repository::at("project/a/b/c");
    for path in [
        "../AGENTS.md",
        "../home/.turnstep/AGENTS.md",
        "AGENTS.md",
        "a/AGENTS.md",
        "a/AGENTS.override.md",
    ] {
        repo.write(path, "Rules.");
    }
    repo.write("a/b/AGENTS.override.md", " \n");
    for path in ["a/b/AGENTS.md", "a/b/c/CLAUDE.md", "a/b/c/d/AGENTS.md", "z/AGENTS.md"] {
        repo.write(path, "Rules.");
    }
    insta::assert_snapshot!(repo.seen("instructions").await, @"
    /home/.turnstep/AGENTS.md: Rules.
    /project/AGENTS.md: Rules.
    /project/a/AGENTS.override.md: Rules.
    /project/a/b/AGENTS.md: Rules.
    ");

    let mut docs = ProjectDocs::default();
    (docs.root_markers, docs.fallback_names) = (vec![], vec!["CLAUDE.md".to_owned()]);
    repo.capturer = Capturer::new(Sources::default().project_docs(docs));
    assert_eq!(repo.seen("instructions").await, "/project/a/b/c/CLAUDE.md: Rules.");
}

#[tokio::test]
async fn a_file_may_come_change_and_go_with_its_size_and_time_unchanged() {
    let mut repo = Repository::new();
    assert_eq!(repo.seen("instructions").await, "");
    for text in ["Tabs.", "Dots.", "Bars."] {
        repo.write("AGENTS.md", text);
        let file = fs::File::options().write(true).open(repo.path("AGENTS.md")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        // The second round goes on until the file is old enough to be remembered.
        let written = std::time::Instant::now();
        while {
            assert_eq!(repo.seen("instructions").await, format!("/project/AGENTS.md: {text}"));
            text == "Dots." && written.elapsed().as_millis() < 150
        } {}
    }
    fs::remove_file(repo.path("AGENTS.md")).unwrap();
    assert_eq!(repo.seen("instructions").await, "");
}

#[tokio::test]
async fn every_way_of_saving_a_file_gives_the_same_text() {
    let mut repo = Repository::new();
    let text = "Größe: 大\n".repeat(2_500);
    for bytes in saved_forms(&text) {
        repo.write("AGENTS.md", bytes);
        let step = repo.capture().await;
        assert_eq!(&*step.environments()[0].instructions()[0].text, text.trim_end());
    }
}

#[tokio::test]
async fn past_the_limit_both_the_model_and_the_user_are_told() {
    let mut repo = Repository::at("project/a");
    repo.write("AGENTS.md", format!("x{}", "é".repeat(20_000)));
    fs::File::create(repo.path("a/AGENTS.md")).unwrap().set_len(1 << 40).unwrap();
    let seen = repo.seen("instructions").await;
    assert_eq!(seen.matches('é').count(), 16_383);
    insta::assert_snapshot!(seen.replace(['é', '\0'], ""), @"
    /project/AGENTS.md: x [The rest is left out: it is past the size limit.]
    /project/a/AGENTS.md:  [The rest is left out: it is past the size limit.]
    warning: /project/AGENTS.md is cut short: instructions may hold 32768 bytes in all (project_doc_max_bytes)
    warning: /project/a/AGENTS.md is cut short: instructions may hold 32768 bytes in all (project_doc_max_bytes)
    ");
}

#[tokio::test]
async fn only_regular_files_inside_the_project_are_read() {
    let mut repo = Repository::at("project/a/b/c/d/e");
    repo.write("../elsewhere/secret", "Secret.");
    repo.write("docs/rules.md", "Linked rules.");
    repo.link("AGENTS.md", "docs/rules.md");
    repo.link("a/AGENTS.md", repo.path("../elsewhere/secret"));
    repo.link("a/b/AGENTS.md", "/dev/zero");
    repo.link("a/b/c/AGENTS.md", "AGENTS.md");
    fs::create_dir(repo.path("a/b/c/d/AGENTS.md")).unwrap();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(repo.path("a/b/c/d/e/AGENTS.md"))
            .status()
            .unwrap()
            .success()
    );
    repo.link("../home/.turnstep/AGENTS.md", repo.path("docs/rules.md"));

    let seen = repo.seen("instructions").await;
    let seen: Vec<_> = seen.lines().map(|line| line.split(": Too many").next().unwrap()).collect();
    insta::assert_snapshot!(seen.join("\n"), @"
    /home/.turnstep/AGENTS.md: Linked rules.
    /project/AGENTS.md: Linked rules.
    warning: /project/a/AGENTS.md is left out: it is a link that leads out of the project
    warning: /project/a/b/AGENTS.md is left out: it is not a regular file
    warning: /project/a/b/c/AGENTS.md is left out
    warning: /project/a/b/c/d/AGENTS.md is left out: it is not a regular file
    warning: /project/a/b/c/d/e/AGENTS.md is left out: it is not a regular file
    ");
}

#[tokio::test]
async fn a_hidden_folder_is_not_read_even_inside_the_project() {
    let mut repo = Repository::at("home");
    repo.write("../home/.turnstep/tokens", "Secret.");
    repo.link("../home/AGENTS.md", ".turnstep/tokens");
    insta::assert_snapshot!(repo.seen("instructions").await, @"warning: /home/AGENTS.md is left out: it leads to a folder that is never read");
}
