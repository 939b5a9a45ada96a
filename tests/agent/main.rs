//! Whole sessions, with real `rmcp` servers and real files.
#![allow(clippy::unwrap_used)]

mod answers;
mod approvals;
mod attachments;
mod budgets;
mod cache;
mod cancellation;
mod children;
mod compaction;
mod environments;
mod fallbacks;
mod files;
mod forks;
mod handing_back;
mod handover;
mod hooks;
mod journal;
mod kills;
mod ollama;
mod pauses;
mod promises;
mod provider;
mod repairs;
mod replay;
mod retries;
mod screenshots;
mod sessions;
mod steering;
mod stores;
mod support;
mod tool_search;
mod traces;
mod turn_settings;
mod unfinished;
mod wrong_designs;
