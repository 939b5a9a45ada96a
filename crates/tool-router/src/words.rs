/// Calls `emit` with each search term of `text`, in lower case.
///
/// Words end at anything but a letter or digit, between letters and digits, and at a camelCase
/// hump. Scripts that put no space between words give each character and each pair instead.
pub(crate) fn for_each_term(text: &str, mut emit: impl FnMut(String)) {
    for run in text.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty()) {
        let mut start = 0;
        let mut chars = run.char_indices().peekable();
        let mut previous = None;
        while let Some((at, c)) = chars.next() {
            let next = chars.peek().map(|(_, next)| *next);
            if let Some(previous) = previous.replace(c).filter(|p| starts_word(*p, c, next)) {
                emit(stem(&run[start..at]));
                if is_unspaced(previous) && is_unspaced(c) {
                    emit(String::from_iter([previous, c]));
                }
                start = at;
            }
        }
        emit(stem(&run[start..]));
        // Someone who asks for "github" means `GitHub` too.
        if start > 0 && run.is_ascii() {
            emit(stem(run));
        }
    }
}

fn starts_word(previous: char, c: char, next: Option<char>) -> bool {
    // An acronym ends before the capital that a lower-case letter follows, unless that is its plural.
    let ends_acronym = next.is_some_and(|next| next.is_lowercase() && next != 's');
    is_unspaced(previous)
        || is_unspaced(c)
        || previous.is_numeric() != c.is_numeric()
        || c.is_uppercase() && (previous.is_lowercase() || ends_acronym)
}

/// Thai and Lao, Burmese, Khmer, kana, Han, and Hangul, whose particles join their words.
fn is_unspaced(c: char) -> bool {
    matches!(u32::from(c),
        0x0E00..=0x0EFF | 0x1000..=0x109F | 0x1780..=0x17FF | 0x3040..=0x30FF | 0x3400..=0x9FFF
        | 0xAC00..=0xD7AF | 0xF900..=0xFAFF | 0x20000..=0x323AF)
}

/// Gives an English word's common forms one spelling, which need not be a word.
fn stem(word: &str) -> String {
    let word = word.to_lowercase();
    let strip = |word: &'_ str, endings: &[&str]| {
        let mut stems = endings.iter().filter_map(|ending| word.strip_suffix(ending));
        stems.find(|stem| stem.len() >= 3).map_or(word.len(), str::len)
    };
    let mut end = word.len();
    if !word.ends_with("ss") && !word.ends_with("us") {
        end = strip(&word, &["ies", "ied", "ing", "ed", "s"]);
    }
    end = strip(&word[..end], &["e", "y"]);
    let mut word = word;
    word.truncate(end);
    word
}
