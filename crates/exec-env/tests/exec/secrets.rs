//! Keys reach neither a child nor a result.

use serde_json::json;
use turn_core::{Decision, Finding, Probe, SandboxMode};

use crate::bench::{Bench, Tether, assert_fails, has_sandbox, rerun, role};

/// It ends as it begins, which is the hard case for masking a stream.
const KEY: &str = "sk-0123456789-sk";

fn knowing_the_key() -> Bench {
    let bench = Bench::local_with(|local| local.with_secrets([KEY].into_iter().collect()));
    bench.in_mode(SandboxMode::DangerFullAccess)
}

#[tokio::test]
async fn no_child_inherits_a_key() {
    let withheld =
        ["LLM", "URL", "OPENAI_API_KEY", "gh_token", "DB_PASSWORD", "AWS_BEARER_TOKEN_BEDROCK"];
    let plain = ["KEYBOARD", "TOKENIZERS_PARALLELISM", "GIT_CONFIG_KEY_0"];
    let shared = ["SSH_AUTH_SOCK", "DOCKER_CONFIG", "KUBECONFIG"];
    let all = [&withheld[..], &plain, &shared, &["AWS_SESSION_TOKEN"]].concat();
    if role().is_none() {
        let mut test = rerun("secrets::no_child_inherits_a_key", "child");
        test.envs(all.iter().map(|name| (name, "value"))).env("URL", format!("db://{KEY}@db"));
        let report = String::from_utf8(test.output().unwrap().stdout).unwrap();
        return assert!(report.contains(" 1 passed"), "{report}");
    }
    let inherited = async |bench: Bench| {
        let script =
            format!("for n in {}; do printenv $n >/dev/null && echo $n; done; :", all.join(" "));
        bench.shell(&script).await.unwrap().lines().map(str::to_owned).collect::<Vec<_>>()
    };
    let told =
        || Bench::local_with(|it| it.withholding("LLM").with_secrets([KEY].into_iter().collect()));
    let expected = [plain, shared].concat();
    assert_eq!(inherited(told().in_mode(SandboxMode::DangerFullAccess)).await, expected);
    if has_sandbox() {
        assert_eq!(inherited(told()).await, expected);
    }
    assert_eq!(inherited(Bench::unconfined().await).await[..2], ["LLM", "URL"]);
    assert_eq!(
        inherited(Bench::remote().await).await,
        [&shared[..], &["AWS_SESSION_TOKEN"]].concat()
    );
}

#[tokio::test]
async fn a_key_split_across_chunks_is_masked() {
    for split in 1..=KEY.len() {
        let (bench, (first, second)) = (knowing_the_key(), KEY.split_at(split));
        let _gate = Tether::new(&bench.path("gate"));
        let script =
            format!("exec 3<>gate; printf '<{first}'; read -r _ <&3; printf %s '{second}> sk'");
        let (output, ()) = tokio::join!(bench.shell(&script), async {
            bench.reported("<").await;
            bench.put("gate", "\n");
        });
        assert_eq!(output.unwrap(), "<[redacted]> sk");
        assert_eq!(bench.progress.borrow().concat(), "<[redacted]> sk");
    }
}

#[tokio::test]
async fn neither_a_colour_code_nor_a_carriage_return_hides_a_key_from_the_mask() {
    let bench = knowing_the_key();
    let (start, end) = KEY.split_at(6);
    bench.put("output", format!("{KEY}\r is\n{start}\x1b[31m{end}\n"));
    let output = bench.shell("cat output").await.unwrap();
    assert!(output.starts_with(" isdacted]\n[redacted]\n"), "{output}");
    assert!(!bench.progress.borrow().concat().contains(end));
}

#[tokio::test]
async fn no_cut_leaves_part_of_a_key() {
    let bench = knowing_the_key();
    for shift in [0, 7] {
        bench.put("keys", " ".repeat(shift) + &KEY.repeat(120_000));
        let results = [bench.shell("cat keys").await.unwrap(), bench.read("keys").await.unwrap()];
        for text in results.into_iter().chain([bench.progress.borrow().concat()]) {
            assert!(text.contains("[redacted]") && !text.contains(['-', 'k']));
        }
    }
    assert!(Bench::unconfined().await.shell(&format!("echo {KEY}")).await.unwrap().contains(KEY));
}

#[tokio::test]
async fn a_diff_shows_no_key() {
    let bench = knowing_the_key().in_mode(SandboxMode::ReadOnly);
    bench.put("a", format!("{KEY}\nold\n"));
    bench.edit("a", "old", "new").await.unwrap_err();
    assert!(bench.user.details()[0].contains("\n [redacted]\n-old\n"));
}

