//! A minimal HTTP server on loopback.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use super::Request;

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) content_type: &'static str,
    pub(crate) body: String,
    /// Whether to keep the connection open after the body, until the client hangs up.
    pub(crate) stalls: bool,
}

impl Response {
    pub(crate) fn json(status: u16, body: serde_json::Value) -> Self {
        Self { status, content_type: "application/json", body: body.to_string(), stalls: false }
    }
}

/// Serves until the test process ends, and returns the server's origin.
pub(crate) fn serve(answer: impl Fn(Request) -> Response + Send + Sync + 'static) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let origin = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            // An error means that the client was killed, which some tests do.
            thread::spawn(move || {
                read(&stream).and_then(|request| write(&stream, &answer(request)))
            });
        }
    });
    origin
}

fn read(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let mut line = || {
        let mut line = String::new();
        reader.read_line(&mut line)?;
        line.strip_suffix("\r\n").map(str::to_owned).ok_or(io::Error::other("it was cut off"))
    };
    let path = line()?.split(' ').nth(1).unwrap().to_owned();
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = line()?.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let mut body =
        vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    Ok(Request { path, headers, body: String::from_utf8(body).unwrap() })
}

fn write(mut stream: &TcpStream, response: &Response) -> io::Result<()> {
    let Response { status, content_type, body, stalls } = response;
    let head = format!("HTTP/1.1 {status} X\r\ncontent-type: {content_type}\r\nconnection: close");
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    if *stalls { stream.read_exact(&mut [0]) } else { Ok(()) }
}
