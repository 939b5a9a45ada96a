//! Asks a server that people run themselves what its model can really take.

use serde_json::{Value, json};
use turn_core::ModelError;

use super::endpoint::Endpoint;

/// Ollama is asked for no less, unless the model or the user sets less. Its memory grows with the
/// window, so a model's whole one would not fit most machines.
const USUAL_WINDOW: usize = 32_768;

#[derive(Debug, Clone, Copy)]
pub(crate) enum LocalServer {
    /// Each request says what window it wants.
    Ollama { largest: usize, usual: usize, sees_images: Option<bool> },
    /// The window was set when the model was loaded.
    Fixed { window: usize, sees_images: Option<bool> },
    /// It may say more later, as when its model is not loaded yet.
    Undecided,
    /// It is none that we know.
    Other,
}

impl LocalServer {
    /// This fails only if the server cannot be reached.
    pub(crate) async fn ask(endpoint: &Endpoint, model: &str) -> Result<Self, ModelError> {
        let paths = ["/api/ps", "/props", "/api/v0/models", "/v1/models"];
        let answers =
            futures::future::try_join_all(paths.map(|path| endpoint.ask(path, None))).await?;
        let is_unsure = answers.iter().any(Option::is_none);
        let [ollama, llama_cpp, lm_studio, vllm] =
            std::array::from_fn(|place| answers[place].as_ref().unwrap_or(&Value::Null));

        // Some servers imitate Ollama's API, but only it has no other.
        if ollama["models"].is_array() && llama_cpp.is_null() {
            let shown = endpoint.ask("/api/show", Some(json!({ "model": model }))).await?;
            let loaded = entry(&ollama["models"], "name", model);
            return Ok(Self::of_ollama(&shown.unwrap_or_default(), loaded));
        }
        let (in_lm_studio, in_vllm) =
            (entry(&lm_studio["data"], "id", model), entry(&vllm["data"], "id", model));
        let stated = [
            (
                &llama_cpp["default_generation_settings"]["n_ctx"],
                llama_cpp["modalities"]["vision"].as_bool(),
            ),
            (
                &in_lm_studio["loaded_context_length"],
                in_lm_studio["type"].as_str().map(|it| it == "vlm"),
            ),
            (&in_vllm["max_model_len"], None),
        ];
        let fixed =
            |(window, sees_images)| Some(Self::Fixed { window: tokens(window)?, sees_images });
        let otherwise =
            if is_unsure || lm_studio["data"].is_array() { Self::Undecided } else { Self::Other };
        Ok(stated.into_iter().find_map(fixed).unwrap_or(otherwise))
    }

    /// Even if it shows nothing of the model, only its own API is safe.
    fn of_ollama(shown: &Value, loaded: &Value) -> Self {
        let mut info = shown["model_info"].as_object().into_iter().flatten();
        let largest = info.find(|(key, _)| key.ends_with(".context_length"));
        let largest = largest.and_then(|(_, it)| tokens(it)).unwrap_or(USUAL_WINDOW);
        let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
        let of_its_modelfile =
            parameters.find_map(|it| it.strip_prefix("num_ctx")?.trim().parse().ok());
        // A window smaller than the loaded one would only have the model loaded again.
        let in_the_cloud = shown.get("remote_host").map(|_| largest);
        let wishes = [of_its_modelfile, tokens(&loaded["context_length"]), in_the_cloud];
        let usual = wishes.into_iter().flatten().fold(USUAL_WINDOW, usize::max);
        let sees_images =
            shown["capabilities"].as_array().map(|all| all.iter().any(|it| it == "vision"));
        Self::Ollama { largest, usual, sees_images }
    }
}

/// The entry for `model` in a list, or `null`. Ollama adds `:latest` to a name with no tag.
fn entry<'a>(list: &'a Value, key: &str, model: &str) -> &'a Value {
    let is_it = |name: &str| name == model || name.strip_suffix(":latest") == Some(model);
    let mut entries = list.as_array().into_iter().flatten();
    entries.find(|entry| entry[key].as_str().is_some_and(is_it)).unwrap_or(&Value::Null)
}

fn tokens(count: &Value) -> Option<usize> {
    count.as_u64()?.try_into().ok().filter(|&count| count > 0)
}
