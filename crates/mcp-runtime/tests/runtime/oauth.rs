//! Logins, against a server that is its own authorization server.

use std::{collections::HashMap, fs, os::unix::fs::PermissionsExt, sync::Arc, time::Duration};

use futures::future::join_all;
use mcp_runtime::{Http, Login, LoginError, McpRuntime, ServerState, TokenStore};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::{TempDir, tempdir};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use url::Url;

use crate::{support::*, web_server::*};

struct OAuthServer {
    web_server: WebServer,
    issuer: Arc<Mutex<Issuer>>,
    home: TempDir,
    http: Http,
}

/// An authorization server whose refresh tokens each work once.
#[derive(Default)]
struct Issuer {
    /// The number in the newest pair of tokens.
    issued: usize,
    access_revoked: bool,
    refresh_revoked: bool,
    is_down: bool,
    /// Whether the next token needs a refresh immediately.
    short_lived: bool,
    /// The code, which is the scope that was asked for.
    scope: String,
    calls_need: &'static str,
}

impl OAuthServer {
    fn open(modern: bool) -> Self {
        let (web_server, home) = (WebServer::open(modern), tempdir().unwrap());
        let issuer = Arc::new(Mutex::new(Issuer::default()));
        let (origin, state) = (web_server.url(""), issuer.clone());
        web_server.intercept(move |seen| state.lock().answer(seen, &origin));
        let http = web_server.http().token_store(TokenStore::new(home.path().join("tokens")));
        Self { web_server, issuer, home, http }
    }

    async fn logged_in(modern: bool) -> (Self, McpRuntime) {
        let oauth_server = Self::open(modern);
        log_in(&oauth_server.http).await;
        let runtime = start(config(oauth_server.http.clone())).await;
        (oauth_server, runtime)
    }

    fn files(&self) -> Vec<std::path::PathBuf> {
        let entries = fs::read_dir(self.home.path().join("tokens")).unwrap();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }
}

