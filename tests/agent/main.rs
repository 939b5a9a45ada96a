//! Whole sessions, with real `rmcp` servers and real files.
#![allow(clippy::unwrap_used)]

mod approvals;
mod budgets;
mod cache;
mod cancellation;
mod compaction;
mod environments;
mod files;
mod handing_back;
mod journal;
mod ollama;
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
mod unfinished;
mod wrong_designs;
