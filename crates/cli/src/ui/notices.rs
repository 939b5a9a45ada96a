use std::sync::Arc;

use parking_lot::Mutex;

/// Warnings about the config, each shown once for as long as its cause lasts.
#[derive(Clone, Default)]
pub(crate) struct Notices(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    current: Vec<String>,
    unseen: Vec<String>,
}

impl Notices {
    pub(crate) fn replace(&self, warnings: impl Iterator<Item = String>) {
        let State { current, unseen } = &mut *self.0.lock();
        let before = std::mem::replace(current, warnings.collect());
        unseen.extend(current.iter().filter(|warning| !before.contains(warning)).cloned());
    }

    pub(crate) fn take_unseen(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unseen)
    }
}
