//! What the tests share: a scratch project, a scripted model, and ways to run the binary.

mod bench;
mod child;
mod http;
mod model;
mod process;
mod reply;
mod request;
mod terminal;
mod watched;

pub(crate) use self::{
    bench::{BANK, Bench, KEY},
    http::{Response, serve},
    model::Model,
    process::{Process, Transcript},
    reply::{Reply, call, say, stream_of},
    request::{Entry, Request, WIRES},
    terminal::Terminal,
    watched::{Watched, spin_until},
};
