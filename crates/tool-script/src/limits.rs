//! How much one script may use.

use std::time::Duration;

/// The limits on one script. Start from the default, and set the fields that differ.
///
/// Passing the limit on memory throws an error, and passing any other limit stops the script.
///
/// Three more limits are fixed at 1 MiB each: the stack, the code, and all stored values together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How long the script may compute. Waiting for tools does not count. The default is 30 s.
    pub computing_time: Duration,
    /// The size of its heap. The default is 256 MiB.
    pub memory_bytes: usize,
    /// How much it may print, including images. The default is 16 MiB.
    pub output_bytes: usize,
    /// How many calls it may make. The default is 20,000.
    pub calls: usize,
    /// The size of all its calls' arguments and results together, which are kept until the script ends.
    /// The default is 256 MiB.
    pub call_bytes: usize,
}

pub(crate) const MAX_STACK_BYTES: usize = 1 << 20;
pub(crate) const MAX_CODE_BYTES: usize = 1 << 20;
pub(crate) const MAX_STORED_BYTES: usize = 1 << 20;

impl Default for Limits {
    fn default() -> Self {
        Self {
            computing_time: Duration::from_secs(30),
            memory_bytes: 256 << 20,
            output_bytes: 16 << 20,
            calls: 20_000,
            call_bytes: 256 << 20,
        }
    }
}

/// Formats a limit on size for a message.
pub(crate) fn size(bytes: usize) -> String {
    if bytes.is_multiple_of(1 << 20) {
        format!("{} MiB", bytes >> 20)
    } else {
        format!("{bytes} bytes")
    }
}
