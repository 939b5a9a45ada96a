//! Converts the user's settings to the form that a journal records, and back.
//!
//! A turn that is continued later uses the settings that it began with. Defaults are not recorded,
//! because they may change between releases.

use serde_json::{Map, Value};

use super::Provider;
use crate::{
    profile::{Keys, ModelProfiles},
    wire::Wire,
};

/// These keys of the profile are recorded at the top level. All others are under [`PROFILE`].
const TOP_LEVEL_KEYS: [&str; 5] =
    ["images", "parallel_calls", "max_output_tokens", "appends_tools", "structured_output"];
const PROFILE: &str = "model_profile";
const FAMILY: &str = "model_family";
const WEB_SEARCH: &str = "model_web_search";

/// These keys of the profile describe what the model can take, and are not choices of a turn.
const UNRECORDED_KEYS: [&str; 12] = [
    "auto_compact_token_limit",
    "binds_reasoning",
    "context_window",
    "max_input_tokens",
    "max_tools",
    "may_end_silently",
    "pdfs",
    "prefers_patches",
    "reserves_output",
    "sellers",
    "tool_output_token_limit",
    "writes_scripts",
];

impl Provider {
    /// `chosen` holds the keys that the user has set in the profile of a model on `wire`.
    pub(crate) fn to_recorded(&self, wire: Wire, chosen: &Keys) -> Map<String, Value> {
        let mut recorded = Map::from_iter([("wire".to_owned(), wire.to_string().into())]);
        let mut profile = Keys::new();
        for (key, value) in chosen {
            if TOP_LEVEL_KEYS.contains(&key.as_str()) {
                recorded.insert(key.clone(), value.clone());
            } else if !UNRECORDED_KEYS.contains(&key.as_str()) {
                profile.insert(key.clone(), value.clone());
            }
        }
        let optional = [
            (PROFILE, (!profile.is_empty()).then(|| profile.into())),
            (FAMILY, self.family.clone().map(Value::from)),
            ("effort", self.effort.clone().map(Value::from)),
            (WEB_SEARCH, self.searches_the_web.then_some(Value::Bool(true))),
        ];
        recorded
            .extend(optional.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        recorded.extend(self.extra_body.clone());
        recorded
    }

    /// Returns this provider with the `recorded` settings in place of its own. It keeps its address
    /// and its key, so this returns `None` if the settings are for another wire.
    pub(crate) fn with_recorded(
        &self,
        wire: Wire,
        chosen: &Keys,
        recorded: &Map<String, Value>,
    ) -> Option<Self> {
        let mut rest = recorded.clone();
        rest.remove("wire").filter(|recorded| *recorded == wire.to_string())?;

        let mut keys = chosen.clone();
        keys.retain(|key, _| UNRECORDED_KEYS.contains(&key.as_str()));
        if let Some(Value::Object(profile)) = rest.remove(PROFILE) {
            keys.extend(profile);
        }
        for key in TOP_LEVEL_KEYS {
            // A null belongs to the extra body.
            if rest.get(key).is_some_and(|value| !value.is_null()) {
                keys.extend(rest.remove_entry(key));
            }
        }
        // A row that names models makes any family count as known. This one was checked when it was
        // recorded, perhaps against a row that no longer exists.
        keys.insert("model".to_owned(), "*".into());
        // A journal grants nothing, so the search must also be turned on now.
        let searches_the_web = rest.remove(WEB_SEARCH).is_some() && self.searches_the_web;
        let mut take_text = |key| Some(rest.remove(key)?.as_str()?.to_owned());
        Some(Self {
            family: take_text(FAMILY),
            effort: take_text("effort"),
            searches_the_web,
            overrides: ModelProfiles::new([keys]).ok()?,
            extra_body: rest,
            ..self.clone().with_wire(wire)
        })
    }
}
