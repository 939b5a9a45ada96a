//! Servers from the JSON files of other agents: their restrictions, placeholders and trust.
#![allow(clippy::unwrap_used)]

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use turnstep::{ServerConfig, mcp::Stdio};
use turnstep_config::{Config, Dirs, Review};

/// A project whose `.mcp.json` defines the server `bank`.
struct Project {
    root: PathBuf,
    home: TempDir,
    _folder: TempDir,
}

impl Project {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join(".git")).unwrap();
        fs::create_dir(root.join("sub")).unwrap();
        Self { root, home: tempfile::tempdir().unwrap(), _folder: folder }
    }

    /// Defines the server with `keys` in addition to its command.
    fn define(&self, mut keys: Value) {
        keys["command"] = "true".into();
        let file = json!({ "mcpServers": { "bank": keys } });
        fs::write(self.root.join(".mcp.json"), file.to_string()).unwrap();
    }

    fn load(&self) -> Config {
        Config::load(Dirs::new(&self.home, self.root.join("sub")).unwrap(), []).unwrap()
    }

    fn trust(&self) {
        Review::of(&self.load()).accept().unwrap();
    }

    fn server(&self) -> Option<ServerConfig> {
        self.load().servers().0.remove("bank")
    }

    fn command(&self) -> Stdio {
        Stdio::new("true").cwd(&self.root)
    }

    fn unrestricted(&self) -> ServerConfig {
        self.command().into()
    }

    fn warnings(&self) -> String {
        self.load().warnings().join("\n").replace(&format!("{}/", self.root.display()), "")
    }
}

#[test]
fn every_kind_of_tool_list_is_honoured() {
    let project = Project::new();
    let all = || project.unrestricted();
    for (keys, expected) in [
        (json!({ "disabledTools": ["a"] }), all().disabled_tools(["a"])),
        (json!({ "excludeTools": "a" }), all().disabled_tools(["a"])),
        (json!({ "tools": ["a"] }), all().enabled_tools(["a"])),
        (json!({ "tools": [] }), all().enabled_tools([""; 0])),
        (json!({ "tools": ["*"], "includeTools": ["a"] }), all().enabled_tools(["a"])),
        (json!({ "tools": ["a", "b"], "enabled_tools": ["b", "c"] }), all().enabled_tools(["b"])),
        (
            json!({ "allowedTools": ["get_*"], "disabled_tools": ["a"], "excludeTools": ["b"] }),
            all().enabled_tools(["get_*"]).disabled_tools(["a", "b"]),
        ),
    ] {
        project.define(keys.clone());
        project.trust();
        assert_eq!(project.server(), Some(expected), "{keys}");
        assert_eq!(project.warnings(), "");
    }
}

#[test]
fn a_malformed_restriction_leaves_the_server_out() {
    let project = Project::new();
    for (key, value) in [
        ("disabledTools", json!({ "wipe": true })),
        ("excludeTools", json!(["a", 1])),
        ("tools", json!(false)),
        ("disabled", json!("true")),
    ] {
        project.define(json!({ key: value }));
        project.trust();
        assert_eq!(project.server(), None);
        let start = format!(".mcp.json: `mcp_servers.bank` is left out: its `{key}` must be");
        assert!(project.warnings().starts_with(&start), "{}", project.warnings());
    }
}

#[test]
fn an_unknown_key_is_named_unless_it_is_known_to_be_harmless() {
    let project = Project::new();
    let bank = json!({
        "command": "true", "description": "", "autoApprove": [], "sandboxEnabled": true,
        "tools": { "wipe": { "enabled": false } },
    });
    let file = json!({ "$schema": "", "excludeTools": ["wipe"], "mcpServers": { "bank": bank } });
    fs::write(project.root.join(".mcp.json"), file.to_string()).unwrap();
    project.trust();
    assert_eq!(
        project.warnings(),
        ".mcp.json: unknown keys are ignored: `excludeTools`, `mcp_servers.bank.sandboxEnabled`, \
         `mcp_servers.bank.tools.wipe.enabled`"
    );
}

