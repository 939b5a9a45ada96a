//! Converts a handler's return value into the output of its call.

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;
use turn_core::ToolOutput;

/// A value that a handler can return.
pub trait IntoOutput {
    /// Converts the value into the output that the model receives.
    fn into_output(self) -> ToolOutput;
}

/// Sends a value to the model as compact JSON. If the value cannot be serialised, the call fails.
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
        match self {
            Ok(value) => value.into_output(),
            // With the alternate format, an error such as anyhow's also prints its causes.
            Err(error) => ToolOutput::error(format!("{error:#}")),
        }
    }
}
