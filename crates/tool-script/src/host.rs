//! Everything that a script can reach outside its heap: its calls, its output and the stored values.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use sha2::{Digest, Sha256};
use tool_router::{ScriptCalls, StoredValues};
use turn_core::{Content, ToolSpec};

use crate::{
    Limits,
    limits::{MAX_STORED_BYTES, size},
};

/// No model takes many more images than this in one request.
const MAX_IMAGES: usize = 20;

/// A method's error is thrown in the script.
pub(crate) struct Host {
    pub(crate) limits: Limits,
    /// When the script first started, in milliseconds since 1970.
    pub(crate) started_at: u64,
    /// The tools that the script was offered, sorted.
    pub(crate) tool_names: Vec<String>,
    look_up: Box<SpecLookup>,
    /// The values that earlier scripts stored.
    stored: StoredValues,
    /// Why the script must stop, once it must.
    stop_reason: OnceLock<String>,
    state: Mutex<State>,
}

type SpecLookup = dyn Fn(&str) -> Option<ToolSpec> + Send + Sync;

struct State {
    random: fastrand::Rng,
    /// The name and the arguments of each call that the router has not been given yet.
    new_calls: Vec<(String, String)>,
    call_count: usize,
    call_bytes: usize,
    output: Vec<Content>,
    output_bytes: usize,
    image_count: usize,
    /// What this script has stored. `None` removes a key.
    stored: BTreeMap<String, Option<Arc<str>>>,
    /// The size of all keys and values, with this script's changes.
    stored_bytes: usize,
}

impl Host {
    pub(crate) fn new(limits: Limits, calls: &ScriptCalls<'_>) -> Self {
        let (started_at, stored) = (calls.started_at(), calls.stored().clone());
        let state = State {
            random: fastrand::Rng::with_seed(seed(calls.context().key(), started_at)),
            new_calls: Vec::new(),
            call_count: 0,
            call_bytes: 0,
            output: Vec::new(),
            output_bytes: 0,
            image_count: 0,
            stored: BTreeMap::new(),
            stored_bytes: stored.iter().map(|(key, value)| key.len() + value.len()).sum(),
        };
        Self {
            limits,
            started_at,
            tool_names: calls.tool_names(),
            look_up: Box::new(calls.spec_lookup()),
            stored,
            stop_reason: OnceLock::new(),
            state: Mutex::new(state),
        }
    }

    /// Makes the script stop, even inside a `try`. Only the first reason is kept.
    pub(crate) fn stop(&self, reason: String) -> String {
        self.stop_reason.get_or_init(|| reason).clone()
    }

    pub(crate) fn stop_reason(&self) -> Option<&String> {
        self.stop_reason.get()
    }

    /// Adds a call, and returns its index.
    pub(crate) fn call(&self, name: String, arguments: String) -> Result<usize, String> {
        self.count_call_bytes(name.len() + arguments.len())?;
        let mut state = self.state.lock();
        if state.call_count == self.limits.calls {
            return Err(self.stop(format!("it reached the limit of {} calls", self.limits.calls)));
        }
        state.new_calls.push((name, arguments));
        state.call_count += 1;
        Ok(state.call_count - 1)
    }

    /// Counts arguments or a result towards their limit.
    pub(crate) fn count_call_bytes(&self, bytes: usize) -> Result<(), String> {
        let mut state = self.state.lock();
        state.call_bytes += bytes;
        if state.call_bytes > self.limits.call_bytes {
            let limit = size(self.limits.call_bytes);
            return Err(
                self.stop(format!("its calls and their results passed the limit of {limit}"))
            );
        }
        Ok(())
    }

    /// Returns the description and the parameters of a tool, as JSON.
    pub(crate) fn describe(&self, name: &str) -> Result<String, String> {
        let is_lost = || format!("`{name}` has changed or gone since this script was written");
        let ToolSpec { description, schema, .. } = (self.look_up)(name).ok_or_else(is_lost)?;
        Ok(json!({ "description": description, "parameters": schema }).to_string())
    }

    /// Adds a line to the output.
    pub(crate) fn print(&self, line: &str) -> Result<(), String> {
        let mut state = self.reserve_output(line.len() + 1)?;
        match state.output.last_mut() {
            Some(Content::Text { text }) => text.extend(["\n", line]),
            _ => state.output.push(Content::text(line)),
        }
        Ok(())
    }

    pub(crate) fn show_image(&self, media_type: String, base64: &str) -> Result<(), String> {
        let mut state = self.reserve_output(media_type.len() + base64.len())?;
        if state.image_count == MAX_IMAGES {
            return Err(format!("a script may show at most {MAX_IMAGES} images"));
        }
        state.image_count += 1;
        state.output.push(Content::Image { media_type, data: base64.into() });
        Ok(())
    }

    /// Returns the JSON that is stored under `key`.
    pub(crate) fn load(&self, key: &str) -> Option<String> {
        let changed = self.state.lock().stored.get(key).cloned();
        changed.unwrap_or_else(|| self.stored.get(key).cloned()).map(|json| json.to_string())
    }

    pub(crate) fn store(&self, key: String, json: Option<String>) -> Result<(), String> {
        let entry_bytes = |json: Option<&str>| json.map_or(0, |json| key.len() + json.len());
        let freed = entry_bytes(self.load(&key).as_deref());
        let mut state = self.state.lock();
        let total = state.stored_bytes - freed + entry_bytes(json.as_deref());
        if total > MAX_STORED_BYTES {
            let limit = size(MAX_STORED_BYTES);
            return Err(format!(
                "stored values may have {limit} in all; store undefined to remove one"
            ));
        }
        state.stored_bytes = total;
        if json.is_some() || self.stored.contains_key(&key) {
            state.stored.insert(key, json.map(Arc::from));
        } else {
            state.stored.remove(&key);
        }
        Ok(())
    }

    pub(crate) fn random(&self) -> f64 {
        self.state.lock().random.f64()
    }

    pub(crate) fn take_calls(&self) -> Vec<(String, String)> {
        std::mem::take(&mut self.state.lock().new_calls)
    }

    pub(crate) fn take_output(&self) -> Vec<Content> {
        std::mem::take(&mut self.state.lock().output)
    }

    pub(crate) fn take_stored(&self) -> BTreeMap<String, Option<Arc<str>>> {
        std::mem::take(&mut self.state.lock().stored)
    }

    fn reserve_output(&self, bytes: usize) -> Result<MutexGuard<'_, State>, String> {
        let mut state = self.state.lock();
        state.output_bytes += bytes;
        if state.output_bytes > self.limits.output_bytes {
            let limit = size(self.limits.output_bytes);
            return Err(self.stop(format!("its output passed the limit of {limit}")));
        }
        Ok(state)
    }
}

/// Returns a seed that differs from script to script, and is the same in every run of one.
fn seed(call_key: &str, started_at: u64) -> u64 {
    let digest = Sha256::digest(format!("{call_key} {started_at}"));
    digest.iter().take(8).fold(0, |seed, byte| seed << 8 | u64::from(*byte))
}
