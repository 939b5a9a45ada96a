#![doc = include_str!("../README.md")]

mod engine;
mod errors;
mod host;
#[expect(unsafe_code, reason = "rquickjs cannot change a limit while a script runs")]
mod interrupt;
mod limits;
mod vm;
mod watchdog;
mod worker;

use tool_router::Tool;

pub use self::limits::Limits;

/// Every request pays for this text, so it says only what a model cannot guess.
const DESCRIPTION: &str = "Runs JavaScript as the body of an async function. Use it for many calls, or \
to filter large results: you see only what it prints. No I/O, imports or timers, and no busy waiting.
`await tools.NAME(args)` calls any other tool and returns its whole result: MCP {content, \
structuredContent?, isError?}, shell {exit_code, output}, others text. Check isError and exit_code; \
other failures throw.
text(value) and image(block) print. store(key, value) and load(key) keep JSON between scripts. \
ALL_TOOLS is [{name, description, parameters}].";

/// Returns the tool `exec {code}`, with the default [`Limits`].
pub fn exec() -> Tool {
    exec_with(Limits::default())
}

/// Returns the tool `exec {code}`, whose scripts must stay within `limits`.
pub fn exec_with(limits: Limits) -> Tool {
    Tool::script("exec", DESCRIPTION, engine::JavaScript { limits }).builtin()
}
