//! Whole sessions, with real `rmcp` servers and real files.
#![allow(clippy::unwrap_used)]

mod approvals;
mod cancellation;
mod compaction;
mod environments;
mod files;
mod journal;
mod promises;
mod replay;
mod retries;
mod sessions;
mod steering;
mod stores;
mod support;
mod tool_search;
mod wrong_designs;
