use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;
use turn_core::ToolOutput;

/// What a handler may return.
pub trait IntoOutput {
    /// What the model is to be told.
    fn into_output(self) -> ToolOutput;
}

/// Gives the model a value as compact JSON. One that cannot be serialised fails the call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T: Serialize> IntoOutput for Json<T> {
    fn into_output(self) -> ToolOutput {
        serde_json::to_string(&self.0)
            .map_err(|error| format!("The tool ran, but its output is not JSON: {error}."))
            .into_output()
    }
}

impl IntoOutput for ToolOutput {
    fn into_output(self) -> ToolOutput {
        self
    }
}

impl IntoOutput for String {
    fn into_output(self) -> ToolOutput {
        ToolOutput::text(self)
    }
}

impl IntoOutput for &'static str {
    fn into_output(self) -> ToolOutput {
        ToolOutput::text(self)
    }
}

impl IntoOutput for () {
    fn into_output(self) -> ToolOutput {
        ToolOutput::default()
    }
}

impl IntoOutput for Value {
    fn into_output(self) -> ToolOutput {
        Json(self).into_output()
    }
}

impl<T: IntoOutput, E: Display> IntoOutput for Result<T, E> {
    fn into_output(self) -> ToolOutput {
        // The alternate form makes errors that wrap others, such as anyhow's, give their causes.
        self.map_or_else(|error| ToolOutput::error(format!("{error:#}")), T::into_output)
    }
}