#[tokio::test]
async fn file_tools_and_capture_stay_out_of_the_home_whatever_is_allowed() {
    let bench = Bench::local_with(|local| local.protecting("home").protecting("later/home"));
    let (bench, control) = (bench.in_mode(SandboxMode::DangerFullAccess), Bench::guarded().await);
    bench.user.answers(|| Decision::AllowOnce);
    for bench in [&bench, &control] {
        bench.put("home/key", "old");
        bench.link("link", "home");
    }
    let calls = [
        ("read_file", json!({ "path": "home/key" })),
        ("read_file", json!({ "path": "link/key" })),
        ("read_file", json!({ "path": "a/../home/key" })),
        ("edit_file", json!({ "path": "link/config.toml", "old": "", "new": "new" })),
        ("edit_file", json!({ "path": "later", "old": "", "new": "new" })),
    ];
    for (tool, arguments) in calls {
        assert_fails(bench.call(tool, arguments.clone()).await, "protected");
        control.call(tool, arguments).await.unwrap();
    }
    assert_fails(bench.edit("later/home/config.toml", "", "new").await, "protected");
    let probe = Probe::Read { path: bench.path("link/key"), limit: 9, within: None };
    let findings = bench.environment().inspect(&[probe]).await.unwrap();
    assert!(matches!(findings[..], [Finding::Unreadable(_)]), "{findings:?}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn file_tools_stay_out_of_proc() {
    let bench = Bench::unconfined().await;
    bench.link("link", "/proc/self/environ");
    assert!(std::fs::File::open(bench.path("link")).is_ok());
    for path in ["link", "/proc/self/environ", "/proc/self/root/proc/thread-self/environ"] {
        assert_fails(bench.read(path).await, "protected");
    }
}

#[tokio::test]
async fn the_mask_never_takes_the_place_of_a_key() {
    let (bench, before) = (knowing_the_key(), format!("KEY={KEY}\nA=1\n"));
    bench.put("a", &before);
    let shown = bench.read("a").await.unwrap();
    for result in [
        bench.edit("a", "", &shown.replace('1', "2")).await,
        bench.edit("a", "KEY=[redacted]", "NAME=[redacted]").await,
        bench.patch("*** Add File: a\n+KEY=[redacted]").await,
        bench.patch("*** Update File: a\n-KEY=[redacted]\n+NAME=[redacted]").await,
        bench.patch("*** Delete File: a\n*** Add File: b\n+KEY=[redacted]").await,
    ] {
        assert_fails(result, "Edit only the text around");
    }
    assert_eq!(bench.text("a"), before);

    bench.patch("*** Update File: a\n KEY=[redacted]\n-A=1\n+A=2").await.unwrap();
    bench.edit("a", "[redacted]\nA=2", "[redacted]\nA=3\n# Logs say [redacted].").await.unwrap();
    assert_eq!(bench.text("a"), format!("KEY={KEY}\nA=3\n# Logs say [redacted].\n"));
    bench.edit("a", "KEY=[redacted]\n", "").await.unwrap();
    assert_eq!(bench.text("a"), "A=3\n# Logs say [redacted].\n");
}

#[tokio::test]
async fn skills_can_be_read_in_a_protected_home() {
    for protected in ["../outside", ".."] {
        let bench =
            Bench::local_with(|it| it.protecting(protected).protecting("../outside/.agents/own"));
        for name in [".agents/a", ".codex/skills/a", ".codex/a", ".agents/own/a", "key"] {
            bench.put(&format!("../outside/{name}"), "text\n");
        }
        bench.link("../outside/.agents/link", "../key");
        for name in ["~/.agents/a", "~/.codex/skills/a"] {
            assert_eq!(bench.read(name).await.unwrap(), "text\n");
            assert_fails(bench.edit(name, "text", "new").await, "protected");
        }
        for name in ["~/key", "~/.codex/a", "~/.agents/link", "~/.agents/own/a"] {
            assert_fails(bench.read(name).await, "protected");
        }
    }
}

#[tokio::test]
async fn replace_all_does_not_reach_into_a_key() {
    let bench = knowing_the_key();
    let part = &KEY[..4];
    let text = format!("{part}\n{KEY}\n");
    bench.put("a", &text);
    let edit = json!({ "path": "a", "old_string": part, "new_string": "x", "replace_all": true });
    assert_fails(bench.call("edit_file", edit).await, "also occurs in a secret");
    assert_eq!(bench.text("a"), text);
    // No read would allow a replacement, so the refusal does not ask for one.
    assert_fails(bench.edit("a", "", "new").await, "Edit only the text around the secret");
}
