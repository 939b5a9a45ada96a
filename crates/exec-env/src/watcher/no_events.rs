//! Stands in for inotify on other platforms. No folder gets a watch, so all of them are polled.

use std::path::Path;

use super::Event;

#[derive(Debug)]
pub(super) struct Events;

impl Events {
    pub(super) fn new(_limit: Option<usize>) -> Self {
        Self
    }

    pub(super) fn watch(&mut self, _folder: &Path, _device: u64, _in_use: usize) -> Option<i32> {
        None
    }

    pub(super) fn unwatch(&self, _watch: i32) {}

    pub(super) fn is_empty(&self) -> bool {
        true
    }

    pub(super) fn drain(&self) -> Option<Vec<Event>> {
        Some(Vec::new())
    }
}
