//! Pages of real sessions, as an HTML parser and a browser read them.
#![allow(clippy::unwrap_used)]

mod browser;
mod chromium;
mod content;
mod escaping;
mod sessions;
mod support;
