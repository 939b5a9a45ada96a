use std::fs;

use crate::support::*;

async fn read(text: impl AsRef<[u8]>) -> String {
    let mut repo = Repository::new();
    repo.write(".agents/skills/folder/SKILL.md", text);
    let step = repo.capture().await;
    match step.environments()[0].skills() {
        [skill] => format!("{} | {} | {}", skill.name, skill.description, skill.body),
        _ => step.warnings()[0].split("left out: ").last().unwrap().to_owned(),
    }
}

#[tokio::test]
async fn front_matter_is_taken_as_people_write_it() {
    let mut seen = Vec::new();
    for front in [
        "name: audit\ndescription: Audits.",
        "description: Use when: asked, or at 10:30. See \"docs\".",
        "description: Use when:\n  the build fails: twice\nname: 2024",
        "description: Fixes issue #12 in C# code",
        "description: \"Quoted: fine.\"  # a note\nmetadata:\n  short: x\nallowed-tools: [Read, Bash]",
        "description: >\n  Folded over\n  two lines.\nargument-hint: [file] [line]",
        "description: `cargo` helper",
        "description: Audits.\n  Use when: asked\nargument-hint: {file} [x]",
        "description:\n  Use when: asked",
        "description:\u{a0}\"Audit\" the ledger",
        "{ name: flow, description: Flows. }",
        "name: audit",
        "- a list",
    ] {
        seen.push(read(format!("---\n{front}\n---\nBody.\n")).await);
    }
    seen.push(read("# No front matter").await);
    seen.push(read(format!("---\nname: {}\ndescription: Long.\n---\n", "n".repeat(65))).await);
    seen.push(read(skill("Big.") + &"x".repeat(1 << 20)).await);
    insta::assert_snapshot!(seen.join("\n"), @r#"
    audit | Audits. | Body.
    folder | Use when: asked, or at 10:30. See "docs". | Body.
    2024 | Use when: the build fails: twice | Body.
    folder | Fixes issue #12 in C# code | Body.
    folder | Quoted: fine. | Body.
    folder | Folded over two lines. | Body.
    folder | `cargo` helper | Body.
    folder | Audits. Use when: asked | Body.
    folder | Use when: asked | Body.
    folder | "Audit" the ledger | Body.
    flow | Flows. | Body.
    its front matter has no `description`
    its front matter has no `description`
    it does not begin with front matter between `---` lines
    its name is longer than 64 characters
    it is larger than 1024 KiB
    "#);

    for bytes in saved_forms("\n--- \nname: prüfen\ndescription: Use: 今.\n---\nOne.\nTwo.") {
        assert_eq!(read(bytes).await, "prüfen | Use: 今. | One.\nTwo.");
    }
}

#[tokio::test]
async fn skills_come_from_each_root_and_the_nearest_keeps_the_name() {
    let mut repo = Repository::at("project/app");
    repo.write("app/.agents/skills/lint/SKILL.md", skill("Near."));
    repo.write(".agents/skills/lint/SKILL.md", skill("Far."));
    repo.write(".codex/skills/group/deep/SKILL.md", skill("Grouped."));
    repo.write("../home/.agents/skills/mine/SKILL.md", skill("At home."));
    repo.write("other/.agents/skills/not/SKILL.md", skill("Off the way."));
    insta::assert_snapshot!(repo.seen("skill").await, @"
    lint: Near. file: /project/app/.agents/skills/lint/SKILL.md
    lint (/project/.agents/skills/lint/SKILL.md): Far. file: /project/.agents/skills/lint/SKILL.md
    deep: Grouped. file: /project/.codex/skills/group/deep/SKILL.md
    mine: At home. file: /home/.agents/skills/mine/SKILL.md
    ");
}

#[tokio::test]
async fn a_folder_may_be_a_link_but_a_file_may_not_lead_just_anywhere() {
    let mut repo = Repository::new();
    repo.write("../elsewhere/shared/SKILL.md", skill("Linked folder."));
    repo.write("../elsewhere/diary.md", skill("Private."));
    repo.write("docs/inside.md", skill("Linked file."));
    repo.link(".agents/skills/shared", repo.path("../elsewhere/shared"));
    repo.link(".codex/skills/shared", repo.path("../elsewhere/shared"));
    repo.link(".agents/skills/inside/SKILL.md", repo.path("docs/inside.md"));
    repo.link(".agents/skills/leak/SKILL.md", repo.path("../elsewhere/diary.md"));
    insta::assert_snapshot!(repo.seen("skill").await, @"
    inside: Linked file. file: /project/.agents/skills/inside/SKILL.md
    shared: Linked folder. file: /project/.agents/skills/shared/SKILL.md
    warning: /project/.agents/skills/leak/SKILL.md is left out: it is a link that leads out of the project
    ");
}

#[tokio::test]
async fn a_loop_and_a_huge_tree_hide_nothing_else() {
    let mut repo = Repository::new();
    repo.write(".agents/skills/zz/good/SKILL.md", skill("Found."));
    repo.link(".agents/skills/loop/up", "..");
    repo.link(".agents/skills/loop/again", ".");
    repo.link(".agents/skills/dangling", "nowhere");
    for n in 0..2_100 {
        fs::create_dir(repo.path(format!(".agents/skills/huge/{n}"))).unwrap();
    }
    insta::assert_snapshot!(repo.seen("skill").await, @"
    good: Found. file: /project/.agents/skills/zz/good/SKILL.md
    warning: /project/.agents/skills/loop/again is left out: it is a link that loops
    warning: /project/.agents/skills was searched only in part: the limits are 6 levels, 2000 folders, 20000 entries and 16 MiB
    ");
}

#[tokio::test]
async fn a_mention_loads_the_body_which_stays_and_follows_edits() {
    let mut repo = Repository::new();
    for name in ["pdf", "pdf-forms", "other"] {
        repo.write(format!(".agents/skills/{name}/SKILL.md"), skill("A skill."));
    }
    repo.capture_for("It costs $5, in $HOME, unlike $others. Use $pdf-forms.").await;
    repo.write(".agents/skills/pdf-forms/SKILL.md", skill("A skill.") + "More.");
    assert_eq!(repo.seen("skill_body").await, "pdf-forms: The body. More.");
}

#[tokio::test]
async fn the_homes_skills_are_read_even_if_the_home_is_hidden() {
    let mut repo = Repository::new();
    repo.folder = repo.folder.clone().hiding(repo.top.join("home"));
    repo.write("../home/.agents/skills/mine/SKILL.md", skill("Mine."));
    repo.write("../home/tokens/SKILL.md", skill("Secret."));
    repo.link("../home/.agents/skills/leak", "../../tokens");
    let step = repo.capture().await;
    let found: Vec<_> = step.environments()[0].skills().iter().map(|it| &it.description).collect();
    assert_eq!(found, ["Mine."]);
}

#[tokio::test]
async fn a_list_that_would_crowd_out_the_work_is_cut_short() {
    let mut repo = Repository::new();
    (0..800).for_each(|n| {
        repo.write(format!(".agents/skills/{n}/SKILL.md"), skill(&"Long. ".repeat(99)))
    });
    let seen = repo.seen("skill").await;
    assert!(
        seen.len() < 135_000 && seen.ends_with("more skills are not listed, for lack of room.")
    );
}

#[tokio::test]
async fn a_skill_for_the_user_alone_is_hidden_until_the_user_mentions_it() {
    let with_flag = |flag| format!("---\ndescription: Use: now.\n{flag}\n---\nThe body.\n");
    let front_matter = [
        "disable-model-invocation: true",
        "disable-model-invocation: \"True\" # Dangerous.",
        "disable_model_invocation:yes",
        "metadata:\n  disableModelInvocation: true",
    ];
    let policies = [
        "policy:\n  allow_implicit_invocation: false\n",
        "policy: { products: [a, b], allow_implicit_invocation: no }",
        "interface:\n  short_description: Use: [now\npolicy:\n\tallow_implicit_invocation: 'false'",
    ];
    let mut cases: Vec<_> = front_matter.map(|flag| (with_flag(flag), Vec::new())).into();
    let policies = policies.into_iter().flat_map(saved_forms);
    cases.extend(policies.map(|policy| (with_flag(""), policy)));
    for (text, policy) in cases {
        let mut repo = Repository::new();
        repo.write(".agents/skills/ship/SKILL.md", &text);
        repo.write(".agents/skills/ship/agents/openai.yaml", &policy);
        assert_eq!(repo.seen("skill").await, "", "{text} {}", String::from_utf8_lossy(&policy));

        repo.capture_for("Run $ship.").await;
        assert_eq!(repo.seen("skill_body").await, "ship: The body.");
        assert!(repo.seen("skill").await.ends_with("/ship/SKILL.md"));
    }
}

#[tokio::test]
async fn a_restriction_on_a_skill_is_never_ignored_silently() {
    let mut repo = Repository::new();
    let with_flag = |flag| format!("---\ndescription: A skill.\n{flag}\n---\nThe body.\n");
    repo.write(".agents/skills/allowed/SKILL.md", with_flag("disable-model-invocation: false"));
    let policy = "policy:\n  # allow_implicit_invocation: false\n  allow_implicit_invocation: true";
    repo.write(".agents/skills/allowed/agents/openai.yaml", policy);
    repo.write(".agents/skills/copied/SKILL.md", with_flag(""));
    repo.write(".codex/skills/copied/SKILL.md", with_flag("disable-model-invocation: true"));
    repo.write(".agents/skills/linked/SKILL.md", with_flag(""));
    repo.write("../elsewhere/policy.yaml", "");
    repo.link(".agents/skills/linked/agents/openai.yaml", repo.path("../elsewhere/policy.yaml"));
    repo.write(".agents/skills/typo/SKILL.md", with_flag("disable-model-invocation: ture"));
    insta::assert_snapshot!(repo.seen("skill").await, @"
    allowed: A skill. file: /project/.agents/skills/allowed/SKILL.md
    warning: /project/.agents/skills/typo/SKILL.md is left out: `disable-model-invocation` is neither true nor false
    warning: /project/.agents/skills/linked/SKILL.md is left out: its agents/openai.yaml is unusable: it is a link that leads out of the project
    ");
}

#[tokio::test]
async fn a_file_of_the_users_own_skill_may_be_a_link_to_anywhere_that_is_not_hidden() {
    for cwd in ["project", "home"] {
        let mut repo = Repository::at(cwd);
        repo.write("../elsewhere/mine.md", skill("From my dotfiles."));
        repo.link("../home/.agents/skills/mine/SKILL.md", repo.path("../elsewhere/mine.md"));
        repo.write("../home/.turnstep/notes.md", skill("Hidden."));
        repo.link("../home/.agents/skills/own/SKILL.md", repo.path("../home/.turnstep/notes.md"));
        assert_eq!(
            repo.seen("skill").await,
            "mine: From my dotfiles. file: /home/.agents/skills/mine/SKILL.md\n\
             warning: /home/.agents/skills/own/SKILL.md is left out: it leads to a folder that is never read"
        );
    }
}
