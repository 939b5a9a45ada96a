use std::{process::Command, time::Duration};

use model_wire::{Provider, Wire};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::mpsc,
    time,
};
use turn_core::{Bytes, Model, ModelErrorKind::*, Reply, Request};

use crate::{
    events::{rich, say, text},
    server::{Answer, End, KEY, Server, WIRES, ask, exchange},
};

#[tokio::test]
async fn the_chunks_go_as_one_body_with_each_wires_headers() {
    let bearer = format!("Bearer {KEY}");
    for (wire, path, header, value) in [
        (Wire::Responses, "responses", "authorization", &*bearer),
        (Wire::Chat, "chat/completions", "authorization", &*bearer),
        (Wire::Messages, "messages", "x-api-key", KEY),
    ] {
        let server = Server::start([Answer::stream(say(wire, &["Hello"]))]).await;
        let provider = Provider::new(wire, format!("{}/?a=1", server.url))
            .api_key(format!(" {KEY}\r\n"))
            .header("User-Agent", "mine")
            .query_param("b", "x y");
        let request: Request = ["one ", "two ", "three"].map(Bytes::from).into_iter().collect();
        provider.model("m").unwrap().send(&request, &mut drop).await.unwrap();

        let seen = &server.seen()[0];
        assert_eq!(seen.target, format!("/v1/{path}?a=1&b=x+y"));
        assert_eq!(seen.body, b"one two three");
        assert_eq!((&*seen.headers[header], &*seen.headers["user-agent"]), (value, "mine"));
        assert!(!seen.headers.contains_key("transfer-encoding"));
        assert_eq!(seen.headers.contains_key("anthropic-version"), wire == Wire::Messages);
    }
}

#[tokio::test]
async fn one_connection_serves_request_after_request() {
    for wire in WIRES {
        // More follows the last event, so the body ends only for a client that reads on.
        let answer = Answer::chunked([&*rich(wire), ":\n\n", ":\n\n", ":\n\n"]);
        let server = Server::start(vec![answer; 20]).await;
        let model = server.model(wire);
        for _ in 0..20 {
            ask(&model).await.result.unwrap();
        }
        // On a busy machine a request may begin before the last body has been read to its end.
        assert!(server.seen().iter().all(|seen| seen.connection < 10), "{wire}");
    }
}

#[tokio::test]
async fn a_server_that_keeps_the_stream_open_does_not_hold_up_the_reply() {
    for wire in WIRES {
        let answer = Answer::stream(say(wire, &["Hello"])).end(End::Hang);
        let outcome = time::timeout(Duration::from_secs(1), exchange(wire, answer)).await;
        assert_eq!(outcome.unwrap().result, Ok(Reply::text("Hello")));
    }
}

#[tokio::test]
async fn text_streams_before_the_end_and_silence_then_breaks_the_stream() {
    for wire in WIRES {
        let server = Server::start([Answer::stream(text(wire, &["Hello"])).end(End::Hang)]).await;
        let model = server.provider(wire).idle_timeout(Duration::from_secs(60)).model("m").unwrap();
        let (deltas, mut shown) = mpsc::unbounded_channel();
        let sent = tokio::spawn(async move {
            model.send(&Request::default(), &mut |delta| deltas.send(delta).unwrap()).await
        });
        shown.recv().await.unwrap();
        time::pause();
        let error = sent.await.unwrap().unwrap_err();
        time::resume();
        assert_eq!(error.kind, BrokenStream);
        assert!(error.message.ends_with("came for 60s"), "{error}");
    }
}

