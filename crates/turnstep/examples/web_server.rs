//! A web server that gives each user a session on one shared MCP runtime.
//!
//! `POST /USER` streams the turn as server-sent events, and hanging up cancels it. The example
//! starts the server on a loopback port, and then plays two users against it.
#![allow(clippy::print_stdout)]

use std::{collections::HashMap, error::Error, future::pending, sync::Arc};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Sse, sse},
    routing::post,
};
use futures::StreamExt;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Mutex,
};
use turnstep::{
    McpRuntime, Session,
    testing::{ScriptedModel, TestServer, TestTool},
};

#[derive(Clone)]
struct App {
    mcp: McpRuntime,
    sessions: Arc<Mutex<HashMap<String, Session>>>,
}

async fn turn(
    State(app): State<App>,
    Path(user): Path<String>,
    input: String,
) -> Result<impl IntoResponse, StatusCode> {
    let mut sessions = app.sessions.lock().await;
    if !sessions.contains_key(&user) {
        // A real server would clone one `HttpModel` here.
        let model =
            ScriptedModel::new().call(format!("mcp__shop__{input}"), json!({})).say("Done.");
        let session = Session::builder(model).mcp(app.mcp.clone()).build().await;
        sessions.insert(user.clone(), session.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?);
    }
    // The response owns the turn's handle, so the turn is cancelled when the client goes.
    let events = sessions[&user].prompt(input);
    Ok(Sse::new(events.map(|event| sse::Event::default().json_data(event))))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let shop =
        TestServer::new([TestTool::new("order", "Orders."), TestTool::new("stall", "Hangs.")]);
    shop.on_call("stall", |_| pending::<String>());
    let mcp = McpRuntime::builder().server("shop", shop.config()).start().await;

    let app = App { mcp: mcp.clone(), sessions: Arc::default() };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let routes = Router::new().route("/{user}", post(turn)).with_state(app);
    tokio::spawn(axum::serve(listener, routes).into_future());

    let ask = async |user: &str, input: &str| {
        let mut client = TcpStream::connect(address).await?;
        let head = format!("POST /{user} HTTP/1.0\r\ncontent-length: {}\r\n\r\n", input.len());
        client.write_all((head + input).as_bytes()).await.map(|()| client)
    };
    let impatient = ask("first", "stall").await?;
    let mut response = String::new();
    ask("second", "order").await?.read_to_string(&mut response).await?;
    response.lines().filter(|line| line.starts_with("data:")).for_each(|line| println!("{line}"));

    shop.wait_until(|log| log.calls.len() == 2).await;
    drop(impatient);
    shop.wait_until(|log| log.cancelled == 1).await;
    println!("The first user hung up, and their call was cancelled.");
    mcp.shutdown().await;
    Ok(())
}
