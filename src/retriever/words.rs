//! Splits questions, names and stored values into words that can be compared.

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

const STOP_WORDS: &str = "a all an and any are as at be by did do does each find for from give has have how in is it \
                       list many me most much not of on or return show than that the their there this to was were what \
                       when where which who whose with";

/// Whether `list`, whose words are separated by spaces, has `word`.
pub fn has_word(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

pub fn is_stop_word(word: &str) -> bool {
    has_word(STOP_WORDS, word)
}

/// Returns text in lowercase and without accents.
pub fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.nfkd().filter(|c| !is_combining_mark(*c)).flat_map(char::to_lowercase).collect()
}

pub fn stem(word: &str) -> String {
    let endings =
        [("ies", "y"), ("sses", "ss"), ("ss", "ss"), ("ches", "ch"), ("xes", "x"), ("ing", ""), ("ed", ""), ("s", "")];
    let cut = endings
        .iter()
        .find_map(|(ending, with)| Some(word.strip_suffix(ending).filter(|stem| stem.len() > 1)?.to_owned() + with));
    let word = cut.as_deref().unwrap_or(word);
    word.strip_suffix('e').filter(|stem| stem.len() > 2).unwrap_or(word).into()
}

/// Splits text into stemmed words, also at snake_case and camelCase boundaries.
pub fn stems(text: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for character in text.chars() {
        if previous.is_lowercase() && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(character);
        previous = character;
    }
    let spaced = folded(&spaced);
    let words = spaced.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 1);
    words.filter(|word| !is_stop_word(word)).map(stem).collect()
}

/// Scores how well two stems match. Partial matches count, since names run words together, as in `countrylanguage`, and
/// questions inflect them.
pub fn similarity(asked: &str, known: &str) -> f64 {
    match (asked.len().min(known.len()), asked == known) {
        (_, true) => 1.0,
        (4.., _) if known.contains(asked) || asked.starts_with(known) => 0.6,
        _ => 0.0,
    }
}

/// Whether `name` stands in `text` as a whole word. Both must be in the same case.
pub fn mentions(text: &str, name: &str) -> bool {
    let is_wordy = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(name)
        .any(|(at, _)| !text[..at].ends_with(is_wordy) && !text[at + name.len()..].starts_with(is_wordy))
}
