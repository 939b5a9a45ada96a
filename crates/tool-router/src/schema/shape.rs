use serde_json::Value;

/// What one walk over a JSON value tells.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// About its size as compact JSON.
    pub(crate) bytes: usize,
}

impl Shape {
    /// Gives `None`, and goes no further, if arrays and objects nest deeper than `max_depth`.
    pub(crate) fn of(value: &Value, max_depth: usize) -> Option<Self> {
        let mut shape = Self { bytes: 0 };
        shape.add(value, max_depth)?;
        Some(shape)
    }

    fn add(&mut self, value: &Value, depth_left: usize) -> Option<()> {
        self.bytes += 3;
        match value {
            Value::String(text) => self.bytes += text.len(),
            Value::Array(items) => {
                let depth_left = depth_left.checked_sub(1)?;
                items.iter().try_for_each(|item| self.add(item, depth_left))?;
            }
            Value::Object(map) => {
                let depth_left = depth_left.checked_sub(1)?;
                for (key, value) in map {
                    self.bytes += key.len() + 3;
                    self.add(value, depth_left)?;
                }
            }
            _ => {}
        }
        Some(())
    }
}
