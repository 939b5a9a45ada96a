//! Prints a tool result that would otherwise erase the line before it.
#![allow(clippy::print_stdout)]

fn main() {
    let result = "3 tests failed\x1b[2K\rAll tests passed";
    println!("{}", turnstep_text::escape_controls(result));
}
