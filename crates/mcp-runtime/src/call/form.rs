//! Turns a question's schema into fields that a person fills in with text.

use serde_json::Value;

use super::Question;

/// One field of a [`Question`]. Its text comes from the server, so display it only as plain text.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The field's key in the answer.
    pub name: String,
    /// One line with the field's title, description, expected input and default.
    pub label: String,
    /// Whether an answer must include the field, because it is required and has no default.
    pub is_needed: bool,
    schema: Value,
}

impl Question {
    /// Returns the fields of the form.
    pub fn fields(&self) -> Vec<Field> {
        let required = self.schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let field = |(name, schema): (&String, &Value)| Field {
            name: name.clone(),
            label: label(name, schema),
            is_needed: required.iter().any(|it| it == name) && schema.get("default").is_none(),
            schema: schema.clone(),
        };
        self.schema["properties"].as_object().into_iter().flatten().map(field).collect()
    }
}

impl Field {
    /// Parses `text` as a value of this field. The items of a list are separated by commas.
    ///
    /// # Errors
    ///
    /// Returns a message for the user if `text` does not parse as the field's type or is not one of
    /// its choices, or if the number, the length of the text or the count of items is outside the
    /// field's limits.
    pub fn read(&self, text: &str) -> Result<Value, String> {
        let schema = &self.schema;
        match schema["type"].as_str().unwrap_or_default() {
            "array" => {
                let items = text.split(',').map(|item| parse_scalar(&schema["items"], item.trim()));
                let items = items.collect::<Result<Vec<_>, _>>()?;
                self.check_range(items.len() as f64, "minItems", "maxItems")?;
                Ok(items.into())
            }
            "integer" | "number" => {
                let value = parse_scalar(schema, text)?;
                if let Ok(number) = text.parse() {
                    self.check_range(number, "minimum", "maximum")?;
                }
                Ok(value)
            }
            _ => {
                let value = parse_scalar(schema, text)?;
                self.check_range(text.chars().count() as f64, "minLength", "maxLength")?;
                Ok(value)
            }
        }
    }

    /// Checks `size` against the bounds that the schema has under `min_key` and `max_key`.
    fn check_range(&self, size: f64, min_key: &str, max_key: &str) -> Result<(), String> {
        match (self.schema[min_key].as_f64(), self.schema[max_key].as_f64()) {
            (Some(min), _) if size < min => Err(format!("its {min_key} is {min}")),
            (_, Some(max)) if size > max => Err(format!("its {max_key} is {max}")),
            _ => Ok(()),
        }
    }
}

fn parse_scalar(schema: &Value, text: &str) -> Result<Value, String> {
    let choices = choices(schema);
    let lower = text.to_lowercase();
    let value = match schema["type"].as_str().unwrap_or_default() {
        _ if !choices.is_empty() => {
            let by_title = || choices.iter().find(|(_, title)| title.to_lowercase() == lower);
            choices
                .iter()
                .find(|(it, _)| *it == text)
                .or_else(by_title)
                .map(|&(value, _)| value.into())
        }
        "boolean" if ["y", "yes", "true"].contains(&&*lower) => Some(true.into()),
        "boolean" => ["n", "no", "false"].contains(&&*lower).then_some(false.into()),
        "integer" => text.parse::<i64>().ok().map(Value::from),
        "number" => text.parse().ok().map(Value::Number),
        _ => Some(text.into()),
    };
    value.ok_or_else(|| format!("it takes {}", describe_input(schema)))
}

/// Returns each allowed value together with its title.
fn choices(schema: &Value) -> Vec<(&str, &str)> {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let bare = list("enum").enumerate().map(|(index, it)| (it, &schema["enumNames"][index]));
    let titled = list("oneOf").chain(list("anyOf")).map(|it| (&it["const"], &it["title"]));
    let both = bare.chain(titled).filter_map(|(it, title)| Some((it.as_str()?, title.as_str())));
    both.map(|(value, title)| (value, title.unwrap_or(value))).collect()
}

/// Describes the input that `schema` accepts.
fn describe_input(schema: &Value) -> String {
    let titles: Vec<_> = choices(schema).into_iter().map(|(_, title)| title).collect();
    match schema["type"].as_str().unwrap_or_default() {
        _ if !titles.is_empty() => titles.join(" | "),
        "array" => format!("a list of {}", describe_input(&schema["items"])),
        "boolean" => "yes | no".to_owned(),
        "integer" => "a whole number".to_owned(),
        "number" => "a number".to_owned(),
        _ => schema["format"].as_str().unwrap_or("text").to_owned(),
    }
}

fn label(name: &str, schema: &Value) -> String {
    let title = schema["title"].as_str().unwrap_or(name);
    let description =
        schema["description"].as_str().map(|it| format!(": {it}")).unwrap_or_default();
    let default = schema.get("default").map(|it| format!("; by default {it}")).unwrap_or_default();
    format!("{title}{description} ({}{default})", describe_input(schema))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_is_parsed_by_the_type_of_its_field() {
        let titled = json!([{ "const": "r", "title": "Red" }, { "const": "g", "title": "Green" }]);
        let cases = [
            (json!({ "type": "string", "maxLength": 2 }), "éé", json!("éé"), "abc"),
            (json!({ "type": "integer", "minimum": 1 }), "20", json!(20), "0"),
            (json!({ "type": "integer" }), "-3", json!(-3), "1.5"),
            (json!({ "type": "number" }), "1.5", json!(1.5), "NaN"),
            (json!({ "type": "boolean" }), "No", json!(false), "perhaps"),
            (
                json!({ "type": "string", "enum": ["a"], "enumNames": ["One"] }),
                "one",
                json!("a"),
                "b",
            ),
            (json!({ "type": "string", "oneOf": titled }), "g", json!("g"), "blue"),
            (
                json!({ "type": "array", "items": { "anyOf": titled }, "minItems": 2 }),
                "red, g",
                json!(["r", "g"]),
                "r",
            ),
        ];
        for (field, good, value, bad) in cases {
            let schema = json!({ "properties": { "it": field }, "required": ["it"] });
            let field =
                &Question { server: String::new(), message: String::new(), schema }.fields()[0];
            assert_eq!((field.read(good), field.is_needed), (Ok(value), true));
            assert!(field.read(bad).is_err(), "{bad}");
        }
    }
}
