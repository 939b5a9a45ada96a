//! The fleet, on real engines. `.ci/fleet` installs them and runs these.
#![allow(clippy::unwrap_used)]

mod binary;
mod engines;
mod requests;
mod support;
mod workers;
