//! Builds shell scripts, with quoting that keeps paths and file contents from being run as code.

use std::path::Path;

/// How many bytes of a file's content go on one line. This keeps each argument small.
const CHUNK_BYTES: usize = 16 * 1024;

/// A sequence of calls to the shell functions that the `sh` folder defines.
#[derive(Debug, Default)]
pub(super) struct Script(Vec<u8>);

impl Script {
    /// Adds a line that calls `function` with these arguments, each in single quotes.
    pub(super) fn call(&mut self, function: &str, arguments: &[&[u8]]) -> &mut Self {
        self.0.extend(function.as_bytes());
        for argument in arguments {
            self.0.extend(b" '");
            for byte in *argument {
                match byte {
                    b'\'' => self.0.extend(br"'\''"),
                    // A shell would drop a NUL, and the argument would then name a different file.
                    0 => self.0.extend(br"\0"),
                    _ => self.0.push(*byte),
                }
            }
            self.0.push(b'\'');
        }
        self.0.push(b'\n');
        self
    }

    /// Adds lines that append arbitrary bytes to `file`. The bytes are escaped as `printf` format
    /// strings.
    pub(super) fn append(&mut self, file: &[u8], bytes: &[u8]) {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            self.call("ts_append", &[file, &printf_format(chunk, b" \n")]);
        }
    }

    /// Returns the script as one compound command, so that the shell runs none of it unless all of
    /// it arrives.
    pub(super) fn request(&self) -> Vec<u8> {
        [b"{ ts_mark begin; (:\n", &*self.0, b") 2>/dev/null; ts_mark end; }\n"].concat()
    }
}

/// Returns a format for which `printf` prints `bytes`. It consists of visible ASCII characters and of
/// the bytes in `kept`.
pub(super) fn printf_format(bytes: &[u8], kept: &[u8]) -> Vec<u8> {
    let mut format = Vec::with_capacity(bytes.len());
    for &byte in bytes {
        if kept.contains(&byte) || byte.is_ascii_graphic() && !br"\%'-".contains(&byte) {
            format.push(byte);
        } else {
            format.extend([b'\\', b'0' + (byte >> 6), octal_digit(byte >> 3), octal_digit(byte)]);
        }
    }
    format
}

/// Returns the ASCII digit for the lowest three bits.
fn octal_digit(bits: u8) -> u8 {
    b'0' + (bits & 7)
}

/// Returns the bytes of `path`, for use as an argument of [`Script::call`].
pub(super) fn path_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
