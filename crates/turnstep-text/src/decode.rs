//! Reads files in the forms that editors save them in.

use serde::de::DeserializeOwned;

/// Decodes a file as UTF-8, or in the encoding that its byte order mark names. Every line of the
/// result ends in `\n`.
pub fn decode_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n")
}

/// Parses a JSON file that may contain comments and trailing commas.
///
/// # Errors
///
/// Fails if the file is not JSON, or does not have the shape of a `T`.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, JsonError> {
    let options = jsonc_parser::ParseOptions::default();
    jsonc_parser::parse_to_serde_value(&decode_text(bytes), &options)
        .map_err(|error| JsonError(error.to_string()))
}

/// A file could not be parsed as JSON. The message includes the line and column.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct JsonError(String);
