//! Keeps a command from leaving code that the user's own git would run.
//!
//! The user's repositories are sealed before a command starts. A mount cannot tell `git init` from
//! a planted hook, so what the command makes is disarmed when it ends.

mod config;
mod disarm;
mod repository;
mod search;
mod sweep;

pub(super) use self::{
    repository::{Repository, has_the_parts},
    search::{Search, around, users_configs_in},
    sweep::{KIND, Sweep},
};