#[tokio::test]
async fn neither_silence_nor_endless_keep_alives_hang_a_request() {
    let forever = |event: &str| vec![Answer::stream(":\n\n").end(End::Repeat(event.into()))];
    for (wire, answers) in [
        (Wire::Messages, vec![]),
        (Wire::Messages, forever("event: ping\ndata: {\"type\":\"ping\"}\n\n")),
        (Wire::Messages, forever("data: {\"type\":\"ping\"}\n\n")),
        (Wire::Responses, forever("event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n")),
        (Wire::Responses, forever("event: response.in_progress\ndata: {}\n\n")),
        (Wire::Chat, forever("data: {\"choices\":[{\"delta\":{\"content\":\"\"}}]}\n\n")),
    ] {
        let provider = Server::start(answers).await.provider(wire);
        let model = provider.idle_timeout(Duration::from_millis(20)).model("m").unwrap();
        let outcome = time::timeout(Duration::from_secs(10), ask(&model)).await.unwrap();
        assert!(outcome.message().starts_with("stalled"), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_closed_port_is_unreachable() {
    // The port stays ours but nobody listens on it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/v1?q=hidden", socket.local_addr().unwrap());
    let outcome = ask(&Provider::new(Wire::Chat, url).model("m").unwrap()).await;
    assert_eq!(outcome.kind(), Some(Unreachable));
    assert!(outcome.result.as_ref().unwrap_err().is_lasting);
    assert!(outcome.message().contains("refused") && !outcome.message().contains("hidden"));
}

#[tokio::test]
async fn a_redirect_within_the_origin_is_followed_but_not_forever() {
    let moved = Answer::new(308, "").header("location", "/v2");
    let server = Server::start([moved.clone(), Answer::stream(say(Wire::Chat, &["Hello"]))]).await;
    assert_eq!(ask(&server.model(Wire::Chat)).await.text, "Hello");
    let seen = server.seen();
    assert_eq!((&*seen[1].target, &seen[1].body), ("/v2", &seen[0].body));

    let server = Server::start(vec![moved; 9]).await;
    assert_eq!(ask(&server.model(Wire::Chat)).await.message(), "redirects in a loop");
}

#[tokio::test]
async fn loopback_bypasses_the_proxy() {
    let proxy = Server::start([Answer::new(502, "")]).await;
    passes_with("every_wire_gives_the_same_reply", [("http_proxy", &proxy.url)]).await;
    assert!(proxy.seen().is_empty());
}

#[tokio::test]
async fn a_socks_proxy_is_used() {
    let server = Server::start([Answer::stream(say(Wire::Chat, &["Hello"]))]).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, target) = (format!("socks5h://{}", proxy.local_addr().unwrap()), server.address);
    tokio::spawn(async move {
        let (mut client, mut heard) = (proxy.accept().await.unwrap().0, [0; 64]);
        // First no login is asked for, and then the connection is granted.
        for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            assert!(client.read(&mut heard).await.unwrap() > 0);
            client.write_all(answer).await.unwrap();
        }
        copy_bidirectional(&mut client, &mut TcpStream::connect(target).await.unwrap()).await
    });
    passes_with("child_reaches_a_name_that_only_a_proxy_knows", [("ALL_PROXY", &url)]).await;
    assert_eq!(server.seen()[0].headers["host"], "model.invalid");
}

#[tokio::test]
#[ignore = "this is no test, but the child process of another"]
async fn child_reaches_a_name_that_only_a_proxy_knows() {
    let model = Provider::new(Wire::Chat, "http://model.invalid/v1").model("m").unwrap();
    assert_eq!(ask(&model).await.result, Ok(Reply::text("Hello")));
}

#[test]
fn a_model_over_tls_can_be_made() {
    Provider::new(Wire::Chat, "https://model.invalid/v1").model("m").unwrap();
}

#[tokio::test]
async fn a_host_needs_no_roots_of_its_own() {
    let none = [("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "/dev/null")];
    passes_with("a_model_over_tls_can_be_made", none).await;
}

/// Variables are the process's own, so another test runs in a child that has only these.
async fn passes_with<const N: usize>(test: &str, variables: [(&str, &str); N]) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([test, "--include-ignored"]).env_clear().envs(variables);
    let output = tokio::task::spawn_blocking(move || child.output()).await.unwrap().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}
