//! A headless Chromium behind its WebDriver, on a page that a local server gives it.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

/// WebDriver's codes for two keys.
pub(crate) const TAB: char = '\u{e004}';
pub(crate) const ENTER: char = '\u{e007}';

pub(crate) struct Chromium {
    driver: Child,
    http: ureq::Agent,
    /// The address of the WebDriver session.
    session: String,
}

impl Chromium {
    pub(crate) fn start() -> Self {
        let path = env::var_os("PATH").unwrap();
        let binary = env::split_paths(&path).map(|it| it.join("chromium")).find(|it| it.is_file());
        let binary = binary.expect("chromium should be on PATH");
        let driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn();
        let mut driver = driver.expect("chromedriver should be on PATH");
        let port = BufReader::new(driver.stdout.as_mut().unwrap()).lines().find_map(|line| {
            line.unwrap()
                .split_once("successfully on port ")?
                .1
                .trim_end_matches('.')
                .parse::<u16>()
                .ok()
        });

        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--window-size=1280,800",
        ];
        // It has no sandbox for root, and will not start without being told so.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let http = config.timeout_global(Some(Duration::from_secs(120))).build().into();
        let session = format!("http://127.0.0.1:{}/session", port.unwrap());
        let mut chromium = Self { driver, http, session };
        let options = json!({ "goog:chromeOptions": { "binary": binary, "args": flags } });
        let begun = chromium.post("", json!({ "capabilities": { "alwaysMatch": options } }));
        chromium.session += &format!("/{}", begun["sessionId"].as_str().unwrap());
        chromium
    }

    /// Returns once `page` and all that it loads have come. Gives each path that was asked for.
    pub(crate) fn open(&self, page: String) -> Vec<String> {
        let (address, paths) = serve(page);
        self.post("/url", json!({ "url": address }));
        // The browser may ask for an icon of its own accord.
        paths.try_iter().filter(|it| it != "/favicon.ico").collect()
    }

    pub(crate) fn title(&self) -> Value {
        self.get("/title")
    }

    pub(crate) fn count(&self, css: &str) -> usize {
        self.find("/elements", css).as_array().unwrap().len()
    }

    /// Asks WebDriver about the first element that matches, as for `text` or `property/open`.
    pub(crate) fn read(&self, css: &str, what: &str) -> Value {
        self.get(&format!("{}/{what}", self.element(css)))
    }

    /// How far below the window's top the element is, once the page has been drawn.
    pub(crate) fn top_of(&self, css: &str) -> f64 {
        self.get("/screenshot");
        let scrolled = self.read("html", "property/scrollTop");
        self.read(css, "rect")["y"].as_f64().unwrap() - scrolled.as_f64().unwrap()
    }

    pub(crate) fn click(&self, css: &str) {
        self.post(&format!("{}/click", self.element(css)), json!({}));
    }

    pub(crate) fn press(&self, key: char) {
        let actions = ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key }));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": actions });
        self.post("/actions", json!({ "actions": [keyboard] }));
    }

    pub(crate) fn resize(&self, width: u32) {
        self.post("/window/rect", json!({ "width": width, "height": 800 }));
    }

    fn element(&self, css: &str) -> String {
        let found = self.find("/element", css);
        let id = found.as_object().and_then(|it| it.values().next()?.as_str());
        format!("/element/{}", id.unwrap())
    }

    fn find(&self, path: &str, css: &str) -> Value {
        self.post(path, json!({ "using": "css selector", "value": css }))
    }

    fn get(&self, path: &str) -> Value {
        value(self.http.get(format!("{}{path}", self.session)).call().unwrap())
    }

    fn post(&self, path: &str, body: Value) -> Value {
        value(self.http.post(format!("{}{path}", self.session)).send_json(body).unwrap())
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = self.http.delete(&self.session).call();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}

fn value(mut response: ureq::http::Response<ureq::Body>) -> Value {
    let mut body: Value = response.body_mut().read_json().unwrap();
    assert!(response.status().is_success(), "{}", body["value"]["message"]);
    body["value"].take()
}

/// Answers every request with `page`, after it has told of the request's path.
fn serve(page: String) -> (String, Receiver<String>) {
    let (listener, (tell, paths)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = format!("http://{}/", listener.local_addr().unwrap());
    let response = format!("HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}");
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // A browser opens connections that it may never use, so none may hold up the next.
            let (tell, response) = (tell.clone(), response.clone());
            thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = tell.send(head.first()?.split(' ').nth(1)?.to_owned());
                stream.write_all(response.as_bytes()).ok()
            });
        }
    });
    (address, paths)
}
