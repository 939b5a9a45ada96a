use turn_core::FileWrite;

/// What a write does, as a remote's script and a local batch's note both spell it.
pub(crate) fn action_of(write: &FileWrite) -> &'static str {
    match (&write.before, &write.after) {
        (_, None) => "remove",
        (None, _) => "create",
        _ => "replace",
    }
}
