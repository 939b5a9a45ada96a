#![doc = include_str!("../README.md")]

mod capture;
mod capturer;
mod error;
mod local;
mod places;
mod sampled;
mod scan;
mod shelf;
mod sources;
mod step;
mod text;
mod tool_search;
mod toolset;
mod wait_for;
mod world;

pub use capture::Steps;
pub use capturer::{Capturer, Memory};
pub use error::{CaptureError, SourceError};
pub use local::{FileStamp, LocalFolder};
pub use places::Place;
pub use sampled::Sampled;
pub use scan::{Instructions, Plugin, ProjectDocs, Skill};
pub use sources::{Sources, ToolSource, WorldSource};
pub use step::Step;
pub use text::{decode_text, parse_json};
pub use world::{Change, ChangeKind, Section, World, WorldDiff};
