//! Splits text into the terms that tool search compares.

/// Calls `emit` with each search term of `text`, in lower case.
///
/// A word ends at a character that is not a letter or a digit, between a letter and a digit, and at a
/// camelCase boundary. In scripts that do not separate words, each character and each pair of
/// neighbouring characters is a term.
pub(crate) fn for_each_term(text: &str, mut emit: impl FnMut(String)) {
    for run in text.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty()) {
        let mut start = 0;
        let mut chars = run.char_indices().peekable();
        let mut previous = None;
        while let Some((index, c)) = chars.next() {
            let next = chars.peek().map(|(_, next)| *next);
            if let Some(previous) = previous.replace(c)
                && starts_word(previous, c, next)
            {
                emit(stem(&run[start..index]));
                if is_unspaced(previous) && is_unspaced(c) {
                    emit(String::from_iter([previous, c]));
                }
                start = index;
            }
        }
        emit(stem(&run[start..]));
        // The whole run is a term too, so that a search for "github" finds `GitHub`.
        if start > 0 && run.is_ascii() {
            emit(stem(run));
        }
    }
}

/// Returns whether `c` is the first character of a word.
fn starts_word(previous: char, c: char, next: Option<char>) -> bool {
    // In `HTTPStatus`, a word starts at the last capital. In a plural such as `URLs`, it does not.
    let ends_acronym = next.is_some_and(|next| next.is_lowercase() && next != 's');
    is_unspaced(previous)
        || is_unspaced(c)
        || previous.is_numeric() != c.is_numeric()
        || c.is_uppercase() && (previous.is_lowercase() || ends_acronym)
}

/// Returns whether `c` belongs to a script that does not separate words: Thai, Lao, Burmese, Khmer,
/// kana or Han. Hangul counts too, because its particles are attached to words.
fn is_unspaced(c: char) -> bool {
    matches!(u32::from(c),
        0x0E00..=0x0EFF | 0x1000..=0x109F | 0x1780..=0x17FF | 0x3040..=0x30FF | 0x3400..=0x9FFF
        | 0xAC00..=0xD7AF | 0xF900..=0xFAFF | 0x20000..=0x323AF)
}

/// Reduces the common forms of an English word to one stem, which need not be a word itself.
fn stem(word: &str) -> String {
    let mut word = word.to_lowercase();
    if !word.ends_with("ss") && !word.ends_with("us") {
        remove_ending(&mut word, &["ies", "ied", "ing", "ed", "s"]);
    }
    remove_ending(&mut word, &["e", "y"]);
    word
}

/// Removes the first of `endings` that `word` has, provided that at least three bytes remain.
fn remove_ending(word: &mut String, endings: &[&str]) {
    let mut stems = endings.iter().filter_map(|ending| word.strip_suffix(ending));
    if let Some(stem) = stems.find(|stem| stem.len() >= 3) {
        word.truncate(stem.len());
    }
}
