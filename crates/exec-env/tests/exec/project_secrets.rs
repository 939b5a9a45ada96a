//! The secrets in a project's own files are masked, while builds still read them.

use exec_env::{Local, LocalFolder};
use serde_json::json;
use turn_core::{Decision, Permissions};

use crate::bench::{Bench, confined, workspace};

const KEY: &str = "sk_live_4eC39HqLyjWDarjtT1zdp7dc";

#[tokio::test]
async fn each_usual_place_is_masked_wherever_its_secret_shows() {
    let utf16: Vec<u8> =
        format!("\u{feff}API_KEY={KEY}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, contents) in [
        (".env", format!("PORT=3000\nexport STRIPE_SECRET_KEY=\"{KEY}\" # live\n").into_bytes()),
        (".env", utf16),
        (
            "services/api/.env.production",
            format!("\u{feff}DATABASE_URL=postgres://app:{KEY}@db/app\r\n").into(),
        ),
        (
            ".mcp.json",
            format!(r#"{{"mcpServers":{{"a":{{"headers":{{"Authorization":"Bearer {KEY}"}}}}}}}}"#)
                .into(),
        ),
        (
            "vendor/lib/.git/config",
            format!("[remote \"origin\"]\n\turl = https://bot:{KEY}@host/lib\n").into(),
        ),
    ] {
        let bench = Bench::local().await;
        bench.put(".gitignore", ".env*\nvendor\n");
        bench.put(name, contents);
        bench.put("deploy.log", format!("using {KEY}.\n"));
        assert!(bench.read("deploy.log").await.unwrap().contains("using [redacted]."), "{name}");
        assert_eq!(bench.shell("cat deploy.log").await.unwrap(), "using [redacted].\n", "{name}");
    }
}

#[tokio::test]
async fn builds_read_the_true_file_and_ordinary_words_stay() {
    let bench = Bench::local().await;
    bench.put(".env", format!("SECRET_KEY=development\nDB_PASSWORD=postgres\nTOKEN={KEY}\n"));
    let script = ". ./.env; echo ${#TOKEN} development postgres";
    assert_eq!(bench.shell(script).await.unwrap(), "32 development postgres\n");
}

#[tokio::test]
async fn a_secret_that_is_split_across_pieces_of_output_is_masked() {
    let bench = Bench::local().await;
    bench.put(".env", format!("TOKEN={KEY}\n"));
    bench.user_runs("mkfifo go");
    let script = ". ./.env; printf 'first %s' ${TOKEN:0:20}; read -r _ <go; echo ${TOKEN:20}";
    let (output, ()) = tokio::join!(bench.shell(script), async {
        bench.reported("first").await;
        bench.user_runs("echo >go");
    });
    assert_eq!(output.unwrap(), "first [redacted]\n");
    assert_eq!(bench.progress.borrow().concat(), "first [redacted]\n");
}

#[tokio::test]
async fn a_value_stays_masked_after_its_file_has_changed_even_in_a_later_process() {
    let (folder, cwd) = workspace();
    let start = || Local::new(LocalFolder::new(&cwd).unwrap()).keeping_checkpoints_in("../store");
    let bench = Bench::of(start(), folder);
    bench.put(".env", format!("TOKEN={KEY}\n"));
    bench.put("old.diff", format!("-{KEY}\n"));
    bench.read("old.diff").await.unwrap();
    bench.put(".env", "TOKEN=\n");
    for bench in [&bench, &Bench::of(start(), workspace().0)] {
        assert!(bench.read("old.diff").await.unwrap().contains("-[redacted]"));
    }
}

#[tokio::test]
async fn a_commands_diff_masks_the_old_and_the_new_value() {
    let Some(bench) = confined(Bench::local_with(|it| it.keeping_checkpoints_in("../store"))).await
    else {
        return;
    };
    bench.put(".env", format!("TOKEN={KEY}\n"));
    bench.shell("sed -i s/live/test/ .env; echo PORT=1 >>.env").await.unwrap();
    let diff = bench.edits.lock()[0].diff.clone();
    assert!(diff.contains("+PORT=1") && !diff.contains("4eC39"), "{diff}");
}

const COMMIT: &str = "git -c user.name=A -c user.email=a@a.test commit -qm message";

#[tokio::test]
#[ignore = "needs git"]
async fn a_dotfiles_repository_is_shown_as_it_is_with_its_secrets_masked() {
    let Some(mut bench) = confined(Bench::guarded().await).await else { return };
    bench.put("bashrc", format!("export GH_TOKEN={KEY}\n"));
    bench.put("ssh/config", "Host box\n");
    bench.user_runs(&format!("git init -q; git add -A; {COMMIT}; ln -s \"$PWD/bashrc\" ~/.bashrc; ln -s \"$PWD/ssh\" ~/.ssh"));
    bench.put("ssh/id", "a private key");
    assert_eq!(bench.shell("git status --short; git diff; cat ssh/id").await.unwrap(), "");
    assert_eq!(
        bench.shell("cat bashrc ssh/config").await.unwrap(),
        "export GH_TOKEN=[redacted]\nHost box\n"
    );

    bench.permit(Permissions::default().allowed_commands(["git"]));
    bench.put("vimrc", "set number\n");
    bench.shell(&format!("git add -A && {COMMIT}")).await.unwrap();
    assert_eq!(bench.user_runs("git show --name-only --format="), "vimrc\n");
}

#[tokio::test]
#[ignore = "needs git"]
async fn untracked_stores_in_a_home_that_is_a_repository_are_never_committed() {
    let (folder, home) = workspace();
    let local = Local::new(LocalFolder::new(&home).unwrap().with_home(&home));
    let Some(bench) = confined(Bench::of(local, folder)).await else { return };
    bench.user_runs("git init -q");
    for name in [".netrc", ".ssh/id", ".npmrc"] {
        bench.put(name, format!("password={KEY}\n"));
    }
    bench.put("notes", "text");
    bench.user.answers(|| Decision::AllowOnce);
    let script = format!("git add -f .netrc; git add -f .npmrc; git add -A && {COMMIT}");
    bench.call("shell", json!({ "command": script, "writable": [".git"] })).await.unwrap();
    assert_eq!(bench.user_runs("git ls-files"), "notes\n");
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_committed_value_that_was_replaced_before_the_session_is_masked() {
    let bench = Bench::local().await;
    bench.put(".env", format!("TOKEN={KEY}\n"));
    bench.user_runs(&format!("git init -q; git add -A; {COMMIT}; echo TOKEN= >.env"));
    assert!(bench.shell("git diff").await.unwrap().contains("-TOKEN=[redacted]"));
}
