//! A request's images are in the history already, so its record only says where each one goes.

use std::{collections::HashMap, sync::Arc};

use turn_core::{Bytes, Request};

use crate::{record::StepRecord, state::History};

/// The images of one request, each with its offset in the request's other bytes.
#[derive(Default)]
pub(super) struct Images(Vec<(usize, Arc<str>)>);

impl Images {
    /// Moves on to `request`, records in `step` how its images differ, and returns its other bytes.
    ///
    /// The encoder gives each image a chunk that shares its memory with the one in `history`.
    pub(super) fn extract(
        &mut self,
        request: &Request,
        history: &[Arc<str>],
        step: &mut StepRecord,
    ) -> Request {
        if history.is_empty() {
            self.0.clear();
            return request.clone();
        }
        let indexes: HashMap<_, _> = history.iter().map(|it| it.as_ptr()).zip(0..).collect();
        let (mut found, mut offset) = (Vec::new(), 0);
        let rest = request.chunks().iter().filter(|chunk| {
            let index: Option<&usize> = indexes.get(&chunk.as_ptr());
            found.extend(index.map(|&index| (offset, index)));
            offset += if index.is_some() { 0 } else { chunk.len() };
            index.is_none()
        });
        let rest = rest.cloned().collect();
        let kept = self.0.iter().zip(&found);
        let kept =
            kept.take_while(|(old, new)| old.0 == new.0 && Arc::ptr_eq(&old.1, &history[new.1]));
        step.kept_images = kept.count();
        step.images = found.split_off(step.kept_images);
        self.0.truncate(step.kept_images);
        self.0.extend(step.images.iter().map(|&(offset, index)| (offset, history[index].clone())));
        rest
    }

    /// Moves on to the request of `step`. `shared` is how many of its other bytes it shares with the
    /// previous request. Returns how many bytes it shares when the images are counted too.
    pub(super) fn apply(
        &mut self,
        step: &StepRecord,
        history: &History,
        shared: usize,
    ) -> Option<usize> {
        let differing =
            [self.0.get(step.kept_images).map(|it| it.0), step.images.first().map(|it| it.0)];
        let shared = differing.into_iter().flatten().fold(shared, usize::min);
        self.0.truncate(step.kept_images);
        let within = self.0.iter().take_while(|(offset, _)| *offset <= shared);
        let shared = shared + within.map(|(_, image)| image.len()).sum::<usize>();
        if !step.images.is_empty() {
            let history = history.as_sent();
            let all: Vec<_> = history.items().iter().flat_map(|item| item.images()).collect();
            for &(offset, index) in &step.images {
                self.0.push((offset, Arc::clone(all.get(index)?)));
            }
        }
        Some(shared)
    }

    /// Returns the whole request in pieces, given its other bytes.
    pub(super) fn put_into<'a>(&'a self, rest: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        let (mut whole, mut start) = (Vec::new(), 0);
        for (offset, image) in &self.0 {
            whole.extend([rest.get(start..*offset)?, image.as_bytes()]);
            start = *offset;
        }
        whole.push(&rest[start..]);
        Some(whole)
    }

    /// Returns the whole request without copying. The images' offsets must lie within `rest`.
    pub(super) fn share_with(&self, rest: &Bytes) -> Request {
        let (mut chunks, mut start) = (Vec::new(), 0);
        for (offset, image) in &self.0 {
            let image = Bytes::from_owner(Arc::<[u8]>::from(image.clone()));
            chunks.extend([rest.slice(start..*offset), image]);
            start = *offset;
        }
        chunks.into_iter().chain([rest.slice(start..)]).collect()
    }

    /// Whether all images are in memory. A resume skips those that no later request can contain.
    pub(super) fn are_loaded(&self) -> bool {
        self.0.iter().all(|(_, image)| !image.is_empty())
    }
}
