use regex_syntax::hir::{Class, Hir, HirKind};

/// Far below the size at which the regex engine gives up.
const MAX_WEIGHT: usize = 10_000;

/// Whether parsing alone shows that a pattern compiles, which costs far more.
pub(super) fn surely_compiles(pattern: &str) -> bool {
    let translated = jsonschema_regex::to_rust_regex(pattern).ok();
    let parsed = translated.and_then(|pattern| regex_syntax::parse(&pattern).ok());
    parsed.is_some_and(|parsed| weight(&parsed) <= MAX_WEIGHT)
}

/// About how many states the compiled pattern has.
fn weight(pattern: &Hir) -> usize {
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) => class.ranges().len(),
        HirKind::Capture(capture) => weight(&capture.sub),
        HirKind::Repetition(repetition) => {
            let copies = repetition.max.unwrap_or(repetition.min).max(1);
            weight(&repetition.sub).saturating_mul(copies as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(weight).fold(0, usize::saturating_add)
        }
        _ => 1,
    }
}
