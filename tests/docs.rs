//! Compiles the Rust snippets of the README and the docs, and runs those that work offline.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../docs/chat.md")]
struct Chat;

#[cfg(doctest)]
#[doc = include_str!("../docs/providers.md")]
struct Providers;

#[cfg(doctest)]
#[doc = include_str!("../docs/undo.md")]
struct Undo;

#[cfg(doctest)]
#[doc = include_str!("../docs/code-mode.md")]
struct CodeMode;
