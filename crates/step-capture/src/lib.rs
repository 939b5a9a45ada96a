// The crate's root, which re-exports every public item. The README is its documentation.
#![doc = include_str!("../README.md")]

mod capture;
mod capturer;
mod environment;
mod error;
mod memory;
mod request;
mod scan;
mod sources;
mod step;
mod text;
mod tools;
mod world;

pub use capture::Steps;
pub use capturer::Capturer;
pub use environment::EnvironmentSnapshot;
pub use error::{CaptureError, SourceError};
pub use memory::Memory;
pub use request::{RequestEncoder, Sampled, SentStep, StepRequest, WorldMarker};
pub use scan::{Instructions, Plugin, ProjectDocs, Skill};
pub use sources::{Sources, ToolSource, WorldSource};
pub use step::Step;
pub use tools::ToolList;
pub use world::{Change, ChangeKind, Section, World, WorldDiff, escape_world_tags};
