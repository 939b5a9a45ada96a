//! Reads the end of a JSON array.

use std::{collections::VecDeque, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// The last `N` items of an array, unparsed. An array of millions of tiny items takes no more memory.
pub(crate) struct LastItems<'a, const N: usize> {
    pub(crate) items: VecDeque<&'a RawValue>,
    /// Whether the array has no other items.
    pub(crate) is_whole: bool,
}

impl<'de: 'a, 'a, const N: usize> Deserialize<'de> for LastItems<'a, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self { items: VecDeque::new(), is_whole: true })
    }
}

impl<'de: 'a, 'a, const N: usize> Visitor<'de> for LastItems<'a, N> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<Self, A::Error> {
        while let Some(item) = array.next_element()? {
            if self.items.len() == N {
                self.items.pop_front();
                self.is_whole = false;
            }
            self.items.push_back(item);
        }
        Ok(self)
    }
}