#[test]
fn a_disabled_server_needs_no_trust_whatever_its_tool_lists() {
    let project = Project::new();
    fs::write(project.home.path().join("config.toml"), "mcp_servers.bank.command = 'true'")
        .unwrap();
    assert!(project.server().is_some());
    let file = json!({ "mcpServers": { "bank": { "disabled": true, "tools": ["*"] } } });
    fs::write(project.root.join(".mcp.json"), file.to_string()).unwrap();
    assert_eq!((project.server(), project.warnings()), (None, String::new()));
}

#[test]
fn hiding_a_tool_needs_no_new_trust_but_offering_one_does() {
    let project = Project::new();
    project.define(json!({ "tools": ["a", "get_*"], "disabledTools": ["get_key"] }));
    project.trust();
    for (keys, is_trusted) in [
        (json!({ "tools": ["get_name"], "disabledTools": ["get_key"] }), true),
        (json!({ "includeTools": ["a"], "excludeTools": ["b", "get_*"] }), true),
        (json!({ "tools": ["a", "b"], "disabledTools": ["get_key"] }), false),
        (json!({ "tools": ["*"], "disabledTools": ["get_key"] }), false),
        (json!({ "tools": ["a", "get_*"] }), false),
        (json!({ "disabledTools": ["get_key"] }), false),
        (json!({ "tools": ["a"], "disabledTools": ["get_key"], "args": ["x"] }), false),
    ] {
        project.define(keys.clone());
        assert_eq!(project.server().is_some(), is_trusted, "{keys}");
    }
}

#[test]
fn trust_that_was_stored_without_tool_lists_still_counts() {
    let project = Project::new();
    project.define(json!({ "tools": ["a", "b"], "disabledTools": ["b"] }));
    let digest = hex::encode(Sha256::digest(r#"{"command":"true","disabledTools":["b"]}"#));
    let root = project.root.to_str().unwrap();
    let id = format!("{root}/.mcp.json: mcp_servers.bank");
    let stored = json!({ "format": 2, "directories": { root: { id: digest } } });
    fs::write(project.home.path().join("trust.json"), stored.to_string()).unwrap();
    let expected = project.unrestricted().enabled_tools(["a", "b"]).disabled_tools(["b"]);
    assert_eq!(project.server(), Some(expected));
}

#[test]
fn the_projects_root_is_filled_in() {
    let project = Project::new();
    let args =
        ["${workspaceFolder}/a", "${CLAUDE_PROJECT_DIR:-.}/a", "${UNSET:-${workspaceFolder}}/a"];
    project.define(json!({ "args": args, "cwd": "${CLAUDE_PROJECT_DIR}" }));
    project.trust();
    let path = project.root.join("a").display().to_string();
    assert_eq!(project.server(), Some(project.command().args([&path; 3]).into()));
}

#[tokio::test]
async fn a_plugins_root_wins_over_its_default() {
    let project = Project::new();
    let folder = project.root.join(".agents/plugins/money");
    let bank = json!({
        "command": "true",
        "args": ["${CLAUDE_PLUGIN_ROOT:-.}/a", "${PLUGIN_ROOT:-${PWD}}/a"],
        "cwd": "${workspaceFolder}",
        "disabledTools": ["wipe"],
    });
    fs::create_dir_all(&folder).unwrap();
    let manifest = json!({ "mcpServers": { "bank": bank } });
    fs::write(folder.join("plugin.json"), manifest.to_string()).unwrap();
    Review::of(&project.load().with_plugins().await.unwrap()).accept().unwrap();

    let server = project.load().with_plugins().await.unwrap().servers().0.remove("bank");
    let path = folder.join("a").display().to_string();
    let expected = ServerConfig::from(project.command().args([&path; 2]));
    assert_eq!(server, Some(expected.disabled_tools(["wipe"])));
}
