//! The index finds tools by their names, descriptions and arguments.

use serde_json::json;
use tool_router::{Tool, ToolIndex};
use turn_core::ToolSpec;

fn search(query: &str, limit: usize) -> Vec<String> {
    let tools = [
        ("zeta", "twin", "Does nothing.", "x"),
        ("alpha", "twin", "Does nothing.", "x"),
        ("git", "createPullRequest", "Opens one on GitHub.", "branchName"),
        ("git", "list_issues", "Lists issues, and issues of issues.", "x"),
        ("aws", "getS3HTTPStatus", "Asks how an issue stands.", "x"),
        ("met", "tenki", "明日の天気予報を返します", "x"),
        ("met", "pogoda", "Прогноз погоды", "x"),
    ];
    let tools = tools.map(|(namespace, name, description, argument)| {
        let spec = ToolSpec::new(name, description, json!({ "properties": { argument: {} } }));
        Tool::dynamic(spec, |_, _| async {}).namespace(namespace)
    });
    let found = ToolIndex::new(&tools).search(query, limit);
    found.iter().map(|tool| tool.name().to_owned()).collect()
}

#[test]
fn every_part_of_a_tool_is_searchable() {
    for (query, expected) in [
        ("creating requests", "git__createPullRequest"),
        ("github", "git__createPullRequest"),
        ("branches", "git__createPullRequest"),
        ("aws", "aws__getS3HTTPStatus"),
        ("http", "aws__getS3HTTPStatus"),
        ("3", "aws__getS3HTTPStatus"),
        ("東京の天気は", "met__tenki"),
        ("ПРОГНОЗ", "met__pogoda"),
    ] {
        assert_eq!(search(query, 9), [expected], "{query}");
    }
    assert!(search("unheard", 9).is_empty());
}

#[test]
fn an_exact_name_ranks_first_and_ties_are_sorted_by_name() {
    assert_eq!(search("issue", 9), ["git__list_issues", "aws__getS3HTTPStatus"]);
    assert_eq!(search("create a pull request on a GitHub branch with `tenki`.", 1), ["met__tenki"]);
    assert_eq!(search("nothing", 9), ["alpha__twin", "zeta__twin"]);
}
