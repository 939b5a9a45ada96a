//! Tests the real binary against a scripted model on loopback and real `rmcp` servers.
#![allow(clippy::unwrap_used, reason = "the helpers are tests too")]

mod code_mode;
mod codex;
mod coding;
mod commands;
mod config;
mod continuing;
mod conversation;
mod cost;
mod crashes;
mod days_work;
mod history;
mod jobs;
mod journal;
mod mcp;
mod own_code;
mod providers;
mod reload;
mod rerun;
mod run;
mod secrets;
mod step;
mod support;
mod terminal;
mod trust;
mod turns;
mod undo;
mod web_search;