impl Issuer {
    fn answer(&mut self, seen: &SeenRequest, origin: &str) -> Action {
        let refusal = |status, detail: &str| {
            let challenge = format!(r#"Bearer resource_metadata="{origin}/resource", {detail}"#);
            reply(status, &[("www-authenticate", &challenge)], "")
        };
        let token = format!("Bearer access-token-{}", self.issued);
        match seen.uri.path() {
            "/resource" => json_reply(
                200,
                json!({ "resource": format!("{origin}/mcp"), "authorization_servers": [origin] }),
            ),
            "/.well-known/oauth-authorization-server" => json_reply(
                200,
                json!({
                    "issuer": origin,
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "registration_endpoint": format!("{origin}/register"),
                    "token_endpoint_auth_methods_supported": ["client_secret_post"],
                }),
            ),
            "/register" => json_reply(
                201,
                json!({ "client_id": "us", "client_secret": "client-secret", "redirect_uris": [] }),
            ),
            "/token" => self.issue(&fields(&seen.body)),
            path if path.contains(".well-known") => reply(404, &[], ""),
            _ if self.access_revoked || seen.header("authorization") != token => {
                refusal(401, r#"scope="read""#)
            }
            _ if seen.is("tools/call") && !self.scope.contains(self.calls_need) => {
                refusal(403, &format!(r#"error="insufficient_scope", scope="{}""#, self.calls_need))
            }
            _ => Action::Pass,
        }
    }

    fn issue(&mut self, form: &HashMap<String, String>) -> Action {
        let newest = format!("refresh-token-{}", self.issued);
        match (form.get("code"), form.get("refresh_token")) {
            _ if self.is_down => return reply(503, &[], ""),
            _ if form.get("client_secret").is_none_or(|it| it != "client-secret") => {
                return json_reply(401, json!({ "error": "invalid_client" }));
            }
            (Some(code), _) if form.contains_key("code_verifier") => self.scope.clone_from(code),
            (_, Some(token)) if *token == newest && !self.refresh_revoked => {}
            _ => return json_reply(400, json!({ "error": "invalid_grant" })),
        }
        (self.issued, self.access_revoked, self.refresh_revoked) = (self.issued + 1, false, false);
        json_reply(
            200,
            json!({
                "token_type": "Bearer",
                "access_token": format!("access-token-{}", self.issued),
                "refresh_token": format!("refresh-token-{}", self.issued),
                "expires_in": if std::mem::take(&mut self.short_lived) { 0 } else { 3600 },
            }),
        )
    }
}

fn fields(form: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(form.as_bytes()).into_owned().collect()
}

fn request_of(login: &Login) -> HashMap<String, String> {
    fields(login.url().split_once('?').unwrap().1)
}

/// Requests the callback page as a browser would, and returns the status.
async fn visit_callback(request: &HashMap<String, String>, query: &[(&str, &str)]) -> u16 {
    let url = Url::parse_with_params(&request["redirect_uri"], query).unwrap();
    let mut socket = TcpStream::connect(url.authority()).await.unwrap();
    let head = format!("GET {} HTTP/1.1\r\nhost: x\r\n\r\n", &url[url::Position::BeforePath..]);
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut page = String::new();
    socket.read_to_string(&mut page).await.unwrap();
    page.split(' ').nth(1).unwrap().parse().unwrap()
}

async fn log_in(http: &Http) {
    let login = Login::start(http).await.unwrap();
    let request = request_of(&login);
    let query = [("state", &*request["state"]), ("code", &*request["scope"])];
    let (finished, _) = tokio::join!(login.finish(), visit_callback(&request, &query));
    finished.unwrap();
}

#[tokio::test]
async fn a_server_that_needs_a_login_blocks_no_other_and_joins_after_one() {
    for modern in ERAS {
        let oauth_server = OAuthServer::open(modern);
        let builder = McpRuntime::builder().optional_grace(Duration::from_secs(3600));
        let builder = builder.server("bank", config(oauth_server.http.clone()).required(false));
        let runtime = builder.server("other", bank(modern).config()).start().await;
        let binding = eventually(runtime.bind()).await.unwrap();
        let server = binding.server("bank").unwrap();
        assert_eq!(server.state(), ServerState::NeedsLogin);
        assert_eq!((server.last_error(), binding.tools().len()), (Some("it needs a login"), 2));

        log_in(server.config().as_http().unwrap()).await;
        eventually(runtime.wait_until(|it| it[0].state() == ServerState::Ready)).await;
        assert_eq!(call(&runtime.bind().await.unwrap(), "balance").await.to_text(), "ran balance");
    }
}

#[tokio::test]
async fn tokens_are_readable_only_by_their_owner_and_count_as_secrets() {
    let oauth_server = OAuthServer::open(true);
    let dir = oauth_server.home.path().join("tokens");
    fs::create_dir(&dir).unwrap();
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
    log_in(&oauth_server.http).await;

    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(dir), 0o700);
    assert_eq!(oauth_server.files().into_iter().map(mode).collect::<Vec<_>>(), [0o600, 0o600]);
    let secrets = config(oauth_server.http).secrets();
    let secrets: Vec<_> = secrets.iter().collect();
    assert_eq!(secrets, ["refresh-token-1", "access-token-1", "client-secret"]);
}

#[tokio::test]
async fn a_token_goes_to_no_other_url_even_from_a_copied_file() {
    let oauth_server = OAuthServer::open(true);
    log_in(&oauth_server.http).await;
    let ours = oauth_server.files().remove(0);
    let store = TokenStore::new(oauth_server.home.path().join("tokens"));
    let other = Http::new(oauth_server.web_server.url("/mcp?tenant=2")).token_store(store);
    for _ in 0..2 {
        let error = start(config(other.clone())).await.bind().await.unwrap_err();
        assert_eq!(error.reason, "it needs a login");
        let is_theirs = |it: &std::path::PathBuf| *it != ours && it.extension().unwrap() == "json";
        fs::copy(&ours, oauth_server.files().into_iter().find(is_theirs).unwrap()).unwrap();
    }
}

#[tokio::test]
async fn a_file_of_another_format_is_left_alone_until_the_next_login() {
    let oauth_server = OAuthServer::open(true);
    log_in(&oauth_server.http).await;
    let file = oauth_server.files().remove(0);
    let newer = fs::read_to_string(&file).unwrap().replace(r#""version": 1"#, r#""version": 2"#);
    fs::write(&file, &newer).unwrap();

    let runtime = start(config(oauth_server.http.clone())).await;
    assert_eq!(runtime.bind().await.unwrap_err().reason, "it needs a login");
    assert_eq!(fs::read_to_string(&file).unwrap(), newer);
    log_in(&oauth_server.http).await;
    assert_eq!(runtime.bind().await.unwrap().tools().len(), 2);
}

#[tokio::test]
async fn a_token_that_is_due_is_replaced_before_it_is_sent() {
    let oauth_server = OAuthServer::open(true);
    oauth_server.issuer.lock().short_lived = true;
    log_in(&oauth_server.http).await;
    start(config(oauth_server.http.clone())).await.bind().await.unwrap();

    let mut requests = oauth_server.web_server.log().requests;
    requests.retain(|seen| seen.header("authorization").contains("access-token-1"));
    assert_eq!((requests.len(), oauth_server.issuer.lock().issued), (0, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn runtimes_that_share_a_store_refresh_a_rejected_token_once_between_them() {
    for modern in ERAS {
        let (oauth_server, first) = OAuthServer::logged_in(modern).await;
        // They share nothing but the files, just as two processes would.
        let second = start(config(oauth_server.http.clone())).await;
        let bindings = [first.bind().await.unwrap(), second.bind().await.unwrap()];
        oauth_server.issuer.lock().access_revoked = true;

        for output in join_all(bindings.iter().cycle().take(8).map(|it| call(it, "balance"))).await
        {
            assert_eq!(output.to_text(), "ran balance");
        }
        let log = oauth_server.web_server.log();
        assert_eq!(log.requests.iter().filter(|it| it.body.contains("refresh_token=")).count(), 1);
    }
}

#[tokio::test]
async fn a_login_outlasts_an_outage_of_its_issuer_but_not_a_revocation() {
    let (oauth_server, runtime) = OAuthServer::logged_in(true).await;
    let binding = runtime.bind().await.unwrap();
    let revoke = |refresh_too, is_down| {
        let mut issuer = oauth_server.issuer.lock();
        (issuer.access_revoked, issuer.refresh_revoked, issuer.is_down) =
            (true, refresh_too, is_down);
    };
    revoke(false, true);
    assert_error(&call(&binding, "balance").await, "its login could not be renewed");
    oauth_server.issuer.lock().is_down = false;
    let binding = runtime.bind().await.unwrap();
    assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");

    revoke(true, false);
    assert!(call(&binding, "balance").await.is_error);
    assert_eq!(runtime.bind().await.unwrap_err().reason, "it needs a login");
    assert!(!oauth_server.http.logout().await.unwrap(), "a dead login is not kept");
}

#[tokio::test]
async fn the_next_login_adds_the_scope_that_a_call_lacked() {
    let (oauth_server, runtime) = OAuthServer::logged_in(true).await;
    oauth_server.issuer.lock().calls_need = "write";
    let binding = runtime.bind().await.unwrap();
    assert!(!oauth_server.http.wants_login());
    insta::assert_snapshot!(call(&binding, "balance").await.to_text(), @"The call was not run by the MCP server `bank`: it needs a new login, for the scope write.");
    assert!(oauth_server.http.wants_login());

    log_in(&oauth_server.http).await;
    assert_eq!(oauth_server.issuer.lock().scope, "read write");
    assert_eq!(call(&runtime.bind().await.unwrap(), "balance").await.to_text(), "ran balance");
}

#[tokio::test]
async fn a_configured_client_registers_nothing_and_its_secret_is_not_stored() {
    let oauth_server = OAuthServer::open(true);
    oauth_server.issuer.lock().short_lived = true;
    let http = oauth_server.http.clone().oauth_client("known", Some("client-secret".to_owned()));
    let http = http.scopes(["audit"]);
    log_in(&http).await;
    start(config(http)).await.bind().await.unwrap();

    assert!(oauth_server.web_server.log().requests.iter().all(|seen| seen.uri != "/register"));
    assert!(!fs::read_to_string(&oauth_server.files()[0]).unwrap().contains("client-secret"));
    let issuer = oauth_server.issuer.lock();
    assert_eq!((&*issuer.scope, issuer.issued), ("audit", 2));
}

#[tokio::test]
async fn a_logout_reaches_a_running_runtime() {
    let (oauth_server, runtime) = OAuthServer::logged_in(true).await;
    let binding = runtime.bind().await.unwrap();
    assert!(oauth_server.http.logout().await.unwrap());
    assert_error(&call(&binding, "balance").await, "it needs a login");
    assert_eq!(runtime.bind().await.unwrap_err().reason, "it needs a login");
    assert!(!oauth_server.http.logout().await.unwrap());
}

#[tokio::test]
async fn the_callback_accepts_only_its_own_state() {
    let oauth_server = OAuthServer::open(true);
    let login = Login::start(&oauth_server.http).await.unwrap();
    let request = request_of(&login);
    let browser = async {
        let address = Url::parse(&request["redirect_uri"]).unwrap().authority().to_owned();
        let _idle = TcpStream::connect(address).await.unwrap();
        [
            visit_callback(&request, &[("state", "stale"), ("code", "read")]).await,
            visit_callback(&request, &[("error", "no state")]).await,
            visit_callback(&request, &[("state", &request["state"]), ("error", "access_denied")])
                .await,
        ]
    };
    let (finished, statuses) = tokio::join!(login.finish(), browser);
    assert_eq!(finished.unwrap_err().to_string(), "the login was denied: access_denied");
    assert_eq!((statuses, oauth_server.issuer.lock().issued), ([400, 400, 200], 0));
}

#[tokio::test]
async fn a_login_that_cannot_work_says_why() {
    let oauth_server = OAuthServer::open(true);
    let login = Login::start(&oauth_server.http).await.unwrap();
    let port = Url::parse(&request_of(&login)["redirect_uri"]).unwrap().port().unwrap();
    let failure = async |http| Login::start(&http).await.unwrap_err().to_string();
    let mut reasons = vec![
        failure(oauth_server.web_server.http()).await,
        failure(oauth_server.http.clone().bearer_token("key")).await,
        failure(oauth_server.http.clone().callback_port(port)).await,
    ];
    oauth_server.web_server.intercept(|_| reply(404, &[], ""));
    reasons.push(failure(oauth_server.http.clone()).await);
    insta::assert_snapshot!(reasons.join("\n"), @r"
    the server's definition allows no login: it has no token store
    the server's definition allows no login: it has a token of its own
    cannot listen for the browser's answer
    cannot find out where to log in: the server publishes no OAuth metadata
    ");
    assert!(matches!(login.timeout(Duration::ZERO).finish().await, Err(LoginError::TimedOut)));
}
