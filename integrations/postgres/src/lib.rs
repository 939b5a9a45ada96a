#![doc = include_str!("../README.md")]

mod error;
mod journal;
mod notes;
mod statements;
mod store;
mod tables;
mod tls;

pub use deadpool_postgres;
pub use error::StoreError;
pub use journal::PostgresJournal;
pub use notes::Note;
pub use store::{Store, StoredSession};
