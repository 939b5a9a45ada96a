use serde_json::Value;

use super::{Schema, keyword, referent};

const MAX_VISITS: usize = 100_000;

impl Schema {
    /// Whether every way in which `arguments` break the schema can be listed in little time.
    ///
    /// The validator remembers its verdicts but not its errors, so the errors of a recursive union
    /// can double with each level of the arguments.
    pub(crate) fn can_explain(&self, arguments: &Value) -> bool {
        self.visit(&self.root, arguments, &mut { MAX_VISITS }).is_some()
    }

    /// Pairs every schema with each value that it might apply to, until no visits are left.
    fn visit(&self, schema: &Value, value: &Value, left: &mut usize) -> Option<()> {
        *left = left.checked_sub(1)?;
        if let Some(place) = referent(schema) {
            self.visit(&self.definitions[place].schema, value, left)?;
        }
        for (keyword, child) in keyword::children(schema) {
            if keyword::applies_in_place(keyword) {
                self.visit(child, value, left)?;
            } else if keyword != "properties" {
                let items = value.as_array().into_iter().flatten();
                let members = value.as_object().into_iter().flat_map(|map| map.values());
                items.chain(members).try_for_each(|part| self.visit(child, part, left))?;
            }
        }
        for (name, child) in schema["properties"].as_object().into_iter().flatten() {
            if let Some(member) = value.get(name) {
                self.visit(child, member, left)?;
            }
        }
        Some(())
    }
}
