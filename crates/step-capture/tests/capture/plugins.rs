use crate::support::*;

#[tokio::test]
async fn a_plugin_brings_its_skills_and_names_its_servers() {
    let mut repo = Repository::new();
    repo.write(
        ".agents/plugins/a/.claude-plugin/plugin.json",
        r#"{ "name": "ops", "skills": ["./more", "../b"] }"#,
    );
    repo.write(
        ".agents/plugins/a/.mcp.json",
        r#"{ "mcpServers": { "pager": { "command": "pager" } } }"#,
    );
    repo.write(".agents/plugins/a/skills/page/SKILL.md", skill("Pages."));
    repo.write(".agents/plugins/a/more/sleep/SKILL.md", skill("Sleeps."));
    repo.write(".agents/plugins/a/tests/sample/SKILL.md", skill("Not a skill of it."));
    repo.write(
        ".agents/plugins/b/plugin.json",
        r#"{ "mcpServers": { "db": { "url": "http://db" } } }"#,
    );
    repo.write(".agents/plugins/c/.codex-plugin/plugin.json", r#"{ "name": "#);

    let step = repo.capture_for("Use $page.").await;
    let plugins = step.environments()[0].plugins().iter();
    let plugins: Vec<_> = plugins
        .map(|it| format!("{} {:?}", it.name, it.servers.keys().collect::<Vec<_>>()))
        .collect();
    assert_eq!(plugins, [r#"ops ["pager"]"#, r#"b ["db"]"#]);
    assert!(step.world().section("skill_body", "ops:page").is_some());
    insta::assert_snapshot!(repo.seen("skill").await, @"
    ops:sleep: Sleeps. file: /project/.agents/plugins/a/more/sleep/SKILL.md
    ops:page: Pages. file: /project/.agents/plugins/a/skills/page/SKILL.md
    warning: /project/.agents/plugins/c/.codex-plugin/plugin.json is left out: unexpected end of input on line 1 column 11
    ");
}

#[tokio::test]
async fn a_manifest_is_taken_as_people_save_it() {
    let mut repo = Repository::new();
    for bytes in
        saved_forms("{\n  // Ours.\n  \"name\": \"büro\", /* yes */\n  \"version\": \"1\",\n}\n")
    {
        repo.write(".agents/plugins/a/.cursor-plugin/plugin.json", bytes);
        assert_eq!(repo.capture().await.environments()[0].plugins()[0].name, "büro");
    }
}

#[tokio::test]
async fn deep_nesting_is_refused_without_a_crash() {
    let mut repo = Repository::new();
    repo.write(".agents/plugins/a/plugin.json", format!(r#"{{ "skills": {}"#, "[".repeat(500_000)));
    repo.write(".agents/skills/a/SKILL.md", format!("---\nx:\n  y: {}\n---\n", "[".repeat(60_000)));
    assert_eq!(repo.capture().await.warnings().len(), 2);
}
