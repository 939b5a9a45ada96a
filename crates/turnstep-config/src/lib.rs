#![doc = include_str!("../README.md")]

mod agent;
mod coding_agent;
mod config;
mod dirs;
mod error;
mod nohup;
mod reload;
mod review;
mod sessions;
mod settings;
mod trust;

pub use agent::Agent;
pub use coding_agent::as_coding_agent;
pub use config::{Config, LeftOut, run_confined};
pub use dirs::Dirs;
pub use error::{ConfigError, ConfigErrorKind};
pub use nohup::ignores_hangups;
pub use review::Review;
pub use sessions::SessionFile;
pub use settings::Override;
pub use trust::Definition;
