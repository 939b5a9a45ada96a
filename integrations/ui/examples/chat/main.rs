//! A shop's chat for many tenants, on axum. It needs no key and no network:
//!
//! ```sh
//! cargo run -p turnstep-ui --example chat
//! ```
//!
//! `PORT` (3000), `CHAT_FOLDER` (`target/chats`) and `AI_SDK` (7, or 6) change its settings.
#![allow(clippy::print_stdout)]

mod offline_model;
mod shop;

use std::{env, error::Error, future::ready};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, Query, State},
    response::{Html, Redirect},
    routing::{get, post},
};
use serde::Deserialize;
use tokio::net::TcpListener;
use turnstep_ui::{AiSdk, ChatError, Chats, FolderStore, MAX_REQUEST_BYTES, Response};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    let client = if setting("AI_SDK", "7") == "6" { AiSdk::V6 } else { AiSdk::V7 };
    let shop = shop::Shop::default();
    let store = FolderStore::new(setting("CHAT_FOLDER", "target/chats"));
    let chats = Chats::new(client, store, move |chat| ready(Ok(shop.agent(chat.tenant()))));

    // The tenant is in the path so that the example needs no login. Take yours from your authentication.
    let script = ([("content-type", "text/javascript")], include_str!("page.js"));
    let routes = Router::new()
        .route("/", get(Redirect::to("/demo/")))
        .route("/{tenant}/", get(Html(include_str!("page.html"))))
        .route("/page.js", get(script))
        .route("/{tenant}/api/chat", post(submit))
        .route("/{tenant}/api/chat/{id}", get(messages))
        .route("/{tenant}/api/chat/{id}/stream", get(reconnect))
        .route("/{tenant}/api/chat/{id}/stop", post(stop))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(chats.clone());

    let listener = TcpListener::bind(format!("127.0.0.1:{}", setting("PORT", "3000"))).await?;
    println!("Open http://{}", listener.local_addr()?);
    let shutdown = async move {
        let _ = tokio::signal::ctrl_c().await;
        chats.shutdown().await;
    };
    Ok(axum::serve(listener, routes).with_graceful_shutdown(shutdown).await?)
}

type ChatPath = Path<(String, String)>;

async fn submit(chats: State<Chats>, Path(tenant): Path<String>, body: Bytes) -> Response {
    chats.submit(&tenant, &body).await.unwrap_or_else(ChatError::into_response)
}

async fn reconnect(chats: State<Chats>, Path((tenant, id)): ChatPath) -> Response {
    chats.reconnect(&tenant, &id).await.unwrap_or_else(ChatError::into_response)
}

async fn stop(chats: State<Chats>, Path((tenant, id)): ChatPath) -> Response {
    chats.stop(&tenant, &id).await.unwrap_or_else(ChatError::into_response)
}

#[derive(Deserialize)]
struct Page {
    before: Option<String>,
    limit: Option<usize>,
}

async fn messages(
    chats: State<Chats>,
    Path((tenant, id)): ChatPath,
    page: Query<Page>,
) -> Response {
    let messages = chats.messages(&tenant, &id, page.before.as_deref(), page.limit.unwrap_or(40));
    messages.await.unwrap_or_else(ChatError::into_response)
}
