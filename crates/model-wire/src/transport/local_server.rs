//! Probes a self-hosted server for its model's real context window and support for images.

use serde_json::{Value, json};
use turn_core::ModelError;

use super::endpoint::Endpoint;

/// The smallest window that is requested from Ollama, unless the model or the user sets a smaller
/// one. Ollama's memory use grows with the window, so a model's full window would not fit most
/// machines.
const DEFAULT_WINDOW: usize = 32_768;

/// What a probe found out about a server.
#[derive(Debug, Clone, Copy)]
pub(crate) enum LocalServer {
    /// The server is Ollama, where each request chooses its own window.
    Ollama { max_window: usize, default_window: usize, sees_images: Option<bool> },
    /// The window was set when the model was loaded.
    Fixed { window: usize, sees_images: Option<bool> },
    /// The server may report more later, for example once its model is loaded.
    Undecided,
    /// The server is not of a known kind.
    Other,
}

impl LocalServer {
    /// Asks the server about `model`, and returns what is known afterwards. If the server has no
    /// answer at the moment, that is `self`. Fails only if the server cannot be reached.
    pub(crate) async fn probe(self, endpoint: &Endpoint, model: &str) -> Result<Self, ModelError> {
        let paths = ["/api/ps", "/props", "/api/v0/models", "/v1/models"];
        let responses =
            futures::future::try_join_all(paths.map(|path| endpoint.probe(path, None))).await?;
        let was_busy = responses.iter().any(Option::is_none);
        let [ollama, llama_cpp, lm_studio, vllm] =
            std::array::from_fn(|index| responses[index].as_ref().unwrap_or(&Value::Null));

        // Some servers imitate Ollama's API, but they also have an API of their own.
        if ollama["models"].is_array() && llama_cpp.is_null() {
            let details = endpoint.probe("/api/show", Some(json!({ "model": model }))).await?;
            if details.is_none() && matches!(self, Self::Ollama { .. }) {
                return Ok(self);
            }
            let loaded = find_model(&ollama["models"], "name", model);
            return Ok(Self::from_ollama(&details.unwrap_or_default(), loaded));
        }
        let (in_lm_studio, in_vllm) =
            (find_model(&lm_studio["data"], "id", model), find_model(&vllm["data"], "id", model));
        let reported = [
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
        for (window, sees_images) in reported {
            if let Some(window) = token_count(window) {
                return Ok(Self::Fixed { window, sees_images });
            }
        }
        if was_busy || lm_studio["data"].is_array() { Ok(self) } else { Ok(Self::Other) }
    }

    /// Reads the model's `details` from `/api/show` and its `loaded` entry from `/api/ps`.
    ///
    /// The result is `Ollama` even if there are no details, because only Ollama's own API is safe
    /// to use.
    fn from_ollama(details: &Value, loaded: &Value) -> Self {
        let mut info = details["model_info"].as_object().into_iter().flatten();
        let max_window = info.find(|(key, _)| key.ends_with(".context_length"));
        let max_window = max_window.and_then(|(_, it)| token_count(it)).unwrap_or(DEFAULT_WINDOW);
        let mut parameters = details["parameters"].as_str().unwrap_or_default().lines();
        let modelfile_window =
            parameters.find_map(|it| it.strip_prefix("num_ctx")?.trim().parse().ok());
        let cloud_window = details.get("remote_host").map(|_| max_window);
        // Requesting a smaller window than the loaded one would only make Ollama reload the model.
        let candidates = [modelfile_window, token_count(&loaded["context_length"]), cloud_window];
        let default_window = candidates.into_iter().flatten().fold(DEFAULT_WINDOW, usize::max);
        let sees_images =
            details["capabilities"].as_array().map(|all| all.iter().any(|it| it == "vision"));
        Self::Ollama { max_window, default_window, sees_images }
    }
}

/// Returns the entry for `model` in `list`, or `null`. Ollama adds `:latest` to a name with no tag.
fn find_model<'a>(list: &'a Value, key: &str, model: &str) -> &'a Value {
    let is_the_model = |name: &str| name == model || name.strip_suffix(":latest") == Some(model);
    let mut entries = list.as_array().into_iter().flatten();
    entries.find(|entry| entry[key].as_str().is_some_and(is_the_model)).unwrap_or(&Value::Null)
}

/// Returns `count` if it is a positive integer.
fn token_count(count: &Value) -> Option<usize> {
    count.as_u64()?.try_into().ok().filter(|&count| count > 0)
}
