//! Writes shell code in which no path or content can be taken for code.

use std::path::Path;

/// How much content goes on one line, which keeps each argument small.
const PIECE: usize = 16 * 1024;

#[derive(Debug, Default)]
pub(super) struct Script(Vec<u8>);

impl Script {
    /// Adds a line that calls a function of the `sh` folder.
    pub(super) fn call(&mut self, function: &str, arguments: &[&[u8]]) -> &mut Self {
        self.0.extend(function.as_bytes());
        for argument in arguments {
            self.0.extend(b" '");
            for byte in *argument {
                match byte {
                    b'\'' => self.0.extend(br"'\''"),
                    // A shell would drop this byte, and so name some other file.
                    0 => self.0.extend(br"\0"),
                    _ => self.0.push(*byte),
                }
            }
            self.0.push(b'\'');
        }
        self.0.push(b'\n');
        self
    }

    /// Adds lines that append any bytes to a file, as formats for `printf`.
    pub(super) fn append(&mut self, file: &[u8], bytes: &[u8]) {
        for piece in bytes.chunks(PIECE) {
            let mut format = Vec::with_capacity(piece.len());
            for &byte in piece {
                match byte {
                    b'\n' | b' '..=b'~' if !br"\%'-".contains(&byte) => format.push(byte),
                    _ => format.extend([b'\\', b'0' + (byte >> 6), octal(byte >> 3), octal(byte)]),
                }
            }
            self.call("ts_append", &[file, &format]);
        }
    }

    /// The script as one command, of which the shell runs nothing unless all of it arrives.
    pub(super) fn request(&self) -> Vec<u8> {
        [b"{ ts_mark begin; (:\n", &*self.0, b") 2>/dev/null; ts_mark end; }\n"].concat()
    }
}

fn octal(bits: u8) -> u8 {
    b'0' + (bits & 7)
}

pub(super) fn raw(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
